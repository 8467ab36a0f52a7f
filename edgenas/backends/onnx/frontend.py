"""The preprocessing of each kind of input, in plain ONNX operators. A series becomes an image of height 1."""

from functools import partial

import numpy as np
from onnx import TensorProto

from edgenas.architecture import frontend
from edgenas.backends.onnx import workarounds
from edgenas.backends.onnx.builder import Builder
from edgenas.backends.onnx.format_1_audio import write_clip_normalized_log_mel
from edgenas.backends.onnx.spectrum import write_spectrum
from edgenas.specs import AudioSpec, ImageSpec, InputSpec, SensorSpec, TableSpec


def write_frontend(op: Builder, input_spec: InputSpec, x: str) -> str:
    match input_spec:
        case ImageSpec():
            return _write_standardization(op, _write_float_planes(op, x, input_spec), input_spec)
        case TableSpec():
            return _write_table_encoding(op, x, input_spec)
        case AudioSpec(is_waveform=False):
            if input_spec.level is None:
                return write_clip_normalized_log_mel(op, x, input_spec)
            return write_spectrum(op, x, input_spec, 1 / input_spec.level)
    sensor = frontend.to_sensor_spec(input_spec)
    x = _write_standardization(op, op.reshape(x, sensor.channels, 1, sensor.length), sensor)
    return write_spectrum(op, x, sensor) if sensor.spectrum else x


def _write_float_planes(op: Builder, x: str, image: ImageSpec) -> str:
    """Convert NHWC to float NCHW. Casting last moves a quarter of the bytes, where that is allowed."""
    cast = partial(op, "Cast", to=TensorProto.FLOAT)

    def transpose(x: str) -> str:
        if image.channels == 1:
            return op.reshape(x, 1, image.height, image.width)
        return op("Transpose", x, perm=[0, 3, 1, 2])

    if image.dtype == "float32":
        return transpose(x)
    return transpose(cast(x)) if op.dialect.is_nvidia else cast(transpose(x))


def _write_standardization(op: Builder, x: str, input_spec: ImageSpec | SensorSpec) -> str:
    mean, std = (np.reshape(values, (-1, 1, 1)) for values in (input_spec.mean, input_spec.std))
    x = op("Mul", op("Sub", x, op.add_constant(mean)), op.add_constant(1 / std))
    return (
        op("Clip", x, op.add_constant(-input_spec.limit), op.add_constant(input_spec.limit))
        if input_spec.limit
        else x
    )


def _write_table_encoding(op: Builder, x: str, table: TableSpec) -> str:
    layout = frontend.get_table_layout(table)
    if table.dtype == "float64":
        offsets = op.add_constant([column.offset for column in table.columns], np.float64)
        x = op("Cast", op("Sub", x, offsets), to=TensorProto.FLOAT)

    def gather_columns(indices: list[int]) -> str:
        is_identity = indices == list(range(len(table.columns)))
        return x if is_identity else op("Gather", x, op.add_constant(indices, np.int32), axis=1)

    parts = []
    if layout.numbers:
        center = [table.columns[index].center for index in layout.numbers]
        scale, limits = np.array(layout.scales), np.array(layout.limits)
        scaled = op(
            "Mul",
            op("Sub", gather_columns(layout.numbers), op.add_constant(center)),
            op.add_constant(1 / scale),
        )
        scaled = workarounds.write_nan_to_zero(op, scaled)
        scaled = op(
            "Clip", scaled, op.add_constant(-frontend.HARD_LIMIT), op.add_constant(frontend.HARD_LIMIT)
        )
        square = op(
            "Mul", op("Mul", scaled, scaled), op.add_constant((limits if np.ptp(limits) else limits[0]) ** -2)
        )
        parts.append(op("Div", scaled, op("Sqrt", op("Add", square, op.add_constant(1)))))
    if layout.flagged:
        parts.append(workarounds.write_nan_flags(op, gather_columns(layout.flagged)))
    if layout.category_columns:
        matches = op("Equal", gather_columns(layout.category_columns), op.add_constant(layout.category_codes))
        parts.append(op("Cast", matches, to=TensorProto.FLOAT))
    return op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
