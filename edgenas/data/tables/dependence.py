"""Finds the columns that tie a table's rows together, a clock or a group, and removes them as inputs."""

import re
from dataclasses import replace

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.samples import TRAIN, Reading
from edgenas.data.splits import clocks
from edgenas.data.splits.groups import GroupColumn, can_split_by, find_group_column, sample_blocks
from edgenas.data.splits.similarity import measure_label_correlation
from edgenas.data.tables.cells import encode_strings
from edgenas.data.tables.columns import has_id_name
from edgenas.data.tables.dates import DATE_PARTS
from edgenas.data.tables.table import Table
from edgenas.data.text import format_truncated_list, make_value_key
from edgenas.specs import Column, TableSpec

_MAX_CANDIDATES = 40
_MAX_MISSING_FRACTION = 0.1
# Rows without a clock are in time order if this fraction of the columns are this correlated from row to row.
_SERIAL_FRACTION, _SERIAL_CORRELATION = 0.4, 0.85
_CODE = re.compile(r".*\d\d|[^\W\d]+[\W_]?\d+$|.+@.+")


def separate_dependence(reading: Reading, targets: np.ndarray, are_classes: bool) -> None:
    """Set the groups and the times of `reading`, and remove the columns that they come from."""
    spec, samples = reading.input, reading.parts[TRAIN]
    assert isinstance(spec, TableSpec)
    clock_indices = [
        index
        for index, column in enumerate(spec.columns)
        if _is_clock(column, index, samples.inputs, targets, are_classes)
    ]
    if {spec.columns[index].name for index in clock_indices} == {column.name for column in spec.columns}:
        clock_indices = []  # With nothing else to learn from, it is a swept input.
    removed = {spec.columns[index].name: "time or a counter" for index in clock_indices}
    features = [index for index, column in enumerate(spec.columns) if column.name not in removed]
    if samples.groups is None and (group := _find_group(reading, spec, features, targets, are_classes)):
        reading.group_source = group.name
        for part, table in reading.tables.items():
            if name := table.find(group.name):
                reading.parts[part] = replace(reading.parts[part], groups=_read_keys(table, name, part))
        # An attribute such as an age may stand for the group. It cannot leak once groups are kept apart.
        if group.feature_index is not None and (group.is_text or group.is_identifier) and len(features) > 1:
            removed[group.name] = "names a group"
    if reading.parts[TRAIN].groups is None:
        _find_time_order(reading, spec, clock_indices, features, targets if are_classes else None, targets)
    remove_columns(reading, removed, "--split random")


def remove_columns(reading: Reading, reasons: dict[str, str], option: str = "") -> None:
    spec = reading.input
    assert isinstance(spec, TableSpec)
    if not reasons:
        return
    kept = [index for index, column in enumerate(spec.columns) if column.name not in reasons]
    reading.input = replace(spec, columns=tuple(spec.columns[index] for index in kept))
    reading.parts = {
        part: replace(each, inputs=each.inputs.T[kept].T) for part, each in reading.parts.items()
    }
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == reason]
        reading.notes.append(
            InferredOption("left out", f"{format_truncated_list(names, 12)} ({reason})", option)
        )


def _is_clock(column: Column, index: int, inputs: np.ndarray, targets: np.ndarray, are_classes: bool) -> bool:
    values, is_date = inputs[:, index], column.date_part == DATE_PARTS[0]
    if column.categories or (column.date_part and not is_date):
        return False
    if not is_date and clocks.is_clock(column.name, values):
        return True
    if is_date and (clocks.find_direction(values) or np.nan_to_num(values[:1000] % 1).any()):
        return True
    if not (is_date or clocks.has_time_name(column.name)):
        return False
    # Unordered dates can be an attribute, such as a date of birth. Sorting by a timestamp reveals a series.
    order = np.argsort(values, kind="stable")
    others = np.delete(inputs[:, :64], [index] * (index < 64), axis=1)[order]
    is_series = measure_label_correlation(targets[order], are_classes) > 0.95
    return (
        is_series or (not is_date and _is_serial(others, None)) or (is_date and _is_serial(others, None, 4))
    )


