"""Predictions of a user's own classifier, whose file names neither its classes nor its preprocessing."""

from collections.abc import Sequence

import numpy as np

from edgenas.api.evaluation.foreign_model import (
    PIXEL_NORMALIZATIONS,
    ForeignClassifier,
    Normalization,
    to_probabilities,
)
from edgenas.data.dataset import InferredOption
from edgenas.data.labelled.data import LabelledData
from edgenas.data.labelled.targets import match_classes
from edgenas.data.labels import _get_class_names as get_class_names
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError
from edgenas.tasks.classification import Classification

type Numbers = str | float | Sequence[float]

_PROBED_ROWS = 100
# A more common scaling wins if it is within these of the best.
_ERROR_RATE_MARGIN, _LOSS_MARGIN = 0.02, 0.1


def predict_foreign(
    model: ForeignClassifier,
    data: LabelledData,
    labels: str | Sequence[object] | None,
    mean: Numbers | None,
    std: Numbers | None,
) -> tuple[Classification, np.ndarray]:
    """Return a task without a metric, and the probabilities. What is guessed is added to `data.notes`."""
    normalization = Normalization(_parse_numbers(mean, "--mean", 0), _parse_numbers(std, "--std", 1))
    if not all(normalization.std):
        raise InputError("--std must not be 0")
    first = next(data.iterate_inputs(len(data.samples)))
    class_count = max(2, model.compute_scores(first, normalization).shape[1])
    given = labels.split(",") if isinstance(labels, str) else labels or model.labels
    names = tuple(str(each).strip() for each in given) or _guess_labels(data, class_count)
    if len(set(names)) != class_count or len(names) != class_count:
        raise InputError(
            f"The model has {class_count} classes, which are not {format_truncated_list(names, 12)}: "
            "name each, in the order of its outputs, with --labels"
        )
    if not given:
        data.notes.append(
            InferredOption("class order", f"a guess: {format_truncated_list(names, 12)}", "--labels")
        )
    task = Classification("", labels=names)
    if (
        mean is None
        and std is None
        and model.dtype.kind == "f"
        and first.dtype == np.uint8
        and first.ndim > 2
    ):
        normalization = _choose_normalization(model, data, task)
    scores = np.concatenate([model.compute_scores(batch, normalization) for batch in data.iterate_inputs()])
    return task, to_probabilities(scores)


def _parse_numbers(value: Numbers | None, option: str, default: float) -> tuple[float, ...]:
    try:
        numbers = np.array(
            default if value is None else value.split(",") if isinstance(value, str) else value, float
        )
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if not numbers.size or not np.isfinite(numbers).all():
        raise InputError(f"{option} takes numbers, as in {option} 127.5 or {option} 58.4,57.1,57.4")
    return tuple(numbers.reshape(-1).tolist())


def _guess_labels(data: LabelledData, class_count: int) -> tuple[str, ...]:
    """Labels that are indices name their outputs. Others are sorted, as torchvision and scikit-learn do."""
    values = np.unique(data.samples.labels)
    names, indices = get_class_names(values, ()), tuple(map(str, range(class_count)))
    return data.class_names or (indices if set(names) <= set(indices) else tuple(names))


def _choose_normalization(
    model: ForeignClassifier, data: LabelledData, task: Classification
) -> Normalization:
    """Return the usual scaling of pixels under which the model is most often right, on a sample."""
    step = -(-len(data.samples) // _PROBED_ROWS)
    inputs = np.concatenate(list(data.iterate_inputs(step)))
    targets = match_classes(data.samples.labels[::step], task.labels, data.class_names)

    measured = {}
    for each in PIXEL_NORMALIZATIONS:
        if len(each.mean) == 1 or 3 in model.input.shape:
            outputs = to_probabilities(np.nan_to_num(model.compute_scores(inputs, each)))
            measured[each] = (
                (task.decide(outputs) != targets).mean(),
                task.compute_losses(outputs, targets).mean(),
            )
    limits = np.add(min(measured.values()), (_ERROR_RATE_MARGIN, _LOSS_MARGIN))
    best = next(each for each in measured if (measured[each] <= limits).all())
    mean, std = (",".join(f"{number:g}" for number in numbers) for numbers in best)
    guess = f"a guess, the best of the usual ones on {len(inputs)} samples: (pixel - {mean}) / {std}"
    data.notes.append(InferredOption("pixel scaling", guess, "--mean, --std"))
    return best
