"""The per-channel mean and standard deviation of images and sensor windows, robust to outliers."""

from dataclasses import replace

import numpy as np

from edgenas.data.outliers import OUTLIER_FACTOR
from edgenas.data.storage import iterate_chunks
from edgenas.specs import ImageSpec, SensorSpec

# Gives three significant digits without a second pass over a large dataset.
_MAX_SAMPLED_VALUES = 8_000_000


def fit_channel_statistics(
    input_spec: ImageSpec | SensorSpec, inputs: np.ndarray, rows: np.ndarray, is_robust: bool
) -> tuple[ImageSpec | SensorSpec, np.ndarray]:
    """Return `input_spec` with the statistics of `rows`, and the indices of the rows with an outlier."""
    axis = 3 if isinstance(input_spec, ImageSpec) else 1
    outliers = np.empty(0, np.int64)
    if is_robust and inputs.dtype != np.uint8:
        outliers, bounds = _find_outlier_rows(inputs, rows, axis)
        rows = np.setdiff1d(rows, outliers)
    rows = rows[:: max(1, min(len(rows) * inputs[0].size // _MAX_SAMPLED_VALUES, len(rows) // 500))]
    # Shift by the first value, to avoid catastrophic cancellation when the mean is large.
    origin = np.moveaxis(inputs[rows[:1]], axis, 0).reshape(input_spec.channels, -1)[:, :1].astype(np.float64)
    sums = np.zeros((2, input_spec.channels))
    for chunk in iterate_chunks(len(rows), inputs[0].size):
        values = np.moveaxis(inputs[rows[chunk]], axis, 0).astype(np.float64, order="C")
        values = values.reshape(input_spec.channels, -1) - origin
        sums += values.sum(axis=1), np.square(values).sum(axis=1)
    mean, mean_square = sums / (len(rows) * inputs[0].size / input_spec.channels)
    std = np.sqrt(np.maximum(mean_square - mean**2, 0))
    mean, std = mean + origin[:, 0], np.where(std > 0, std, 1)
    limit = float(1.5 * (np.abs(bounds - mean) / std).max()) if len(outliers) else None
    return replace(
        input_spec, mean=tuple(mean.tolist()), std=tuple(std.tolist()), limit=limit or None
    ), outliers


def _find_outlier_rows(inputs: np.ndarray, rows: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Also return the lowest and highest value of each channel in the other `rows`."""
    reduced_axes = tuple(index for index in range(1, inputs.ndim) if index != axis)
    extremes = np.stack([inputs.min(axis=reduced_axes), inputs.max(axis=reduced_axes)]).astype(np.float64)
    peaks = np.abs(extremes - np.median(extremes[:, rows].mean(axis=0), axis=0)).max(axis=0)
    typical_peaks = np.quantile(peaks[rows], 0.9, axis=0)
    is_outlier = ((peaks > OUTLIER_FACTOR * typical_peaks) & (typical_peaks > 0)).any(axis=1)
    # With many channels, each may have its own few outliers, which together would exclude most rows.
    is_outlier &= is_outlier[rows].mean() < 0.5
    inlier_extremes = extremes[:, rows[~is_outlier[rows]]]
    return np.flatnonzero(is_outlier), np.stack(
        [inlier_extremes[0].min(axis=0), inlier_extremes[1].max(axis=0)]
    )
