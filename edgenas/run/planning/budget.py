"""The lengths of training that follow from the data, and the rungs."""

import math
from typing import NamedTuple

from edgenas.data.dataset import Dataset
from edgenas.storage.events import RungSchedule
from edgenas.storage.settings import Settings
from edgenas.training.recipe import choose_batch_size

# The search's fraction of the time: the least when the final training can use it all, and the most.
MIN_SEARCH_FRACTION, MAX_SEARCH_FRACTION = 0.2, 0.85
EXPLORATION_FRACTION = 0.5
TARGET_TRAINING_COUNT = 30
# Each rung trains this many times as long as the one below.
REDUCTION_FACTOR = 3
# A short run shortens its first rung, by up to this factor, to train this many candidates.
_MAX_SHORTENING, _MIN_TRAINING_COUNT = 6, 8
_PRETRAINED_SHORTENING = 5
_MAX_TIE_MARGIN = 1.0
_MAX_EPOCHS = {"image": 200, "sensor": 120, "audio": 300}


class TrainingLengths(NamedTuple):
    """Lengths of training, in samples, that follow from the data alone."""

    # Less than this says little about a network.
    min_samples: float
    # A network that the time cannot train for this long is too large.
    target_samples: float
    # More than this gains nothing.
    max_samples: float
    # A table has no augmentation, and a longer training can be worse, so the length is chosen by validation.
    is_length_tuned: bool


def compute_training_lengths(dataset: Dataset) -> TrainingLengths:
    rows, kind = len(dataset.folds[0].train), dataset.model_spec.input.kind
    if kind == "table":
        min_samples = 150 * choose_batch_size(dataset.model_spec, rows, 0, 1)
        return TrainingLengths(
            min_samples, max(min_samples, min(40 * rows, 3e6)), max(9 * min_samples, 200 * rows), True
        )
    target_samples = min(max(15 * rows, min(30_000, 80 * rows)), 750_000)
    max_samples = max(_MAX_EPOCHS[kind] * rows, 2 * target_samples)
    return TrainingLengths(
        min(max(6400, 200 * dataset.model_spec.task.outputs), target_samples / 5),
        target_samples,
        max_samples,
        False,
    )


def compute_search_fraction(final_seconds: float, seconds: float) -> float:
    """What the final training cannot use goes to the search."""
    return min(max(1 - 1.2 * final_seconds / seconds, MIN_SEARCH_FRACTION), MAX_SEARCH_FRACTION)


def plan_rungs(
    dataset: Dataset, settings: Settings, affordable_samples: float | None, is_pretrained: bool = False
) -> RungSchedule:
    """`affordable_samples`: how many all the workers together can train on while exploring."""
    rows, lengths = len(dataset.folds[0].train), compute_training_lengths(dataset)
    final = settings.epochs * rows if settings.epochs else math.inf
    if settings.proxy:
        first = settings.proxy.epochs * settings.proxy.data_share * rows
    else:
        max_first = max(
            lengths.min_samples,
            lengths.max_samples / (REDUCTION_FACTOR**2 * (1.5 if lengths.is_length_tuned else 2)),
        )
        requested = affordable_samples / TARGET_TRAINING_COUNT if affordable_samples else 0
        min_first = lengths.min_samples
        if is_pretrained:
            min_first, max_first = min_first / _PRETRAINED_SHORTENING, min_first
        elif affordable_samples and not lengths.is_length_tuned:
            min_first = min(
                max(affordable_samples / _MIN_TRAINING_COUNT, min_first / _MAX_SHORTENING), min_first
            )
        first = min(max(requested, min_first), max_first, final)
    trainings = min(
        settings.trials or math.inf, affordable_samples / first if affordable_samples else math.inf
    )
    if settings.proxy:
        count = 1
    elif lengths.is_length_tuned:
        count = 3
    else:
        count = 3 if trainings >= 20 and not is_pretrained else 2
    expected = max(1, round(trainings)) if trainings < math.inf else None
    # The tie margin is about the standard error of an accuracy of 98% on these rows.
    validation_row_count = sum(len(fold.validation) for fold in dataset.folds)
    rungs = [first * REDUCTION_FACTOR**rung for rung in range(count)]
    return RungSchedule(
        rungs=[first, *(samples for samples in rungs[1:] if samples <= final)],
        expected_trainings=expected,
        compares_rungs=lengths.is_length_tuned,
        tie_margin=None if settings.preset else min(_MAX_TIE_MARGIN, 15 / validation_row_count**0.5),
    )


def count_promotions(trained: int, rung: int, parallelism: int) -> int:
    """Return how many trials enter `rung`, as a multiple of `parallelism`, which takes no longer."""
    count = (
        max(trained // 8, 4 if trained > 5 else 2)
        if rung == 1
        else max(trained // 24, 2 if trained > 5 else 1)
    )
    return math.ceil(count / parallelism) * parallelism
