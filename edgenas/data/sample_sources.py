"""Where each sample is in the user's data: its file, its row or index, and its time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import PurePath
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from edgenas.data.tables.table import Table

_ARRAY_PREFIX = "source_"


@dataclass(frozen=True)
class SampleSources:
    """Every array but `files` has one entry for each sample. None: it does not apply to this data."""

    # Paths inside the data directory, or the name of a table or an array.
    files: np.ndarray
    file_indices: np.ndarray
    # The row as an editor or a spreadsheet numbers it. For a window, its first row.
    row_numbers: np.ndarray | None = None
    array_indices: np.ndarray | None = None
    # The start of a window or clip in its recording, as text. Empty for a whole file.
    times: np.ndarray | None = None

    @classmethod
    def from_array(cls, title: str, sample_count: int) -> Self:
        return cls(np.array([title]), np.zeros(sample_count, np.int32), array_indices=np.arange(sample_count))

    @classmethod
    def from_table(cls, table: "Table") -> Self:
        return cls(np.array([PurePath(table.title).name]), np.zeros(len(table), np.int32), table.row_numbers)

    @classmethod
    def from_files(
        cls, names: Sequence[str], file_indices: np.ndarray, items: Sequence[str | tuple[str, float]]
    ) -> Self:
        """`items` holds a path for a whole file, and a path with its start in seconds for a clip."""
        times = np.array(["" if isinstance(item, str) else f"{item[1]:.2f} s" for item in items])
        return cls(np.array(names, object), file_indices, times=times if any(times) else None)

    @classmethod
    def from_windows(
        cls, names: Sequence[str], recordings: Sequence[tuple["Table", np.ndarray]], clock_column: str | None
    ) -> Self:
        """`recordings` holds each table with its windows' first row indices. `names` may be empty."""
        files = names or [PurePath(table.title).name for table, _ in recordings]
        times = [time for table, starts in recordings for time in _read_times(table, starts, clock_column)]
        return cls(
            np.array(files, object),
            np.repeat(np.arange(len(files)), [len(starts) for _, starts in recordings]),
            np.concatenate([table.row_numbers[starts] for table, starts in recordings]),
            times=np.array(times, object) if any(times) else None,
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self | None:
        """Invert `to_arrays`. Return None if `arrays` holds no sources, as in format 1."""
        names = [field.name for field in fields(cls) if _ARRAY_PREFIX + field.name in arrays]
        return cls(**{name: arrays[_ARRAY_PREFIX + name] for name in names}) if names else None

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return arrays that numpy stores without pickle."""
        return {
            _ARRAY_PREFIX + name: values.astype(str) if values.dtype == object else values
            for name, values in vars(self).items()
            if values is not None
        }

    def select(self, rows: np.ndarray) -> "SampleSources":
        used, file_indices = np.unique(self.file_indices[rows], return_inverse=True)
        columns = (self.row_numbers, self.array_indices, self.times)
        return SampleSources(
            self.files[used],
            file_indices.astype(np.int32),
            *(None if values is None else values[rows] for values in columns),
        )

    def describe_sample(self, row: int) -> str:
        """Return, for example, "cat/7.png", "sales.csv, row 120" or "walk/a.csv, row 66, time 1.28"."""
        parts = [str(self.files[self.file_indices[row]])]
        if self.row_numbers is not None:
            parts.append(f"row {self.row_numbers[row]}")
        if self.array_indices is not None:
            parts.append(f"index {self.array_indices[row]}")
        if self.times is not None and self.times[row]:
            parts.append(str(self.times[row]))
        return ", ".join(parts)


def _read_times(table: "Table", starts: np.ndarray, clock_column: str | None) -> list[str]:
    if not (name := clock_column and table.find(clock_column)):
        return [""] * len(starts)
    cells = table.columns[name].take(starts).to_pylist()
    return ["" if cell is None else f"{name} {str(cell).strip()}" for cell in cells]
