"""Cuts a recording into windows."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgenas.data.limits import check_memory
from edgenas.data.signals.channels import find_clock_column, read_times
from edgenas.data.signals.timing import Timing, analyze_clock, compute_rate_ratio, resample_signals
from edgenas.data.tables.cells import parse_finite_numbers
from edgenas.data.tables.columns import IGNORE_ADVICE, read_groups
from edgenas.data.tables.table import Table
from edgenas.specs import SensorSpec

# A model of whole files compresses a file that is up to this much too long, and cuts a longer one.
_MAX_COMPRESSION = 1.5


class Windows(NamedTuple):
    # float32 N x C x T
    inputs: np.ndarray
    # The table's rows at the start and the middle of each window, and the number of its recording.
    starts: np.ndarray
    middles: np.ndarray
    recordings: np.ndarray
    # 1 or -1 if each window is a run of the table's rows in that direction; 0 if they were resampled.
    row_step: int


def read_timing(table: Table, sensor: SensorSpec) -> Timing | None:
    name = sensor.clock_column and find_clock_column(table, sensor.clock_column, sensor.columns)
    return analyze_clock(read_times(table, name)) if name else None


def read_signals(table: Table, sensor: SensorSpec) -> np.ndarray:
    """Return float32 C x T, in the order of the rows."""
    signals = np.empty((sensor.channels, len(table)), np.float32)
    for index, name in enumerate(map(table.require, sensor.columns)):
        signals[index] = parse_finite_numbers(table, name, advice=IGNORE_ADVICE)
        if (empty := np.isnan(signals[index])).any():
            raise table.make_cell_error(
                name, int(empty.argmax()), f"leaves a gap in the signal{IGNORE_ADVICE}"
            )
    return signals


def cut_windows(table: Table, sensor: SensorSpec, timing: Timing | None, used_bytes: int = 0) -> Windows:
    """No window spans a gap in time or a change of group. `used_bytes` is the size of earlier windows."""
    signals = read_signals(table, sensor)
    step = -1 if timing and timing.is_reversed else 1
    signals, rows = signals[:, ::step], np.arange(len(table))[::step]
    edges = {0, len(table), *(timing.breaks.tolist() if timing and not sensor.is_whole_file else ())}
    if sensor.group_column and (group := table.find(sensor.group_column)):
        groups = read_groups(table, group)[::step]
        edges.update((np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist())

    ratio = compute_rate_ratio(timing.period, sensor.sample_period) if timing and sensor.sample_period else 1
    segments = [slice(*bounds) for bounds in pairwise(sorted(edges))]
    lengths = [_get_resampled_length(segment.stop - segment.start, ratio, sensor) for segment in segments]
    hop = sensor.hop or sensor.length
    counts = [max(int(sensor.is_whole_file), (length - sensor.length) // hop + 1) for length in lengths]
    check_memory(
        used_bytes + 4 * sum(counts) * sensor.channels * sensor.length,
        f"The windows up to {table.title}",
        "raise --hop or lower --window",
    )

    inputs, positions = (
        np.empty((sum(counts), *sensor.shape), np.float32),
        np.empty((2, sum(counts)), np.int64),
    )
    for segment, length, count, end in zip(segments, lengths, counts, np.cumsum(counts), strict=True):
        if not count:
            continue
        values, row_count = signals[:, segment], segment.stop - segment.start
        if length != row_count:
            values = resample_signals(values, length)
        if length < sensor.length:
            values = np.pad(values, ((0, 0), (0, sensor.length - length)), "edge")
        step = step if length == row_count >= sensor.length else 0
        inputs[end - count : end] = sliding_window_view(values, sensor.length, axis=1)[:, ::hop].swapaxes(
            0, 1
        )
        offsets = np.arange(count) * hop + np.array([[0], [min(length, sensor.length) // 2]])
        positions[:, end - count : end] = rows[segment.start + offsets * row_count // length]
    return Windows(inputs, positions[0], positions[1], np.repeat(np.arange(len(counts)), counts), step)


def _get_resampled_length(row_count: int, ratio: float, sensor: SensorSpec) -> int:
    length = max(1, round(row_count * ratio))
    is_compressed = sensor.is_whole_file and sensor.length < length <= _MAX_COMPRESSION * sensor.length
    return sensor.length if is_compressed else length
