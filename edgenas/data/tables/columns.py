"""Deciding what each column of a table is."""

import re

import numpy as np

from edgenas.data.options import DataOptions
from edgenas.data.tables.cells import (
    MISSING_TOKENS,
    ParsedNumbers,
    encode_strings,
    is_numeric,
    parse_finite_numbers,
    parse_numbers,
)
from edgenas.data.tables.dates import DATE_PARTS, extract_date_part, is_date_column, parse_dates
from edgenas.data.tables.encoding import MAX_CATEGORIES, encode_categories, read_numbers
from edgenas.data.tables.table import Table
from edgenas.data.text import list_canonical_values, make_value_key
from edgenas.specs import Column
from edgenas.tasks import TASKS

IGNORE_ADVICE = ": correct it, or leave the column out with --ignore"
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^unnamed: 0$|^index$|^__index)|[a-z](Id|ID)$")
_LABEL_NAMES = ("label", "target", "class", "labels", "y")
_SAMPLED_ROWS = 5000
_MAX_CODES = 20
_SHORT_CODE = re.compile(r"[A-Z][A-Z0-9]{0,4}|[A-Z][a-z]")


def has_id_name(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def find_label_column(table: Table, reserved: list[str]) -> str | None:
    """Return the column whose name says that it is the label."""
    # Beside x or z, y is an axis.
    names = _LABEL_NAMES[:-1] if table.find("x") or table.find("z") else _LABEL_NAMES
    return next((found for name in names if (found := table.find(name)) and found not in reserved), None)


def read_labels(table: Table, name: str, options: DataOptions) -> np.ndarray:
    """Return numbers or text."""
    numbers = parse_numbers(table, name)
    may_be_codes = not (options.task and TASKS[options.task].is_continuous) and not options.is_format_1
    if is_numeric(numbers, table, name) and not np.isnan(numbers.values).all():
        labels = parse_finite_numbers(table, name, numbers, ", unlike the other labels")
        _check_not_empty(table, name, np.isnan(labels), "label")
        if not (may_be_codes and _are_codes(table, name, labels)):
            return labels
    texts = encode_strings(table.columns[name])
    if may_be_codes and all(map(_SHORT_CODE.fullmatch, texts.distinct[:100].to_pylist())):
        texts = encode_strings(table.columns[name], MISSING_TOKENS - {"na"})  # Among other codes, NA is one.
    _check_not_empty(table, name, texts.codes < 0, "label")
    return texts.expand_to_rows(np.array(texts.distinct.to_pylist()), "")


def read_label_columns(table: Table, names: tuple[str, ...]) -> np.ndarray:
    """Return N x len(`names`) numbers."""
    columns = []
    for name in map(table.require, names):
        columns.append(read_numbers(table, name, ": with several --label, each holds numbers, or yes and no"))
        _check_not_empty(table, name, np.isnan(columns[-1]), "label")
    return np.stack(columns, axis=1)


def _are_codes(table: Table, name: str, values: np.ndarray) -> bool:
    """Whether reading the labels as numbers would rename or merge classes, such as 007, (1) or 1.10."""
    cells = encode_strings(table.columns[name][:_SAMPLED_ROWS]).distinct.to_pylist()
    if len(cells) > max(_MAX_CODES, len(values) // 50):
        return False
    is_merging = len({make_value_key(cell) for cell in cells}) > len(np.unique(values[:_SAMPLED_ROWS]))
    return (
        any(re.fullmatch(r"0\d+", cell) for cell in cells)
        or is_merging
        or all(re.fullmatch(r"\(\d+\)", cell) for cell in cells)
    )


def read_groups(table: Table, name: str) -> np.ndarray:
    texts = encode_strings(table.columns[name])
    _check_not_empty(table, name, texts.codes < 0, "group")
    return texts.expand_to_rows(np.array([make_value_key(text) for text in texts.distinct.to_pylist()]), "")


def _check_not_empty(table: Table, name: str, empty: np.ndarray, role: str) -> None:
    if empty.any():
        advice = f"Fill or remove such rows ({empty.sum():,}), or name another column with --{role}"
        raise table.make_cell_error(name, int(empty.argmax()), f"is no {role}. {advice}")


def read_column(table: Table, name: str, is_format_1: bool) -> list[tuple[Column, np.ndarray]] | str:
    """Return the model's columns for the table column `name`, with their values, or why it is excluded."""
    numbers = parse_numbers(table, name)
    if is_numeric(numbers, table, name):
        if _is_id(name, numbers):
            return "ids"
        values = parse_finite_numbers(table, name, numbers, IGNORE_ADVICE)
        return (
            "empty"
            if np.isnan(values).all()
            else [(Column(name), values)]
            if _is_varying(values)
            else "constant"
        )
    texts = encode_strings(table.columns[name])
    if is_date_column(texts):
        dates = parse_dates(table, name, texts)
        parts = [(part, extract_date_part(dates.timestamps, part)) for part in DATE_PARTS]
        return [
            (Column(name, date_part=part, day_first=dates.day_first), values)
            for part, values in parts
            if np.nanmin(values) < np.nanmax(values)
        ] or "constant"
    counts = texts.count_values()
    if len(counts) > 10 and 2 * len(counts) > counts.sum():
        return "ids or free text"
    if np.sort(counts)[-MAX_CATEGORIES:].sum() < 0.05 * counts.sum():
        return "too many categories"
    categories = tuple(list_canonical_values(texts.distinct.to_pylist(), counts, keeps_codes=not is_format_1))
    values = encode_categories(texts, categories)
    return [(Column(name, categories), values)] if _is_varying(values) else "constant"


def _is_varying(values: np.ndarray) -> bool:
    empty = np.isnan(values)
    return bool(not empty.all() and (empty.any() or values.min() < values.max()))


def _is_id(name: str, numbers: ParsedNumbers) -> bool:
    values = numbers.values[np.isfinite(numbers.values)]
    if len(values) < 10 or (values[:_SAMPLED_ROWS] % 1).any():
        return False
    named = has_id_name(name)
    # Without such a name, only a row counter is an id.
    if not named and np.ptp(values) != len(values) - 1:
        return False
    distinct = len(np.unique(values))
    return distinct == len(values) or (named and distinct > MAX_CATEGORIES)
