"""Shows single test samples: the source of each, and its image, sound or signal."""

import base64
import io
import wave
from typing import NamedTuple

import numpy as np

from edgenas.reporting.figures import PALETTE
from edgenas.reporting.formatting import format_number
from edgenas.reporting.view import Predictions
from edgenas.specs import AudioSpec, InputSpec, SensorSpec

THUMBNAIL_SIDE = 160
# Of all clips together. Further clips have a plot and no player.
MAX_AUDIO_BYTES, MIN_PLAYABLE_CLIPS = 3_000_000, 4
MAX_PLOTTED_CHANNELS = 8
# In the units of the SVG's viewBox.
PLOT_WIDTH, PLOT_HEIGHT = 300, 100


class Plot(NamedTuple):
    channel_name: str
    value_range: str
    color: str
    # Of an SVG polyline.
    points: str


class SamplePreviews:
    """Any test row has a source. Only those in `predictions.worst_rows` have an image or a signal."""

    def __init__(self, predictions: Predictions, input_spec: InputSpec | None) -> None:
        self.sources, self._input_spec = predictions.sources, input_spec
        self._images, self._signals = predictions.worst_images, predictions.worst_signals
        self._index_by_row = {row: index for index, row in enumerate(predictions.worst_rows.tolist())}
        self.kind = "image" if self._images is not None else "text"
        self.omitted_channel_count = 0
        if self._signals is not None:
            self.kind = "audio" if self._signals.ndim == 2 else "sensor"
            if self.kind == "sensor":
                self.omitted_channel_count = max(0, self._signals.shape[1] - MAX_PLOTTED_CHANNELS)

    def describe_source(self, row: int) -> str:
        return self.sources.describe_sample(row) if self.sources else f"Test sample {row}"

    def encode_image(self, row: int) -> str | None:
        """Return a PNG as a data URL, with its values stretched from black to white."""
        from PIL import Image

        if self._images is None or row not in self._index_by_row:
            return None
        pixels = self._images[self._index_by_row[row]]
        if value_range := int(np.ptp(pixels)):
            pixels = ((pixels - pixels.min()) * (255 / value_range)).round().astype(np.uint8)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        file = io.BytesIO()
        image.save(file, "PNG", compress_level=1)
        return _make_data_url("image/png", file)

    def encode_audio(self, row: int) -> str | None:
        """Return a WAV file as a data URL, scaled to a peak of 90%."""
        if self._signals is None or row not in self._index_by_row:
            return None
        index = self._index_by_row[row]
        clip = self._signals[index]
        max_clip_count = max(MIN_PLAYABLE_CLIPS, MAX_AUDIO_BYTES // (2 * clip.size))
        if not isinstance(self._input_spec, AudioSpec) or index >= max_clip_count:
            return None
        file = io.BytesIO()
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, self._input_spec.sample_rate, clip.size, "NONE", ""))
            writer.writeframes((clip / (np.abs(clip).max() or 1) * 0.9 * 32767).astype(np.int16).tobytes())
        return _make_data_url("audio/wav", file)

    def make_plots(self, row: int) -> list[Plot]:
        """Return a plot of each channel, scaled to its own range."""
        if self._signals is None or row not in self._index_by_row:
            return []
        channels = np.atleast_2d(self._signals[self._index_by_row[row]])[:MAX_PLOTTED_CHANNELS].astype(float)
        names = self._input_spec.columns if isinstance(self._input_spec, SensorSpec) else ()
        default_name = "amplitude" if self.kind == "audio" else "channel {}"
        return [
            Plot(
                names[index] if names else default_name.format(index),
                f"{format_number(values.min())} to {format_number(values.max())}",
                PALETTE[index % len(PALETTE)],
                _format_points(values),
            )
            for index, values in enumerate(channels)
        ]


def _format_points(values: np.ndarray) -> str:
    """A long signal keeps its minimum and maximum at each x, and so every spike."""
    if len(values) > 2 * PLOT_WIDTH:
        starts = np.arange(PLOT_WIDTH) * len(values) // PLOT_WIDTH
        values = np.stack([each.reduceat(values, starts) for each in (np.minimum, np.maximum)], 1).ravel()
    levels = (values - (values.min() + values.max()) / 2) / (np.ptp(values) or 1)
    x, y = np.linspace(0, PLOT_WIDTH, len(values)), PLOT_HEIGHT * (0.5 - 0.9 * levels)
    return " ".join(map("{:.1f},{:.0f}".format, x.tolist(), y.tolist()))


def _make_data_url(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"
