"""A table's cells under their column names, each column as text or as numbers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from edgenas.data.text import make_name_key, normalize_text
from edgenas.errors import InputError, make_unknown_name_error
from edgenas.tasks.base import LabelType


class Body(NamedTuple):
    """What a file holds below its header."""

    columns: list[pa.Array]
    row_numbers: np.ndarray
    damaged_rows: list[str]


@dataclass
class Table:
    title: str
    columns: dict[str, pa.Array]
    # The number under which the user finds each row.
    row_numbers: np.ndarray
    has_header: bool = True
    # The decimal mark that the file's form suggests, for when no cell shows it.
    likely_decimal_mark: str | None = "."
    # Titles, totals and other sheets.
    skipped: list[str] = field(default_factory=list)
    damaged_rows: list[str] = field(default_factory=list)
    # The columns' own types, for a source that has types.
    types: dict[str, LabelType] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find(self, name: str) -> str | None:
        if name in self.columns:
            return name
        matches = [column for column in self.columns if make_name_key(column) == make_name_key(name)]
        return matches[0] if len(matches) == 1 else None

    def require(self, name: str) -> str:
        """Return the column with `name`, which may also be its number counted from 1."""
        found = self.find(str(name))
        if found is None and str(name).isdecimal() and 1 <= int(name) <= len(self.columns):
            return list(self.columns)[int(name) - 1]
        if found is None:
            raise InputError(f"{self.title}: {make_unknown_name_error('column', str(name), self.columns)}")
        return found

    def apply_header(self, header: Sequence[str], labels: Sequence[str]) -> "Table":
        """Return this table, named by `header` with or without `labels` if it has no header."""
        if self.has_header:
            return self
        for names in (header, [name for name in header if name not in labels]):
            if len(names) == len(self.columns):
                return replace(self, columns=dict(zip(names, self.columns.values(), strict=True)))
        raise InputError(
            f"{self.title} has no header and {len(self.columns)} columns, but the training data had "
            f"{len(header)} with the label: add a header, or give the same columns"
        )

    def make_cell_error(self, name: str, row: int, problem: str) -> InputError:
        cell = self.columns[name][int(row)].as_py()
        shown = "an empty cell" if cell is None or not str(cell).strip() else repr(str(cell)[:40])
        return InputError(f"{self.title}, row {self.row_numbers[row]}, column {name!r}: {shown} {problem}")


def make_column_names(header: Sequence[object]) -> list[str]:
    """Return names that are neither empty nor repeated."""
    names = [normalize_text(str(cell)) or f"column {index}" for index, cell in enumerate(header, 1)]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} (column {index})" for index, name in enumerate(names, 1)]
