"""The input of a model that does not describe itself, as far as its tensor's shape and the data tell it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from edgenas.data.options import DataOptions
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, Column, ImageSpec, TableSpec

if TYPE_CHECKING:
    from edgenas.data.tables.table import Table

_CHANNEL_COUNTS = (1, 3)


@dataclass(frozen=True)
class ForeignInput:
    kind: ClassVar[str] = "foreign"
    # Without the batch. None: a free dimension.
    shape: tuple[int | None, ...]

    def format_shape(self) -> str:
        return " x ".join(["N", *(str(size or "any") for size in self.shape)])

    @property
    def is_channels_first(self) -> bool:
        return (
            len(self.shape) == 3 and self.shape[0] in _CHANNEL_COUNTS and self.shape[2] not in _CHANNEL_COUNTS
        )

    def describe_images(self, input_size: int | None) -> ImageSpec:
        shape = (*self.shape[1:], self.shape[0]) if self.is_channels_first else (*self.shape, 1)[:3]
        if len(self.shape) not in (2, 3) or shape[2] not in _CHANNEL_COUNTS:
            raise InputError(f"The model takes {self.format_shape()}, which is not a grey or RGB image")
        height, width = shape[0] or input_size, shape[1] or input_size
        if not (height and width):
            raise InputError(
                f"The model takes {self.format_shape()}: give the images' side with --input-size"
            )
        return ImageSpec(height, width, shape[2] or 1, (), (), (height, width))

    def describe_clips(self, paths: Sequence[str], options: DataOptions) -> AudioSpec:
        """Without --sample-rate, the rate is that of the files."""
        from edgenas.data.signals.audio import _read_header as read_header

        if sum(size != 1 for size in self.shape) != 1:
            raise InputError(f"The model takes {self.format_shape()}, which is not a waveform")
        headers = list(filter(None, map(read_header, paths[:: -(-len(paths) // 100)]))) or [(16_000, 1.0)]
        rate = options.sample_rate or min(rate for rate, _ in headers)
        length = next(size for size in self.shape if size != 1)
        return AudioSpec(length or round(rate * max(seconds for _, seconds in headers)), rate, 0, 0, 0)

    def get_window(self, options: DataOptions) -> int:
        window = options.window or (max(filter(None, self.shape)) if all(self.shape) else None)
        if len(self.shape) != 2 or not window:
            raise InputError(f"The model takes {self.format_shape()}, which gives no --window of a recording")
        return window

    def describe_columns(self, table: "Table", reserved: Sequence[str]) -> TableSpec:
        """The model takes the other columns in their order, without identifiers if there are too many."""
        from edgenas.data.tables.columns import has_id_name

        names = [name for name in table.columns if name not in reserved]
        if (count := self.shape[0] or len(names)) < len(names):
            names = [name for name in names if not has_id_name(name)]
        if count != len(names):
            raise InputError(
                f"The model takes {count} columns, but {table.title} has {len(names)} besides the label "
                f"({format_truncated_list(names, 12)}). Leave some out with --ignore"
            )
        return TableSpec(tuple(map(Column, names)), tuple(table.columns))
