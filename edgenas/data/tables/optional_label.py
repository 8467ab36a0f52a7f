"""For --task anomaly, a table needs no label column: one that lacks it gets a column of normal labels."""

import re
from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa

from edgenas.data.normal_labels import UNLABELLED, names_anomaly
from edgenas.data.options import DataOptions
from edgenas.data.tables.cells import encode_strings
from edgenas.data.tables.columns import find_label_column
from edgenas.data.tables.table import Table

_DEFAULT_NAME = "label"
_MAX_CLASSES = 50
# Without a header, a last column of two values is the label if the rarer has at most this fraction.
_MAX_RARE_FRACTION = 0.1


def complete_training_table(table: Table, options: DataOptions) -> tuple[Table, DataOptions]:
    """Return `table` with a label column, and `options` with its name. --label may name a test column."""
    if not options.is_anomaly_task:
        return table, options
    reserved = [table.find(name) or "" for name in (options.group, options.weight, *options.ignore) if name]
    name = options.single_label or _guess_label(table, reserved)
    if name is None or (options.test is not None and not table.find(name)):
        name = name or (_DEFAULT_NAME if not table.find(_DEFAULT_NAME) else "anomaly label")
        table = _add_normal_labels(table, name)
    return table, options.model_copy(update={"label": name})


def complete_test_table(table: Table, header: tuple[str, ...], label: str, options: DataOptions) -> Table:
    """A label column that the training table lacked is renamed to `label`."""
    if not options.is_anomaly_task or table.find(label):
        return table
    known = [found for name in header if (found := table.find(name))]
    others = [name for name in table.columns if name not in known]
    if name := _guess_label(table, known) or (
        len(others) == 1 and _count_values(table, others[0])[1:] and others[0]
    ):
        return replace(
            table, columns={label if key == name else key: cells for key, cells in table.columns.items()}
        )
    return _add_normal_labels(table, label)


def _guess_label(table: Table, reserved: Collection[str]) -> str | None:
    free = [name for name in table.columns if name not in reserved]
    for name in filter(None, [find_label_column(table, list(reserved)), *filter(names_anomaly, free)]):
        if 0 < len(_count_values(table, name)) <= (2 if names_anomaly(name) else _MAX_CLASSES):
            return name
    counts = _count_values(table, free[-1]) if len(free) > 1 else []
    is_rare_flag = len(counts) == 2 and min(counts) <= _MAX_RARE_FRACTION * sum(counts)
    # A constant with a fractional part is a reading, whose change would be an anomaly.
    is_one_class = len(counts) == 1 and not re.search(
        r"[.,]\d*[1-9]", str(table.columns[free[-1]][0].as_py())
    )
    return free[-1] if is_one_class or (is_rare_flag and not table.has_header) else None


def _count_values(table: Table, name: str) -> list[int]:
    """Return no counts for a column with more values than labels have."""
    counts = encode_strings(table.columns[name]).count_values()
    return counts.tolist() if len(counts) <= _MAX_CLASSES else []


def _add_normal_labels(table: Table, name: str) -> Table:
    cells = pa.repeat(UNLABELLED, len(table))
    return replace(table, columns={**table.columns, name: cells})
