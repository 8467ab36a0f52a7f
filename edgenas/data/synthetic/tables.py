"""Rows around and far from a table's training rows, and the distance of each to those."""

import numpy as np

from edgenas.data.storage import iterate_chunks
from edgenas.specs import TableSpec

_NEIGHBOR_COUNT = 4
# The neighbor search costs rows x references x features.
_MAX_REFERENCES, _MIN_REFERENCES, _MAX_REFERENCE_VALUES = 4096, 512, 200_000
# The weight of the Mahalanobis distance, which keeps dense clusters of outlying rows from scoring as normal.
_MAHALANOBIS_WEIGHT, _SHRINKAGE = 0.3, 0.05
# In standard deviations. No single value counts for more.
_SOFT_LIMIT = 16
_UNSEEN_CATEGORY_DISTANCE = 4
_MAX_SCALES = 30


class NeighborDistance:
    """The mean distance to the nearest references, plus a fraction of the Mahalanobis distance."""

    def __init__(self, spec: TableSpec, training: np.ndarray) -> None:
        """`training` is in random order."""
        self._columns, self._center, self._scale = spec.columns, *measure_columns(spec, training)
        width = self._encode(training[:1]).shape[1]
        count = np.clip(_MAX_REFERENCE_VALUES // width, _MIN_REFERENCES, _MAX_REFERENCES)
        self._references = self._encode(training[:count])
        self._mean = self._references.mean(axis=0)
        _, singular_values, axes = np.linalg.svd(self._references - self._mean, full_matrices=False)
        variances = np.square(singular_values) / len(self._references)
        # Most directions of a wide table have no variance of their own, so each is weighted relative to that.
        self._floor = _SHRINKAGE * variances.sum() / width + 1e-6
        self._axes, self._reductions = axes.T, variances / (variances + self._floor)

    def __call__(self, rows: np.ndarray, sources: np.ndarray | None = None) -> np.ndarray:
        """`sources` indexes the training row that each row was made from, which is then no neighbor."""
        references, distances = self._references, np.empty(len(rows), np.float32)
        norms, count = np.square(references).sum(axis=1), min(_NEIGHBOR_COUNT, len(references) - 1)
        for chunk in iterate_chunks(len(rows), len(references)):
            x = self._encode(rows[chunk])
            squares = (-2 * x) @ references.T
            squares += norms
            if sources is not None:
                own = np.flatnonzero(sources[chunk] < len(references))
                squares[own, sources[chunk][own]] = np.inf
            squares.partition(count - 1)
            nearest = squares[:, :count] + np.square(x).sum(axis=1, keepdims=True)
            x = x - self._mean
            whitened = (np.square(x).sum(axis=1) - np.square(x @ self._axes) @ self._reductions) / self._floor
            distances[chunk] = np.sqrt(nearest.clip(0)).mean(axis=1) + _MAHALANOBIS_WEIGHT * np.sqrt(
                whitened.clip(0)
            )
        return distances

    def _encode(self, rows: np.ndarray) -> np.ndarray:
        is_empty, scaled = np.isnan(rows), np.nan_to_num((rows - self._center) / self._scale).astype(float)
        is_number = [column.is_used and not column.categories for column in self._columns]
        parts = [(scaled / np.hypot(1, scaled / _SOFT_LIMIT))[:, is_number]]
        for index, column in enumerate(self._columns):
            if column.is_used and column.categories:
                parts.append(rows[:, [index]] == np.arange(len(column.categories)))
            if column.is_used and (column.has_missing or column.categories):
                parts.append(is_empty[:, [index]] * (1 if column.has_missing else _UNSEEN_CATEGORY_DISTANCE))
        return np.concatenate(parts, axis=1, dtype=np.float32)


def measure_columns(spec: TableSpec, training: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's center and standard deviation. Sentinels, which the graph limits, are clipped."""
    center = np.array([column.center + column.offset for column in spec.columns])
    scale = np.array([column.scale for column in spec.columns])
    reach = np.array(
        [(each.tail_scale or 0) * each.tail_limit or _MAX_SCALES * each.scale for each in spec.columns]
    )
    deviations = np.nan_to_num(training - center).clip(-reach, reach).std(axis=0)
    return center, np.where(deviations > 0, deviations, scale)


def perturb_rows(
    spec: TableSpec, training: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` rows, from unchanged to far away, and the index of the training row behind each."""
    sources, others = rng.integers(len(training), size=(2, count))
    x, (_, scale) = training[sources], measure_columns(spec, training)
    strength, fraction, kind = rng.random((3, count, 1), np.float32)
    draws = rng.random(x.shape, np.float32)
    is_changed = draws <= np.maximum(draws.min(axis=1, keepdims=True), fraction**2)
    swapped = np.take_along_axis(training, rng.integers(len(training), size=x.shape), axis=0)
    noise = rng.standard_normal(x.shape, np.float32) * scale.astype(x.dtype)
    difference = np.nan_to_num(x - training[others])
    variants = {
        0.25: x,
        0.40: np.where(is_changed, swapped, x),
        0.60: x + is_changed * noise * 8 * strength**2,
        # Towards and away from another row, which keeps the correlations between columns.
        0.80: x + difference * (2.5 * strength - 0.6),
        0.92: x + is_changed * difference * (5 * strength - 1),
        0.96: x * 30 ** (2 * strength - 1) * (fraction > 0.15),
        1.01: noise * 10 ** (2 * strength - 1),
    }
    numbers = np.select([kind < limit for limit in variants], list(variants.values()))
    # Categories are swapped, or become one that the model has not seen.
    categories = np.where(is_changed & (kind >= 0.25), np.where(strength < 0.9, swapped, np.nan), x)
    is_category = np.array([bool(column.categories) for column in spec.columns])
    return np.where(is_category, categories, numbers).astype(training.dtype), sources
