"""Decides which columns of recordings are channels, which is the clock and which names the subject."""

import re
from typing import NamedTuple

import numpy as np

from edgenas.data.splits.clocks import has_time_name, is_clock
from edgenas.data.splits.groups import MIN_GROUPS
from edgenas.data.tables.cells import encode_strings, is_numeric, parse_numbers
from edgenas.data.tables.dates import is_date_column, parse_dates
from edgenas.data.tables.table import Table
from edgenas.errors import InputError

CLOCK, _CONSTANT, _TEXT = "time or a counter", "the same throughout a recording", "not numbers"
_SUBJECT_NAME = re.compile(r"(?i)subject|user|session|(^|[\W_])id$")
_PROBED_TABLES = 20
_MIN_RUN_WINDOWS = 2


class ColumnRoles(NamedTuple):
    channels: tuple[str, ...]
    clock: str | None
    # Why each other column is not a channel.
    exclusion_reasons: dict[str, str]


def assign_column_roles(tables: list[Table], excluded: list[str], is_format_1: bool) -> ColumnRoles:
    probed = tables[:: -(-len(tables) // _PROBED_TABLES)]
    reasons = {
        name: _find_exclusion(probed, name, is_format_1) for name in tables[0].columns if name not in excluded
    }
    channels = tuple(name for name, reason in reasons.items() if reason is None)
    if not channels:
        raise InputError(f"{tables[0].title} has no column of sensor readings")
    clocks = [name for name, reason in reasons.items() if reason == CLOCK and not is_format_1]
    # A row counter says nothing of gaps or of the rate.
    clocks.sort(key=lambda name: _is_row_counter(read_times(tables[0], name)))
    exclusion_reasons = {name: reason for name, reason in reasons.items() if reason}
    return ColumnRoles(channels, next(iter(clocks), None), exclusion_reasons)


def read_times(table: Table, name: str) -> np.ndarray:
    """Return a clock's numbers, or its dates in seconds."""
    if not is_date_column(encode_strings(table.columns[name][:100])):
        return parse_numbers(table, name).values
    moments = parse_dates(table, name, encode_strings(table.columns[name])).timestamps
    return np.where(np.isnat(moments), np.nan, moments.astype(np.int64))


def find_clock_column(table: Table, name: str, channels: tuple[str, ...]) -> str | None:
    """Return the column called `name`, or else another one that is named as a time and is no row counter."""
    others = (each for each in table.columns if has_time_name(each) and each not in channels)
    return table.find(name) or next(
        (each for each in others if not _is_row_counter(read_times(table, each))), None
    )


def find_group_column(tables: list[Table], excluded: list[str], window: int) -> str | None:
    """Return a column of whole numbers or text, such as a subject's, that is constant over long runs."""
    value_counts = {}
    for name in tables[0].columns:
        head = tables[0].columns[name][: 4 * window].to_pylist()
        if name in excluded or len(set(head)) > 2 or not all(table.find(name) for table in tables):
            continue
        values: set[str] = set()
        run_count = 0
        for table in tables:
            texts = encode_strings(table.columns[table.require(name)])
            values.update(texts.distinct.to_pylist(), [""] * bool((texts.codes < 0).any()))
            run_count += 1 + int(np.count_nonzero(np.diff(texts.codes)))
        is_nominal = "" not in values and not any(
            re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", each) for each in values
        )
        has_long_runs = run_count <= len(tables) or _MIN_RUN_WINDOWS * window * run_count <= sum(
            map(len, tables)
        )
        if is_nominal and has_long_runs and len(values) >= MIN_GROUPS and run_count <= 50 * len(values):
            value_counts[name] = len(values)
    return min(value_counts, key=value_counts.__getitem__, default=None)


def _is_row_counter(values: np.ndarray) -> bool:
    return bool(np.mean(np.abs(np.diff(values[:1000])) == 1) > 0.9) if len(values) > 1 else True


def _find_exclusion(tables: list[Table], name: str, is_format_1: bool) -> str | None:
    series = []
    for table in tables:
        own = table.require(name)
        if not is_format_1 and is_date_column(encode_strings(table.columns[own][:100])):
            return CLOCK
        numbers = parse_numbers(table, own)
        if not is_numeric(numbers, table, own):
            return _TEXT
        series.append(numbers.values[~np.isnan(numbers.values)])
    steps = np.concatenate([np.diff(values) for values in series])
    if not len(steps):
        return "empty"
    # A clock may restart between recordings, and a subject's number changes only there.
    rising, falling = np.mean(steps > 0), np.mean(steps < 0)
    if (rising > 0.99 and falling < 0.01) or (has_time_name(name) and rising > 10 * falling):
        return CLOCK
    if not steps.any() or (_SUBJECT_NAME.search(name) and rising + falling < 0.05):
        return _CONSTANT
    is_clock_throughout = not is_format_1 and all(
        is_clock(name, values) for values in series if len(values) > 50
    )
    return CLOCK if is_clock_throughout and max(map(len, series)) > 50 else None
