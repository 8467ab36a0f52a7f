"""The preprocessing inside a model: its constants, the shape that it gives and what it costs."""

from math import prod
from typing import NamedTuple

import numpy as np

from edgenas.architecture.spectrum import plan_spectrum
from edgenas.specs import AudioSpec, ImageSpec, InputSpec, SensorSpec, Shape, SignalSpec, Spectrum, TableSpec

# Scaled table numbers pass through x / sqrt(1 + (x / SOFT_LIMIT)²), so that no outlier dominates.
SOFT_LIMIT = 4.0
# They are clipped first, so that the square cannot overflow.
HARD_LIMIT = 1e6
# In format 1, mel power is taken relative to the clip's loudest cell:
# log(power / (loudest + SILENCE) + MEL_FLOOR) * MEL_SCALE + MEL_SHIFT.
SILENCE, MEL_FLOOR, MEL_SCALE, MEL_SHIFT = 1e-8, 1e-5, 0.3, 2.5


class TableLayout(NamedTuple):
    """A table's features are its numbers, then its empty-cell flags, then its one-hot categories."""

    numbers: list[int]
    # For each of the numbers: a heavy-tailed column comes twice, with another scale and limit.
    scales: list[float]
    limits: list[float]
    flagged: list[int]
    category_columns: list[int]
    category_codes: list[int]


def get_table_layout(table: TableSpec) -> TableLayout:
    columns = [(index, column) for index, column in enumerate(table.columns) if column.is_used]
    numbers = [(index, column.scale, SOFT_LIMIT) for index, column in columns if not column.categories]
    numbers += [
        (index, column.tail_scale, column.tail_limit) for index, column in columns if column.tail_scale
    ]
    return TableLayout(
        numbers=[index for index, _, _ in numbers],
        scales=[scale for _, scale, _ in numbers],
        limits=[limit for _, _, limit in numbers],
        flagged=[index for index, column in columns if column.has_missing and not column.categories],
        category_columns=[index for index, column in columns for _ in column.categories],
        category_codes=[code for _, column in columns for code in range(len(column.categories))],
    )


def get_spectrum(input_spec: InputSpec) -> Spectrum | None:
    return input_spec.spectrum if isinstance(input_spec, SignalSpec) else None


def is_clip_normalized(input_spec: InputSpec) -> bool:
    return isinstance(input_spec, AudioSpec) and input_spec.level is None


def to_sensor_spec(signal: SignalSpec) -> SensorSpec:
    """Audio is standardized as one channel of a sensor is."""
    if isinstance(signal, SensorSpec):
        return signal
    return SensorSpec(1, signal.samples, (0.0,), (signal.level or 1.0,), spectrum=signal.spectrum)


def get_feature_shape(input_spec: InputSpec) -> Shape:
    match input_spec:
        case ImageSpec():
            return (input_spec.channels, input_spec.height, input_spec.width)
        case TableSpec():
            return (
                sum(
                    [
                        len(column.categories) or 1 + column.has_missing + bool(column.tail_scale)
                        for column in input_spec.columns
                        if column.is_used
                    ]
                ),
            )
    (channels, length), spectrum = to_sensor_spec(input_spec).shape, input_spec.spectrum
    return (channels * spectrum.bands, spectrum.count_frames(length)) if spectrum else (channels, length)


def count_frames(input_spec: InputSpec) -> int:
    """Return the number of frames that are transformed, over all channels."""
    spectrum = get_spectrum(input_spec)
    return prod(get_feature_shape(input_spec)) // spectrum.bands if spectrum else 0


def count_frontend_macs(input_spec: InputSpec) -> int:
    """Return the multiplications of model.onnx's spectrum."""
    if not isinstance(input_spec, SignalSpec) or not (spectrum := input_spec.spectrum):
        return 0
    if is_clip_normalized(input_spec):
        return count_frames(input_spec) * spectrum.frame // 2 * (2 * spectrum.frame + spectrum.bands)
    return count_frames(input_spec) * plan_spectrum(input_spec).count_frame_macs()


def count_frontend_table_bytes(input_spec: InputSpec) -> int:
    """Return the size of the spectrum's constants once model.onnx is loaded."""
    if not isinstance(input_spec, SignalSpec) or not (spectrum := input_spec.spectrum):
        return 0
    if is_clip_normalized(input_spec):
        return 4 * spectrum.frame // 2 * (2 * spectrum.frame + spectrum.bands)
    return plan_spectrum(input_spec).count_table_bytes()


def count_frontend_bytes(input_spec: InputSpec) -> int:
    """The most that is live at once before the network starts: the input and what is made of it."""
    raw = prod(input_spec.shape) * np.dtype(input_spec.dtype).itemsize
    if not isinstance(input_spec, SignalSpec) or not (spectrum := input_spec.spectrum):
        return raw + 4 * prod(get_feature_shape(input_spec))
    if is_clip_normalized(input_spec):
        return raw + 4 * count_frames(input_spec) * spectrum.frame
    return raw + 4 * count_frames(input_spec) * plan_spectrum(input_spec).count_live_values()
