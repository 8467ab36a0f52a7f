"""Writes a graph and its weights as one ONNX file. The graph that is timed is the graph that is exported."""

import numpy as np
from onnx import ModelProto, TensorProto, helper

from edgenas import __version__
from edgenas.architecture.fusion import FusedStep, fuse_graph
from edgenas.architecture.network import Network
from edgenas.architecture.primitives import Node
from edgenas.architecture.quantization import compute_quantization_params
from edgenas.backends.onnx import int8, workarounds
from edgenas.backends.onnx.builder import Builder
from edgenas.backends.onnx.dialect import Dialect
from edgenas.backends.onnx.frontend import write_frontend
from edgenas.model_metadata import encode_metadata

_DEFAULT_DIALECT = Dialect()
_ONE_OPERATOR = {"relu": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid"}


def write_model(
    network: Network, dialect: Dialect = _DEFAULT_DIALECT, batch: int | None = None
) -> ModelProto:
    op, input_spec, task = Builder(dialect), network.model_spec.input, network.model_spec.task
    x = _BodyWriter(op, network).write(write_frontend(op, input_spec, "input"))
    op.prefix = "post"
    outputs: list[str] = []
    for step in task.list_output_steps():
        if step.function == "affine":
            x = op("Mul", x, op.add_constant(step.scale))
            x = op("Cast", x, to=TensorProto.DOUBLE) if task.output_dtype == "float64" else x
            op("Add", x, op.add_constant(step.offset, np.dtype(task.output_dtype).type))
        else:
            op("Softmax", x, axis=1) if step.function == "softmax" else op(
                "Sigmoid", op("Add", x, op.add_constant(step.offset))
            )
        x = op.nodes[-1].output[0] = step.name
        outputs.insert(0, x)
    input_type, output_type = (
        helper.np_dtype_to_tensor_dtype(np.dtype(each)) for each in (input_spec.dtype, task.output_dtype)
    )
    input_batch = batch or workarounds.get_batch_dimension_name(op, input_spec.kind)
    opsets = [helper.make_opsetid("", dialect.opset)]
    model = helper.make_model(
        helper.make_graph(
            op.nodes,
            "edgenas",
            [helper.make_tensor_value_info("input", input_type, [input_batch, *input_spec.shape])],
            [
                helper.make_tensor_value_info(name, output_type, [batch or "batch", task.outputs])
                for name in outputs
            ],
            op.constants,
        ),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="edgenas",
        producer_version=__version__,
    )
    helper.set_model_props(model, encode_metadata(network.model_spec))
    return model


class _BodyWriter:
    def __init__(self, op: Builder, network: Network) -> None:
        self.op, self.graph, self.network, ranges = op, network.graph, network, network.ranges
        self.activation_params = (
            compute_quantization_params(self.graph, ranges, op.dialect.quantization) if ranges else {}
        )

    def write(self, features: str) -> str:
        tensors: dict[int, str] = {}
        for step in fuse_graph(self.graph):
            node = step.node
            if node.operator == "dropout":
                tensors[step.output] = tensors[node.inputs[0]]
                continue
            if node.inputs:
                self.op.prefix = f"b{node.block}_{node.id}_{node.operator}"
            x = (
                self._write_primitive(step, *[tensors[input_id] for input_id in node.inputs])
                if node.inputs
                else features
            )
            if step.clamp:
                x = self._write_activation(x, step.clamp.function)
            if step.pool:
                x = self._write_pool(self._write_qdq(x, step), step.pool)
            tensors[step.output] = self._write_qdq(x, step)
        return tensors[self.graph.nodes[-1].id]

    def _write_primitive(self, step: FusedStep, x: str, *others: str) -> str:
        op, node = self.op, step.node
        match node.operator:
            case "conv":
                return op(
                    "Conv", x, *self._write_weights(step), group=node.groups, **_get_window_attributes(node)
                )
            case "linear":
                return op("Gemm", x, *self._write_weights(step), transB=1)
            case "norm":
                shape = (-1, 1, 1) if node.dimensions else (-1,)
                scale, shift = (
                    op.add_constant(part.reshape(shape)) for part in self.network.compute_affine(node)
                )
                return op("Add", op("Mul", x, scale), shift)
            case "activation":
                return self._write_activation(x, node.function)
            case "max_pool" | "avg_pool":
                return self._write_pool(x, node)
            case "global_pool":
                return op(
                    "Flatten", op("GlobalMaxPool" if node.function == "max" else "GlobalAveragePool", x)
                )
            case "flatten":
                return op("Flatten", x)
            case "unsqueeze":
                return op.reshape(x, *node.shape)
            case "add":
                return op("Mean" if node.function == "mean" else "Add", x, *others)
            case "scale":
                return op(
                    "Mul", x, op.reshape(others[0], node.channels, 1, 1) if node.dimensions else others[0]
                )
            case "concat":
                return op("Concat", x, *others, axis=1)
            case "periodic":
                frequency, phase = (
                    op.add_constant(self.network.get_tensor(node, name)) for name in ("weight", "bias")
                )
                column = op.reshape(x, self.graph.source(node).channels, 1)
                return op("Flatten", op("Cos", op("Add", op("Mul", column, frequency), phase)))
        raise AssertionError(node.operator)

    def _write_activation(self, x: str, function: str) -> str:
        op = self.op
        if function == "relu6":
            return op("Clip", x, op.add_constant(0), op.add_constant(6))
        if function == "hswish":
            return workarounds.write_hard_swish(op, x)
        if function in ("silu", "gelu"):
            x = workarounds.separate_from_pool(op, x)
        if function == "silu":
            return op("Mul", x, op("Sigmoid", x))
        if function == "gelu":
            gate = op("Add", op("Erf", op("Div", x, op.add_constant(2**0.5))), op.add_constant(1))
            return op("Mul", op("Mul", x, gate), op.add_constant(0.5))
        return op(_ONE_OPERATOR[function], x)

    def _write_pool(self, x: str, node: Node) -> str:
        if node.operator == "max_pool":
            return self.op("MaxPool", x, **_get_window_attributes(node))
        return workarounds.write_average_pool(self.op, x, _get_window_attributes(node))

    def _write_qdq(self, x: str, step: FusedStep) -> str:
        return (
            int8.write_qdq(self.op, x, self.activation_params[step.output])
            if step.output in self.activation_params
            else x
        )

    def _write_weights(self, step: FusedStep) -> tuple[str, str]:
        weight, bias = self.network.fold_norm(step)
        if self.activation_params:
            return int8.write_weights(self.op, weight, bias, self.activation_params[step.node.inputs[0]])
        return self.op.add_constant(weight), self.op.add_constant(bias)


def _get_window_attributes(node: Node) -> dict[str, tuple[int, ...]]:
    return {
        "kernel_shape": node.planar(node.kernel, 1),
        "strides": node.planar(node.stride, 1),
        "pads": node.planar(node.padding, 0) * 2,
    }
