"""Screens a wide table's columns, since a network with few rows for each column learns their noise."""

import numpy as np

_MIN_COLUMNS, _MIN_ROWS_PER_COLUMN = 50, 20
_FALSE_DISCOVERY_RATE = 0.2
_BIN_COUNT, _MAX_ROWS, _MAX_CLASSES = 6, 20_000, 20


def find_unrelated_columns(
    inputs: np.ndarray, rows: np.ndarray, targets: np.ndarray, are_classes: bool
) -> np.ndarray:
    """Return the columns that show no relation to the label in `rows`, if they are most and others do."""
    column_count = inputs.shape[1]
    if column_count < _MIN_COLUMNS or len(rows) > _MIN_ROWS_PER_COLUMN * column_count:
        return np.empty(0, np.int64)
    rows = rows[:: -(-len(rows) // _MAX_ROWS)]
    labels = (
        np.unique(targets[rows], return_inverse=True)[1] % _MAX_CLASSES
        if are_classes
        else _assign_bins(targets[rows])
    )
    p_values = np.array(
        [_test_independence(_assign_bins(inputs[rows, index]), labels) for index in range(column_count)]
    )
    # Benjamini and Hochberg's cut-off rises when many columns each say a little.
    ordered = np.sort(p_values)
    passing = ordered[ordered <= _FALSE_DISCOVERY_RATE * np.arange(1, column_count + 1) / column_count]
    is_decisive = ordered[0] < 1e-6 / column_count and 2 * len(passing) <= column_count
    return np.flatnonzero(p_values > passing[-1]) if is_decisive else np.empty(0, np.int64)


def _assign_bins(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    edges = ordered[np.arange(1, _BIN_COUNT) * len(values) // _BIN_COUNT]
    # Both sides, so that a value which fills several bins, as 0 does in a sparse column, gets one of its own.
    return np.unique(
        np.searchsorted(edges, values) + np.searchsorted(edges, values, "right"), return_inverse=True
    )[1]


def _test_independence(bins: np.ndarray, labels: np.ndarray) -> float:
    from scipy.special import chdtrc

    width = int(labels.max()) + 1
    counts = np.bincount(bins * width + labels, minlength=(bins.max() + 1) * width).reshape(-1, width)
    # A bin of one or two rows would pass by chance far more often than the test allows for.
    counts = counts[counts.sum(axis=1) >= 3]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(1, int(counts.sum()))
    statistic = (np.square(counts - expected) / np.maximum(expected, 0.5)).sum()
    return float(chdtrc((len(counts) - 1) * (width - 1), statistic)) if len(counts) > 1 else 1.0
