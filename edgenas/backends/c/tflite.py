"""Writes a program as a TensorFlow Lite file, and runs such a file in TensorFlow Lite Micro."""

from importlib.util import find_spec
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from edgenas.backends.c.program import Layer, Program, Tensor

TFLITE_FILE = "model.tflite"
_ARENA_BYTES = 64 * 2**20


def write_tflite(program: Program) -> bytes:
    writer = _Writer()
    indices = {program.input: writer.add_activation(program.input)}
    for layer in program.layers:
        indices[layer.output] = writer.add_layer(layer, [indices[tensor] for tensor in layer.inputs])
    return writer.serialize(indices[program.input], indices[program.output])


def has_tflite_micro() -> bool:
    """It is published for Linux on x86-64 alone."""
    return find_spec("tflite_micro") is not None


def run_tflite_micro(model: bytes, features: np.ndarray) -> np.ndarray:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(model, arena_size=_ARENA_BYTES)
    outputs = []
    for row in features:
        interpreter.set_input(row.reshape(interpreter.get_input_details(0)["shape"]), 0)
        interpreter.invoke()
        outputs.append(interpreter.get_output(0).flatten())
    return np.stack(outputs)


def _create_table(name: str, /, **fields: object) -> Any:
    table = getattr(schema, f"{name}T")()
    vars(table).update(fields)
    return table


class _Writer:
    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.buffers = [_create_table("Buffer")]
        self.operator_names: list[str] = []

    def add_layer(self, layer: Layer, inputs: list[int]) -> int:
        output, (kernel, stride, _) = layer.output, layer.window
        window = {"padding": schema.Padding.VALID, "strideH": stride[0], "strideW": stride[1]}
        match layer.kind:
            case "conv" | "depthwise":
                inputs, window["padding"] = self._add_padding(layer, inputs[0])
                if output.is_int16:
                    widened = Tensor(layer.inputs[0].shape, layer.inputs[0].scale, is_int16=True)
                    inputs = [self._add_operator("QUANTIZE", inputs, widened)]
                inputs += self._add_filter(layer)
                if layer.kind == "conv":
                    return self._add_operator("CONV_2D", inputs, output, "Conv2DOptions", **window)
                window["depthMultiplier"] = 1
                return self._add_operator(
                    "DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2DOptions", **window
                )
            case "max_pool" | "avg_pool":
                inputs, window["padding"] = self._add_padding(layer, inputs[0])
                name = "MAX_POOL_2D" if layer.kind == "max_pool" else "AVERAGE_POOL_2D"
                window |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
                return self._add_operator(name, inputs, output, "Pool2DOptions", **window)
            case "mean":
                inputs.append(self._add_constant(np.int32([1, 2])))
                return self._add_operator("MEAN", inputs, output, "ReducerOptions", keepDims=True)
            case "add":
                return self._add_operator("ADD", inputs, output, "AddOptions")
            case "hswish":
                return self._add_operator("HARD_SWISH", inputs, output)
            case "concat":
                return self._add_operator("CONCATENATION", inputs, output, "ConcatenationOptions", axis=3)
            case "reshape":
                inputs.append(self._add_constant(np.int32([1, *output.shape])))
                return self._add_operator("RESHAPE", inputs, output)

    def add_activation(self, tensor: Tensor) -> int:
        dtype, zero = ("int16", 0) if tensor.is_int16 else ("int8", tensor.zero - 128)
        return self._add_tensor((1, *tensor.shape), dtype, 0, tensor.scale, zero)

    def serialize(self, input_index: int, output_index: int) -> bytes:
        codes = [getattr(schema.BuiltinOperator, name) for name in self.operator_names]
        graph = _create_table(
            "SubGraph",
            tensors=self.tensors,
            operators=self.operators,
            inputs=[input_index],
            outputs=[output_index],
        )
        model = _create_table(
            "Model",
            version=3,
            description="edgenas",
            operatorCodes=[
                _create_table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code) for code in codes
            ],
            subgraphs=[graph],
            buffers=self.buffers,
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _add_padding(self, layer: Layer, index: int) -> tuple[list[int], int]:
        """Return the operator's input and padding mode. SAME pads unevenly, so a PAD may come first."""
        source, (kernel, stride, before) = layer.inputs[0], map(np.array, layer.window)
        sizes, output_sizes = np.array(source.shape[:2]), np.array(layer.output.shape[:2])
        total = np.maximum((output_sizes - 1) * stride + kernel - sizes, before)
        if not total.any():
            return [index], schema.Padding.VALID
        is_same = (output_sizes == -(-sizes // stride)).all() and (before == total // 2).all()
        # SAME leaves the padding out of an average.
        if is_same and layer.kind != "avg_pool":
            return [index], schema.Padding.SAME
        height, width = (sizes + total).tolist()
        padded = Tensor((height, width, source.channels), source.scale, source.zero)
        inputs = [
            index,
            self._add_constant(np.int32([(0, 0), *zip(before, total - before, strict=True), (0, 0)])),
        ]
        if layer.kind == "max_pool":
            inputs.append(self._add_constant(np.int8([-128]), source.scale, source.zero - 128))
        return [
            self._add_operator("PADV2" if len(inputs) == 3 else "PAD", inputs, padded)
        ], schema.Padding.VALID

    def _add_filter(self, layer: Layer) -> list[int]:
        assert layer.filter
        weight, scale, bias = layer.filter
        axis = 3 if layer.kind == "depthwise" else 0
        bias = bias.astype(np.int64 if layer.output.is_int16 else np.int32)
        return [
            self._add_constant(weight.swapaxes(0, axis), scale, axis=axis),
            self._add_constant(bias, scale * np.float32(layer.inputs[0].scale)),
        ]

    def _add_constant(self, values: Any, scale: ArrayLike | None = None, zero: int = 0, axis: int = 0) -> int:
        self.buffers.append(_AlignedBuffer(values.tobytes()))
        return self._add_tensor(values.shape, values.dtype.name, len(self.buffers) - 1, scale, zero, axis)

    def _add_tensor(
        self,
        shape: tuple[int, ...],
        dtype: str,
        buffer: int,
        scale: ArrayLike | None,
        zero: int,
        axis: int = 0,
    ) -> int:
        tensor = _create_table(
            "Tensor",
            name=f"t{len(self.tensors)}",
            shape=list(shape),
            type=getattr(schema.TensorType, dtype.upper()),
            buffer=buffer,
        )
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = _create_table(
                "QuantizationParameters",
                scale=scales,
                zeroPoint=[zero] * len(scales),
                quantizedDimension=axis,
            )
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def _add_operator(
        self, name: str, inputs: list[int], output: Tensor, options: str = "", **fields: object
    ) -> int:
        if name not in self.operator_names:
            self.operator_names.append(name)
        index = self.add_activation(output)
        operator = _create_table(
            "Operator", opcodeIndex=self.operator_names.index(name), inputs=inputs, outputs=[index]
        )
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = _create_table(options, **fields)
        self.operators.append(operator)
        return index


class _AlignedBuffer:
    """The schema aligns data to 16 bytes, which its generated Python code ignores."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, len(self.data))
        data = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)
