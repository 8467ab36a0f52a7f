"""Recognizes timestamps and counters, and rows that are in time order, by their values."""

import re

import numpy as np

from edgenas.data.splits.similarity import measure_label_correlation, remove_class_means, to_ranks

# A name only lowers the evidence that is required.
_TIME_NAME = re.compile(r"(?i)(t|ts|time|timestamp|seconds|millis|micros|index|sample)($|[\W_])")
_HEAD_ROWS = 2048
# Unix time from 2001 to 2040, in seconds, milliseconds, microseconds or nanoseconds.
_EPOCH_RANGE, _EPOCH_UNITS = (1e9, 2.2e9), (1, 1e3, 1e6, 1e9)
_MIN_TICKS = 20
# With fewer values than this, a sorted or cyclic column is more often an age, an hour or a minute.
_MIN_UNEVEN_TICKS = 100
_MAX_RESTART_FRACTION, _MAX_NAMED_RESTART_FRACTION = 0.05, 0.15


def has_time_name(name: str) -> bool:
    return _TIME_NAME.match(name) is not None


def is_unix_time(values: np.ndarray) -> bool:
    """Return whether `values` lie in the range of Unix time, and are ordered or span over an hour."""
    first = next((value for value in values[:10] if not np.isnan(value)), 0)
    for unit in _EPOCH_UNITS:
        if _EPOCH_RANGE[0] <= first / unit < _EPOCH_RANGE[1]:
            low, high = np.nanmin(values) / unit, np.nanmax(values) / unit
            is_long = high - low > 3600 or bool(find_direction(values))
            return bool(_EPOCH_RANGE[0] <= low and high < _EPOCH_RANGE[1] and is_long)
    return False


def find_direction(values: np.ndarray, max_restart_fraction: float = _MAX_NAMED_RESTART_FRACTION) -> int:
    """Return 1 if `values` rise, -1 if they fall, and 0 if they do neither. A few restarts are allowed."""
    for steps in (np.diff(values[:_HEAD_ROWS]), None):
        steps = np.diff(values) if steps is None else steps
        rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        if min(rises, falls) > max_restart_fraction * (rises + falls) + (len(steps) < len(values) - 1) * 10:
            return 0
    return int(np.sign(rises - falls))


def is_clock(name: str, values: np.ndarray) -> bool:
    """Return whether a column of numbers, in row order, is a timestamp or a counter."""
    if is_unix_time(values):
        return True
    is_named = has_time_name(name)
    direction = find_direction(values, _MAX_NAMED_RESTART_FRACTION if is_named else _MAX_RESTART_FRACTION)
    if not direction:
        return False
    values = direction * values[~np.isnan(values)]
    steps = np.diff(values)
    ticks = np.flatnonzero(steps > 0)
    if is_named or len(ticks) < _MIN_TICKS:
        return is_named and len(ticks) > 2
    if (steps < 0).any():
        return _is_regular(steps[ticks]) and np.ptp(values) > _MIN_UNEVEN_TICKS * np.median(steps[ticks])
    if len(ticks) < _MIN_UNEVEN_TICKS:
        return _is_regular(steps[ticks]) and _is_regular(np.diff(ticks), tolerance=0.05)
    return not _has_one_peak(values)


def measure_serial_correlation(features: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Return each column's rank correlation between consecutive rows, within the classes if given."""
    starts = np.arange(0, len(features) - 1, max(1, len(features) // 1000))
    rows = np.concatenate([starts, starts + 1])
    ranks = to_ranks(features[rows, :64])
    if classes is not None and ranks.size:
        ranks = remove_class_means(ranks, classes[rows])
    return 1 - np.square(ranks[: len(starts)] - ranks[len(starts) :]).mean(axis=0) / (
        2 * ranks.var(axis=0) + 1e-9
    )


def estimate_gap(labels: np.ndarray, are_classes: bool, max_gap: int) -> int:
    """Return the distance, up to `max_gap`, beyond which the labels of rows in time order are unrelated."""
    gap = 1
    while gap < max_gap and measure_label_correlation(labels, are_classes, gap) > 0.1:
        gap *= 2
    return max(1, min(gap, max_gap))


def _is_regular(steps: np.ndarray, tolerance: float = 0.3) -> bool:
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) <= tolerance) >= 0.8)


def _has_one_peak(ordered: np.ndarray) -> bool:
    """A sorted measurement is dense about its mode and sparse in its tails. A clock ticks throughout."""
    quantiles = ordered[np.linspace(0, len(ordered) - 1, 41).astype(int)]
    # The medians ignore a clock's occasional pauses.
    widths = np.median(np.diff(quantiles).reshape(8, 5), axis=1)
    peak = int(widths.argmin())
    sides = (widths[peak::-1], widths[peak:])
    return bool(widths.max() > 2.2 * widths[peak]) and all(
        (side[1:] >= 0.6 * side[:-1]).all() for side in sides
    )
