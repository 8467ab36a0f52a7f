"""Appends synthetic outliers to a dataset: many to train on and, for anomalies, some to validate on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgenas.data.channel_profile import fit_channel_profile
from edgenas.data.dataset import Dataset, Fold, Rows
from edgenas.data.options import DataOptions
from edgenas.data.storage import digest, gather
from edgenas.data.synthetic.corruptions import list_corruptions
from edgenas.data.synthetic.input_limits import limit_input
from edgenas.data.synthetic.media import corrupt_samples
from edgenas.data.synthetic.tables import NeighborDistance, perturb_rows
from edgenas.specs import AudioSpec, ModelSpec, SensorSpec, TableSpec
from edgenas.tasks.anomaly import DISTANCE_STEPS, AnomalyDetection
from edgenas.tasks.open_set import OpenSetClassification

_MAX_BYTES, _MAX_ROWS, _MAX_TABLE_ROWS, _MAX_TABLE_VALUES, _MIN_ROWS = 120e6, 20_000, 60_000, 4e6, 200
_OUTLIERS_PER_ROW, _TABLE_OUTLIERS_PER_ROW = 10, 200
_MAX_VALIDATION_ROWS = 1500
_GROSS_FRACTION = 0.2
# The fraction of the training samples that are synthetic.
_ANOMALY_FRACTION = 0.6
_UNKNOWN_FRACTIONS = {"audio": 0.35, "sensor": 0.25, "image": 0.12, "table": 0.2}
# Quantiles of the distances of normal rows. Validation anomalies lie between them, where errors matter.
_VALIDATION_BAND = (0.85, 0.999)
# A row is unknown beyond this quantile, and grossly so at this multiple of it.
_UNKNOWN_QUANTILE, _GROSS_DISTANCE_FACTOR = 0.995, 1.5


def prepare_detection(dataset: Dataset, options: DataOptions, cache: Path, key: str) -> Dataset:
    """`dataset` has one fold, and `key` identifies its rows."""
    spec, task, inputs = dataset.model_spec.input, dataset.model_spec.task, dataset.rows.inputs
    assert isinstance(task, OpenSetClassification)
    training = dataset.folds[0].train
    if not options.input_spec:
        spec = limit_input(spec, inputs, training, options.is_anomaly_task)
    if isinstance(spec, SensorSpec):
        task = replace(task, channel_profile=fit_channel_profile(spec, inputs, training))
    return _add_outliers(replace(dataset, model_spec=ModelSpec(spec, task)), cache, key, options.seed)


def _add_outliers(dataset: Dataset, cache: Path, key: str, seed: int) -> Dataset:
    spec, task, real = dataset.model_spec.input, dataset.model_spec.task, dataset.rows
    (fold,), rng = dataset.folds, np.random.default_rng(seed)
    is_anomaly_task = isinstance(task, AnomalyDetection)
    training = rng.permutation(fold.train[real.targets[fold.train] != task.outputs - 1])
    validation = fold.validation if is_anomaly_task else fold.validation[:0]
    if isinstance(spec, TableSpec):
        parts = _make_table_outliers(dataset, spec, training, validation, rng)
    else:
        count = min(_OUTLIERS_PER_ROW * len(training), _MAX_ROWS, _MAX_BYTES / real.inputs[0].nbytes)
        count = max(int(count), _MIN_ROWS)
        parts = _make_media_outliers(dataset, training, count, _GROSS_FRACTION, rng)
        if is_anomaly_task:
            validation_count = min(max(len(validation), _MIN_ROWS), _MAX_VALIDATION_ROWS, count)
            parts[:0] = _make_media_outliers(dataset, validation, validation_count, 0, rng)
    pieces = [(each.inputs, np.arange(len(each))) for each in (real, *parts)]
    inputs = gather(pieces, cache, digest(key, spec, task.kind, seed, training))
    start, weights = len(real) + len(parts[0]) * is_anomaly_task, real.weights
    if weights is not None:
        weights = np.append(weights, np.full(len(inputs) - len(real), weights.mean()))
    targets = np.concatenate([each.targets for each in (real, *parts)])
    validation = np.append(fold.validation, np.arange(len(real), start))
    if is_anomaly_task and isinstance(spec, TableSpec):
        # The synthetic rows include copies of the real ones, with their distances.
        fold, rows = Fold(np.arange(start, len(inputs)), validation), Rows(inputs, targets, weights)
    else:
        fraction = _ANOMALY_FRACTION if is_anomaly_task else _UNKNOWN_FRACTIONS[spec.kind]
        fold, rows = (
            Fold(fold.train, validation),
            Rows(inputs, targets, weights, len(inputs) - start, fraction),
        )
    return replace(dataset, rows=rows, folds=(fold,), final_fold=fold)


def _make_media_outliers(
    dataset: Dataset, sources: np.ndarray, count: int, gross_fraction: float, rng: np.random.Generator
) -> list[Rows]:
    spec, task, real = dataset.model_spec.input, dataset.model_spec.task, dataset.rows
    assert not isinstance(spec, TableSpec)
    channel_count = 1 if isinstance(spec, AudioSpec) else spec.channels
    corruptions = list_corruptions(spec.kind, channel_count, isinstance(task, AnomalyDetection))
    gross_count, parts = round(gross_fraction * count), []
    for severity, size in enumerate((count - gross_count, gross_count)):
        if size:
            # The partner is the first of several draws that has another class.
            draws = rng.choice(sources, (size, 16))
            partners = draws[np.arange(size), (real.targets[draws] != real.targets[draws[:, :1]]).argmax(1)]
            pairs = np.column_stack([draws[:, 0], partners if task.outputs > 2 else draws[:, 1]])
            inputs = corrupt_samples(real.inputs, pairs, corruptions[severity], spec, rng)
            parts.append(Rows(inputs, np.full(len(inputs), task.outputs - 1 + severity)))
    return parts


def _make_table_outliers(
    dataset: Dataset, spec: TableSpec, training: np.ndarray, validation: np.ndarray, rng: np.random.Generator
) -> list[Rows]:
    """Return the validation outliers first, if there are `validation` rows."""
    values, outlier_index = (
        dataset.rows.inputs[training[:_MAX_TABLE_ROWS]],
        dataset.model_spec.task.outputs - 1,
    )
    measure_distances = NeighborDistance(spec, values)
    count = min(_TABLE_OUTLIERS_PER_ROW * len(values), _MAX_TABLE_ROWS, _MAX_TABLE_VALUES / values.shape[1])
    inputs, sources = perturb_rows(spec, values, int(count if len(validation) else count / 3), rng)
    distances, sample = (
        measure_distances(inputs, sources),
        np.arange(min(len(values), 2 * _MAX_VALIDATION_ROWS)),
    )
    normal = measure_distances(values[sample], sample)
    if not len(validation):
        limit = min(np.quantile(normal, _UNKNOWN_QUANTILE), np.quantile(distances, 0.9))
        is_far = distances >= limit
        return [Rows(inputs[is_far], outlier_index + (distances[is_far] > _GROSS_DISTANCE_FACTOR * limit))]
    held, _ = perturb_rows(spec, dataset.rows.inputs[validation], 4 * _MAX_VALIDATION_ROWS, rng)
    held_distances, (low, high) = measure_distances(held), np.quantile(normal, _VALIDATION_BAND)
    # In a table of few distinct rows the band may be empty, so the nearest rows above it follow.
    above = np.flatnonzero(held_distances > min(low, np.quantile(held_distances, 0.9) - 1e-6))
    above = above[np.argsort(held_distances[above], kind="stable")]
    chosen = above[: max(_MIN_ROWS, np.count_nonzero(held_distances[above] <= high))]
    unit = max(normal.mean(), 0.1 * distances.mean(), 1e-6)
    return [
        Rows(held[chosen], np.full(len(chosen), outlier_index)),
        Rows(inputs, np.rint(DISTANCE_STEPS * distances / unit).astype(np.int64)),
    ]