def _is_serial(features: np.ndarray, classes: np.ndarray | None, derived_count: int = 0) -> bool:
    """`derived_count` columns may follow from the order itself, as the parts of a date do."""
    correlations = clocks.measure_serial_correlation(features, classes)
    serial_count = int(np.count_nonzero(correlations > _SERIAL_CORRELATION)) - max(0, derived_count - 1)
    return serial_count > 0 and serial_count >= _SERIAL_FRACTION * (
        len(correlations) - max(0, derived_count - 1)
    )


def _find_time_order(
    reading: Reading,
    spec: TableSpec,
    clock_indices: list[int],
    features: list[int],
    classes: np.ndarray | None,
    targets: np.ndarray,
) -> None:
    samples = reading.parts[TRAIN]
    for index in clock_indices:
        values, column = samples.inputs[:, index], spec.columns[index]
        is_absolute = bool(column.date_part) or clocks.is_unix_time(values)
        direction = clocks.find_direction(values)
        sessions = np.cumsum(direction * np.diff(values, prepend=values[0]) < -np.nanstd(values))
        if direction and not is_absolute and can_split_by(sessions, classes):
            reading.parts[TRAIN] = replace(samples, groups=sessions)
            reading.group_source = f"the restarts of {column.name}"
            return
        reading.time_source = column.name
        if is_absolute or not sessions[-1]:
            for part in reading.parts if is_absolute else [TRAIN]:
                reading.parts[part] = replace(
                    reading.parts[part], times=reading.parts[part].inputs[:, index].copy()
                )
        else:
            reading.parts[TRAIN] = replace(samples, times=direction * np.arange(len(samples)))
        return
    # A table that is sorted by its label or by a column is not a series for that reason.
    numbers = [index for index in features[:64] if not spec.columns[index].categories]
    unsorted = [index for index in numbers if not clocks.find_direction(samples.inputs[:, index], 0.01)]
    if len(samples) >= 100 and (classes is not None or not clocks.find_direction(targets, 0.01)):
        rows = sample_blocks(len(samples))
        is_serial = _is_serial(
            samples.inputs[np.ix_(rows, unsorted)], None if classes is None else classes[rows]
        )
        if is_serial and measure_label_correlation(targets, classes is not None) > 0.2:
            reading.parts[TRAIN] = replace(samples, times=np.arange(len(samples)))
            reading.time_source = "row order, since consecutive rows are alike"


def _find_group(
    reading: Reading, spec: TableSpec, features: list[int], targets: np.ndarray, are_classes: bool
) -> GroupColumn | None:
    table, inputs = reading.tables[TRAIN], reading.parts[TRAIN].inputs
    candidates = []
    for name in reading.unused_columns:
        texts = encode_strings(table.columns[name])
        keys = np.where(texts.codes < 0, np.nan, texts.codes)
        candidates.append(
            GroupColumn(name, keys, True, _is_identifier(name, texts.distinct[:20].to_pylist()), None)
        )
    for position, index in enumerate(features):
        column, keys = spec.columns[index], inputs[:, index]
        is_whole = not (column.categories or column.date_part or np.nan_to_num(keys[:200] % 1).any())
        if is_whole or len(column.categories) > 5:
            is_identifier = _is_identifier(column.name, column.categories[:20])
            candidates.append(GroupColumn(column.name, keys, not is_whole, is_identifier, position))
    candidates.sort(key=lambda each: (not each.is_identifier, not each.is_text))
    complete = [
        each for each in candidates[:_MAX_CANDIDATES] if np.isnan(each.keys).mean() <= _MAX_MISSING_FRACTION
    ]
    return find_group_column(complete, [inputs[:, index] for index in features], targets, are_classes)


def _is_identifier(name: str, values: list[str] | tuple[str, ...]) -> bool:
    return has_id_name(name) or (bool(values) and all(map(_CODE.match, values)))


def _read_keys(table: Table, name: str, part: str) -> np.ndarray:
    """Return a row with an empty cell is a group of its own."""
    texts = encode_strings(table.columns[name])
    keys = texts.expand_to_rows(np.array([make_value_key(text) for text in texts.distinct.to_pylist()]), "")
    if (is_empty := texts.codes < 0).any():
        return np.where(is_empty, np.char.add(f"\1{part}", np.arange(len(keys)).astype(str)), keys)
    return keys
