"""Finds the augmentations that keep the label.

A network is trained without augmentation. One that it still understands the validation rows through keeps
the label. If it cannot tell two classes apart, nothing is known about what separates them, and none is used.
Few networks tolerate noise or gain unless trained with them, so these get a second test: the network is
trained further with them, and must then understand the validation rows through them.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from edgenas.architecture.architecture import Architecture
from edgenas.run.evaluator import Evaluator, describe_training_error
from edgenas.run.planning.planner import Planner
from edgenas.tasks.base import Predictions
from edgenas.tasks.classification import compute_logits
from edgenas.tasks.metrics import compute_rank_areas
from edgenas.training.devices import fork_seeded_rng
from edgenas.training.network import DynamicNet
from edgenas.training.recipe import (
    AUGMENTED_EPOCHS,
    PERTURBATION_PROBABILITY,
    PERTURBATIONS,
    Augmentation,
    list_augmentations,
    list_perturbations,
)
from edgenas.training.trainer import Diverged, Trainer, predict_rows

# The probe's length, in multiples of the shortest useful training, and the fractions of the time for it.
_MIN_LENGTH, _MAX_LENGTH = 1.5, 10
_TARGET_TIME_FRACTION, _MAX_TIME_FRACTION = 0.02, 0.08
_MAX_VALIDATION_ROWS, _MAX_CLASSES = 2000, 100
# The skill that an augmentation must leave: for each pair of classes, and on average.
_MIN_PAIR_RATIO, _MIN_MEAN_RATIO = 0.75, 0.88
# A pair with a larger standard error has too few rows to show that it is not learnt.
_MAX_DECISIVE_ERROR = 0.12
_MIN_WIDTH, _NARROWING = 8, 4
# A perturbation may multiply the skill that is missing by this, and add its own tolerance to it.
# Noise in a classification has no such limit, since it makes rows hard without changing their label.
_MAX_DEFICIT_RATIO, _REGRESSION_TOLERANCE = 1.5, 0.002
_TOLERANCES = {"gain": 0.015, "filter": 0.05, "warp": 0.05}


class Skill(NamedTuple):
    """For each class against its closest rival, or for a regression: 0 by chance and 1 if perfect."""

    values: np.ndarray
    standard_errors: np.ndarray


class Probe(NamedTuple):
    augmentations: list[str]
    # The network was trained, and did no better than chance.
    is_at_chance: bool = False


def probe_augmentations(
    planner: Planner, evaluator: Evaluator, architecture: Architecture, extra_names: Iterable[str] = ()
) -> Probe:
    input_spec = planner.dataset.model_spec.input
    is_short = planner.compute_final_samples() < AUGMENTED_EPOCHS * planner.train_row_count
    perturbations = list_perturbations(input_spec)
    candidates = perturbations if is_short else [*list_augmentations(input_spec), *extra_names]
    if (task := planner.dataset.model_spec.task).detects_outliers and task.outputs == 2:
        # With one known class, a louder or noisier signal may be the very anomaly.
        candidates, perturbations = [name for name in candidates if name not in perturbations], []
    if not candidates or planner.settings.final:
        return Probe([])
    try:
        prober = _Prober(planner, evaluator, architecture if planner.settings.arch else _narrow(architecture))
        net = prober.train_network([])
        clean = prober.predict_validation(net)
        (before,) = _measure_skills([clean], [clean])
        safe = [
            name
            for name in candidates
            if name not in perturbations
            and keeps_label(name, *_measure_skills([clean, prober.predict_validation(net, name)], [clean]))
        ]
        safe += _probe_perturbations(prober, net, clean, perturbations) if _beats_chance(before) else []
    except (Diverged, MemoryError, RuntimeError) as error:
        describe_training_error(error)
        return Probe([])
    return Probe(safe, bool(len(before.values)) and not _beats_chance(before))


def _narrow(architecture: Architecture) -> Architecture:
    """The probe trains up to six times, and a wide network on a long waveform is too slow for that."""
    if not architecture.blocks or architecture.blocks[0].name != "waveform":
        return architecture
    return Architecture.of(
        block.changed(c=max(_MIN_WIDTH, block.options["c"] // _NARROWING)) if "c" in block.options else block
        for block in architecture.blocks
    )


class _Prober:
    def __init__(self, planner: Planner, evaluator: Evaluator, architecture: Architecture) -> None:
        self._planner, self._graph, self._fold = (
            planner,
            planner.lower(architecture),
            planner.dataset.folds[0],
        )
        min_samples, self._seconds = planner.lengths.min_samples, planner.get_seconds_left()
        affordable = (
            _TARGET_TIME_FRACTION * self._seconds / planner.estimate_final_seconds(architecture, min_samples)
        )
        self._samples = min_samples * min(
            max(affordable if planner.settings.time else 0, _MIN_LENGTH), _MAX_LENGTH
        )
        self._model_spec = architecture.resolve_model_spec(planner.dataset.model_spec)
        self._data = evaluator.get_device_dataset(self._model_spec, planner.workers.devices[0])
        self._rows = np.sort(
            np.random.default_rng(0).permutation(self._fold.validation)[:_MAX_VALIDATION_ROWS]
        )

    def train_network(self, perturbations: list[str], start: DynamicNet | None = None) -> DynamicNet:
        """Train a new network, or a copy of `start`."""
        planner, seed = self._planner, self._planner.settings.seed
        augmentation = Augmentation(**dict.fromkeys(perturbations, PERTURBATION_PROBABILITY))
        recipe = planner.make_recipe(self._samples, final=True).model_copy(
            update={"augmentation": augmentation}
        )
        with fork_seeded_rng(seed, self._data.device):
            net = DynamicNet(self._graph, self._model_spec)
            if start:
                net.load_weights(start.weights())
            trainer = Trainer(net, self._data, self._fold.train, recipe, seed, planner.workers.cores)
            trainer.run(self._samples, _MAX_TIME_FRACTION * self._seconds / (2 if start else 1))
        return net

    def predict_validation(self, net: DynamicNet, *names: str) -> Predictions:
        """With the augmentations `names` on every row. Few rows are repeated under perturbations."""
        is_perturbed = not set(names).isdisjoint(PERTURBATIONS)
        rows = np.tile(self._rows, max(1, is_perturbed * _MAX_VALIDATION_ROWS // 2 // len(self._rows)))
        with fork_seeded_rng(self._planner.settings.seed, self._data.device):
            return predict_rows(net, self._data, rows, augmentation=Augmentation(**dict.fromkeys(names, 1)))


def _probe_perturbations(prober: _Prober, net: DynamicNet, clean: Predictions, names: list[str]) -> list[str]:
    """Noise comes first, and the others are tested on top of it.

    Where loudness is the class, a steady noise floor would otherwise give the label away through any gain.
    """
    base: list[str] = []
    reference = clean

    def survives(name: str, trained: DynamicNet) -> bool:
        # The classes that a perturbation confuses need not be those that are closest without it.
        compared = [clean, reference, prober.predict_validation(trained, *base, name)]
        plain, before, after = _measure_skills(compared, compared)
        before = before._replace(standard_errors=plain.standard_errors)
        return survives_perturbation(name, before, after, clean.task.is_continuous)

    if not names:
        return []
    if survives("noise", noise_net := prober.train_network(["noise"], net)):
        base, net, reference = ["noise"], noise_net, prober.predict_validation(noise_net, "noise")
    failed = [name for name in names if name != "noise" and not survives(name, net)]
    if len(failed) > 1:
        # One that fails even after a training with all is tried alone, since another may be the cause.
        trained = prober.train_network(base + failed, net)
        failed = [name for name in failed if not survives(name, trained)]
    failed = [name for name in failed if not survives(name, prober.train_network([*base, name], net))]
    return base + [name for name in names if name != "noise" and name not in failed]


def survives_perturbation(name: str, before: Skill, after: Skill, is_continuous: bool) -> bool:
    tolerance = _REGRESSION_TOLERANCE if is_continuous else _TOLERANCES.get(name, np.inf)
    max_deficits = _MAX_DEFICIT_RATIO * (1 - before.values) + tolerance
    return keeps_label(name, before, after) and bool((1 - after.values <= max_deficits).all())


def _measure_skills(compared: list[Predictions], rival_sources: list[Predictions]) -> list[Skill]:
    """Return the skill of each of `compared`, on the classes that are closest in any of `rival_sources`."""
    pairs = [
        sorted({pair for output in outputs for pair in _find_closest_pairs(output)})
        for outputs in zip(*(each.scored_outputs.values() for each in rival_sources), strict=True)
    ]
    return [
        Skill(
            *map(np.concatenate, zip(*map(_measure_skill, each.scored_outputs.values(), pairs), strict=True))
        )
        for each in compared
    ]


def _beats_chance(skill: Skill) -> bool:
    errors = skill.standard_errors
    return bool(len(errors) and skill.values.mean() >= 3 * errors.mean() / len(errors) ** 0.5)


def keeps_label(name: str, before: Skill, after: Skill) -> bool:
    errors = before.standard_errors
    is_learnt = before.values > 2 * errors
    # A flip can swap two classes outright, so it needs evidence for every pair.
    is_required = (errors < _MAX_DECISIVE_ERROR) | (name == "flip")
    if not _beats_chance(before) or (is_required & ~is_learnt).any():
        return False
    keeps_pairs = after.values >= _MIN_PAIR_RATIO * before.values - errors
    return bool(
        keeps_pairs[is_learnt].all() and after.values.mean() >= _MIN_MEAN_RATIO * before.values.mean()
    )


def _find_closest_pairs(predictions: Predictions) -> list[tuple[int, int]]:
    present = (
        np.unique(predictions.targets)[:_MAX_CLASSES]
        if not predictions.task.is_continuous
        else np.empty(0, np.int64)
    )
    if len(present) < 2:
        return []
    # Relative to each class's mean output, so that a common class is not everyone's rival.
    outputs = predictions.outputs[:, present] / (predictions.outputs[:, present].mean(axis=0) + 1e-12)
    means = np.stack([outputs[predictions.targets == label].mean(axis=0) for label in present])
    np.fill_diagonal(means, -1)
    return sorted(
        {
            (min(pair), max(pair))
            for pair in zip(present.tolist(), present[means.argmax(axis=1)].tolist(), strict=True)
        }
    )


def _measure_skill(predictions: Predictions, pairs: list[tuple[int, int]]) -> Skill:
    if predictions.task.is_continuous:
        explained = 1 - predictions.losses.mean() / (
            predictions.targets.var() / predictions.task.scale**2 + 1e-12
        )
        return Skill(np.array([explained]), np.array([1 / len(predictions.targets) ** 0.5]))
    values, errors, logits = [], [], compute_logits(predictions.outputs)
    for first, second in pairs:
        rows = np.flatnonzero(np.isin(predictions.targets, (first, second)))
        is_first = predictions.targets[rows] == first
        values.append(2 * compute_rank_areas(logits[rows, first] - logits[rows, second], is_first).roc - 1)
        errors.append(((len(rows) + 1) / (3 * is_first.sum() * (~is_first).sum())) ** 0.5)
    return Skill(np.array(values), np.array(errors))
