"""What a model takes and gives: the one specification that serves training, export and prediction."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from edgenas.tasks.base import Task

Shape = tuple[int, ...]


@dataclass(frozen=True)
class ImageSpec:
    """N x H x W x C. The graph subtracts `mean` and divides by `std`, both in the input's units."""

    kind: ClassVar[str] = "image"
    height: int
    width: int
    channels: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # Files are decoded to this height and width first, then resized to the model's.
    decoded: tuple[int, int]
    # The range of the training data, if it was not uint8. Format 1 scaled that range to uint8.
    value_range: tuple[float, float] | None = None
    dtype: Literal["uint8", "float32"] = "uint8"
    # Whether every page and sample of a file is a channel, rather than its colours as a viewer shows them.
    has_bands: bool = False
    # Set if the training data had outliers: the graph clips the standardized values to plus or minus this.
    limit: float | None = None

    @property
    def shape(self) -> Shape:
        return (self.height, self.width, self.channels)

    def resize_longer_side(self, longer_side: int) -> "ImageSpec":
        height, width = (max(1, round(side * longer_side / max(self.decoded))) for side in self.decoded)
        return replace(self, height=height, width=width)


@dataclass(frozen=True)
class Spectrum:
    """The logarithm of the power in `bands` bands, for a frame of `frame` samples every `hop` samples."""

    frame: int
    hop: int
    bands: int

    def count_frames(self, sample_count: int) -> int:
        return (sample_count - self.frame) // self.hop + 1


@dataclass(frozen=True)
class SensorSpec:
    """float32 N x C x T. The graph subtracts `mean` and divides by `std`, for each channel."""

    kind: ClassVar[str] = "sensor"
    dtype: ClassVar[str] = "float32"
    channels: int
    length: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # Set when the windows were cut from recordings.
    columns: tuple[str, ...] = ()
    hop: int | None = None
    # A new recording starts wherever the value in this column changes.
    group_column: str | None = None
    # Every column of the recordings, in order: the names for one that comes without a header.
    header: tuple[str, ...] = ()
    # The column of timestamps, and its step. A recording with another step is resampled.
    clock_column: str | None = None
    sample_period: float | None = None
    # Each file is one input, and a shorter file is padded with its last sample.
    is_whole_file: bool = False
    # Set if the training data had outliers: the graph clips the standardized values to plus or minus this.
    limit: float | None = None
    # The classes that are no event, and the smoothed probability from which another class is one.
    background: tuple[str, ...] = ()
    event_threshold: float | None = None
    # If set, the network takes this spectrum of each standardized channel, in bands of equal width.
    spectrum: Spectrum | None = None

    @property
    def shape(self) -> Shape:
        return (self.channels, self.length)


@dataclass(frozen=True)
class AudioSpec:
    """float32 N x samples. The graph computes `mels` log-mel bands from frames of `window` samples."""

    kind: ClassVar[str] = "audio"
    dtype: ClassVar[str] = "float32"
    samples: int
    sample_rate: int
    window: int
    hop: int
    mels: int
    # Set if the training files had several rates: the top of the mel bands, which all of them reached.
    max_hertz: float | None = None
    # As in SensorSpec.
    background: tuple[str, ...] = ()
    event_threshold: float | None = None
    # A typical training clip's RMS, which the graph divides by.
    # None in format 1, whose graph divides the bands by the loudest of the whole clip.
    level: float | None = None
    # If set, the network takes the samples themselves.
    is_waveform: bool = False

    @property
    def shape(self) -> Shape:
        return (self.samples,)

    @property
    def spectrum(self) -> Spectrum | None:
        return None if self.is_waveform else Spectrum(self.window, self.hop, self.mels)


@dataclass(frozen=True)
class Column:
    """One input of a table model: a number, or an index into `categories`. NaN is empty or unseen."""

    name: str
    categories: tuple[str, ...] = ()
    center: float = 0.0
    scale: float = 1.0
    has_missing: bool = False
    # For a column of dates, the number that is taken from each date.
    date_part: str | None = None
    # Whether 01/02/2024 is in February, where the training dates showed it.
    day_first: bool | None = None
    # Subtracted before rounding to float32: by the graph if its input is float64, in format 1 by the caller.
    offset: float = 0.0
    # A heavy tail gets a second feature with this scale, which stays linear to this many scales.
    tail_scale: float | None = None
    tail_limit: float = 0.0
    # False for an input that the graph ignores.
    is_used: bool = True


@dataclass(frozen=True)
class TableSpec:
    """N x columns. The graph scales numbers, flags empty cells and one-hot encodes categories."""

    kind: ClassVar[str] = "table"
    columns: tuple[Column, ...]
    # Every column of the training table, in order: the names for a table that comes without a header.
    header: tuple[str, ...] = ()
    # float64 only if float32 could not tell a column's values apart.
    dtype: Literal["float32", "float64"] = "float32"

    @property
    def shape(self) -> Shape:
        return (len(self.columns),)


SignalSpec = SensorSpec | AudioSpec
InputSpec = ImageSpec | SignalSpec | TableSpec


@dataclass(frozen=True)
class ModelSpec:
    input: InputSpec
    task: Task
