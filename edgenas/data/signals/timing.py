"""A recording's clock: its direction, its gaps and its sample period, and resampling to another period."""

import re
from typing import NamedTuple

import numpy as np

from edgenas.data.splits.clocks import find_direction

# A step is a gap if it is this many times the usual long step, and this many sample periods.
_GAP_STEPS, _GAP_PERIODS = 2.5, 3.5
# Clocks that agree this closely have the same rate.
_RATE_TOLERANCE = 0.03
_PADDING = 64
# Seconds for each tick of a clock, by the last word of its name.
_NAMED_UNITS = {
    1.0: "s|secs?|seconds",
    1e-3: "ms|msec|millis|milliseconds",
    1e-6: "[uµμ]s|usec|micros|microseconds",
    1e-9: "ns|nsec|nanos|nanoseconds",
}
_EPOCH_SECONDS = (1e9, 2.2e9)


class Timing(NamedTuple):
    # Whether the rows are in the order of falling time.
    is_reversed: bool
    # The rows that follow a gap or a restart, counted in the order of rising time.
    breaks: np.ndarray
    period: float
    # A longer step is a gap.
    max_step: float


def analyze_clock(times: np.ndarray) -> Timing | None:
    """Return None if `times` has empty cells or does not run in one direction."""
    if np.isnan(times).any() or not (direction := find_direction(times, 0.3)):
        return None
    steps = np.diff(times[::direction])
    long_step = np.quantile(steps[steps > 0][:100_000], 0.9, method="lower")
    is_gap = np.abs(steps) > _GAP_STEPS * long_step
    max_step = float(max(_GAP_STEPS * long_step, _GAP_PERIODS * steps[~is_gap].mean()))
    is_gap = np.abs(steps) > max_step
    period = float(steps[~is_gap].mean())
    return Timing(direction < 0, np.flatnonzero(is_gap) + 1, period, max_step) if period > 0 else None


def find_clock_unit(name: str, period: float, first_time: float = 0) -> float | None:
    """Return the seconds in one unit of the clock column `name`, or None if nothing shows it."""
    for tick, names in _NAMED_UNITS.items():
        is_unix_time = _EPOCH_SECONDS[0] <= first_time * tick < _EPOCH_SECONDS[1]
        if is_unix_time or re.search(rf"(?i)(^|[\W_])({names})\W*$", name):
            return tick
    return 1.0 if period < 1 else None


def compute_rate_ratio(period: float, expected_period: float) -> float:
    """Return the output rows for each input row. Periods a factor of 1,000 apart differ in their unit."""
    ratio = period / expected_period
    ratio /= 1000.0 ** round(np.log10(ratio) / 3)
    return 1.0 if abs(ratio - 1) <= _RATE_TOLERANCE else ratio


def resample_signals(signals: np.ndarray, length: int) -> np.ndarray:
    """Resample float32 C x T `signals` to `length` samples, with an anti-aliasing filter."""
    import soxr

    ratio, mean = length / signals.shape[1], signals.mean(axis=1, keepdims=True)
    # The filter takes what lies outside as zero, which would bend the ends.
    padding = round(_PADDING / min(ratio, 1))
    padded = np.pad(signals - mean, ((0, 0), (padding, padding)), "edge")
    start = round(padding * ratio)
    return soxr.resample(np.ascontiguousarray(padded.T), 1, ratio)[start : start + length].T + mean
