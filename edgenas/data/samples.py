"""What every reader gives: labelled rows that are not yet split or scaled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.options import Source
from edgenas.data.sample_sources import SampleSources
from edgenas.data.text import format_truncated_list
from edgenas.specs import InputSpec
from edgenas.tasks.base import LabelType

if TYPE_CHECKING:
    from edgenas.data.tables.table import Table

TRAIN, VALIDATION, TEST = "train", "validation", "test"


@dataclass(frozen=True)
class Samples:
    inputs: np.ndarray
    # Numbers or text, as the source has them. N x outputs numbers if there are several outputs.
    labels: np.ndarray
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    # Windows and clips: the recording that each was cut from. Those of one recording are in time order.
    recordings: np.ndarray | None = None
    # Files: each sample's path inside the directory.
    names: Sequence[str] = ()
    # Files with a label table: its other columns.
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    # Set if the rows are a series. Those of parts other than TRAIN are set only if the clock is absolute.
    times: np.ndarray | None = None
    # Given rows, returns those that it can give as the user gave them, and their sources.
    get_raw_rows: Callable[[np.ndarray], tuple[np.ndarray, list[Source]]] | None = None
    sources: SampleSources | None = None

    def __len__(self) -> int:
        return len(self.labels)


@dataclass
class Reading:
    # Without statistics: those wait for the split.
    input: InputSpec
    # TRAIN, and VALIDATION or TEST where the user has set them aside.
    parts: dict[str, Samples]
    notes: list[InferredOption] = field(default_factory=list)
    label_name: str = "label"
    # The name of each column of 2-D labels.
    output_names: tuple[str, ...] = ()
    # Names for the labels 0, 1, 2, ...
    class_names: tuple[str, ...] = ()
    input_sizes: tuple[int, ...] = ()
    # The type of the user's labels, where `labels` does not show it.
    label_type: LabelType | None = None
    # Tables: each part's cells, and the columns that were left out as identifiers or free text.
    tables: dict[str, "Table"] = field(default_factory=dict)
    unused_columns: list[str] = field(default_factory=list)
    # Where groups or times were detected.
    group_source: str = ""
    time_source: str = ""

    def name_rows(self, rows: np.ndarray) -> str:
        """Name training `rows` as the user finds them: by file, by a table's row number, or by index."""
        if names := self.parts[TRAIN].names:
            return format_truncated_list(list(dict.fromkeys(names[row] for row in rows)))
        if TRAIN in self.tables:
            return f"row {format_truncated_list(self.tables[TRAIN].row_numbers[rows].tolist())}"
        return (
            f"{'window' if self.input.kind == 'sensor' else 'sample'} {format_truncated_list(rows.tolist())}"
        )

    def get_part_rows(self) -> dict[str, np.ndarray]:
        """Return each part's indices into all parts, joined in order."""
        ends = np.cumsum([len(samples) for samples in self.parts.values()])
        return dict(zip(self.parts, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
