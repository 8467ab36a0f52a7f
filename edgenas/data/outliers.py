"""Extreme values, such as a saturated sensor or a sentinel, that normalization must ignore."""

import numpy as np

# An outlier's deviation is at least this multiple of the largest inlier's.
OUTLIER_FACTOR = 30
_MAX_OUTLIER_FRACTION = 0.02


def find_outliers(values: np.ndarray) -> np.ndarray:
    """Return a mask of the `values` beyond a wide gap. A heavy tail has no such gap."""
    deviations = np.abs(values - np.median(values[:: max(1, len(values) // 10_000)]))
    max_outlier_count = max(1, int(_MAX_OUTLIER_FRACTION * len(values)))
    if len(values) < 20:
        return np.zeros(len(values), bool)
    largest = np.sort(np.partition(deviations, -max_outlier_count - 1)[-max_outlier_count - 1 :])
    gap_indices = np.flatnonzero((largest[1:] > OUTLIER_FACTOR * largest[:-1]) & (largest[:-1] > 0))
    return deviations > largest[gap_indices[0] if len(gap_indices) else -1]
