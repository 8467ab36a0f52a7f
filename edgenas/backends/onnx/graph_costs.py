"""The parameters and the multiply-accumulates of any ONNX file."""

import re
from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

import onnx
from onnx import AttributeProto, NodeProto, TensorProto

from edgenas.backends.onnx.predictor import open_session
from edgenas.errors import InputError
from edgenas.hardware import probe

# For each operator that multiplies and accumulates, the index of its input of weights.
_WEIGHT_INDICES = (
    dict.fromkeys(("Conv", "ConvInteger", "FusedConv", "ConvTranspose", "LSTM", "GRU", "RNN"), 1)
    | dict.fromkeys(("Gemm", "FusedGemm", "MatMul", "MatMulInteger"), 1)
    | dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), 3)
)
_LINEAR_MODELS = ("LinearClassifier", "LinearRegressor")
# For operators that also take statistics, scales or sizes: the inputs that can be parameters.
_PARAMETER_INDICES = {
    "BatchNormalization": (1, 2),
    "DequantizeLinear": (0,),
    "QuantizeLinear": (0,),
    "QLinearConv": (3, 8),
    "QLinearMatMul": (3,),
    "QGemm": (3, 6),
    "ConvInteger": (1,),
    "MatMulInteger": (1,),
    "Resize": (),
}
# The nodes of edgenas that prepare the input and decode the output.
_FIXED_NODE = re.compile("(pre|post)_")


class GraphCosts(NamedTuple):
    params: int
    # None if this machine cannot run the model.
    macs: int | None


def count_graph_costs(content: bytes, dims: Mapping[str, int]) -> GraphCosts:
    """Count one inference. Nodes inside a loop or a branch are left out."""
    model = onnx.load_model_from_string(content)
    nodes, constants = model.graph.node, {tensor.name: tensor for tensor in model.graph.initializer}
    constants |= {
        node.output[0]: each.t for node in nodes if node.op_type == "Constant" for each in node.attribute
    }
    is_own = any(entry.key == "kind" for entry in model.metadata_props)
    names = {
        name
        for node in nodes
        if not (is_own and _FIXED_NODE.match(node.name))
        for name in _list_parameter_inputs(node)
    }
    tensors = [constants[name] for name in names & constants.keys()]
    params = sum(
        prod(each.dims)
        for each in tensors
        if each.dims and each.data_type not in (TensorProto.INT64, TensorProto.BOOL)
    )
    linear = [each for node in nodes if node.op_type in _LINEAR_MODELS for each in node.attribute]
    params += sum(len(each.floats) for each in linear if each.type == AttributeProto.FLOATS)
    counted = [node for node in nodes if node.op_type in _WEIGHT_INDICES]
    try:
        shapes = _measure_shapes(model, counted, constants, dims)
    except (InputError, probe.ProbeError):
        return GraphCosts(params, None)
    macs = sum(_count_node_macs(node, shapes) for node in counted)
    return GraphCosts(params, macs + sum(len(each.floats) for each in linear if each.name == "coefficients"))


def _list_parameter_inputs(node: NodeProto) -> Iterator[str]:
    indices = _PARAMETER_INDICES.get(node.op_type, range(len(node.input)))
    return (name for index, name in enumerate(node.input) if index in indices)


def _measure_shapes(
    model: onnx.ModelProto,
    nodes: list[NodeProto],
    constants: Mapping[str, TensorProto],
    dims: Mapping[str, int],
) -> dict[str, tuple[int, ...]]:
    """Run the model, since shape inference stops at a computed shape and at ONNX Runtime's own operators."""
    shapes = {name: tuple(tensor.dims) for name, tensor in constants.items()}
    names = {name for node in nodes for name in (*node.input[:4], node.output[0]) if name} - shapes.keys()
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in names - {each.name for each in model.graph.output}
    )
    session = open_session(model.SerializeToString())
    values = probe.run_session(session, probe.generate_inputs(session, dict(dims)))
    outputs = zip(session.get_outputs(), values, strict=True)
    return shapes | {output.name: value.shape for output, value in outputs if output.name in names}


def _count_node_macs(node: NodeProto, shapes: Mapping[str, tuple[int, ...]]) -> int:
    inputs, weights = shapes[node.input[0]], shapes[node.input[_WEIGHT_INDICES[node.op_type]]]
    if node.op_type in ("LSTM", "GRU", "RNN"):
        return prod(inputs[:2]) * (prod(weights) + prod(shapes[node.input[2]]))
    if node.op_type == "ConvTranspose":
        return prod(inputs) * prod(weights[1:])
    if "Conv" in node.op_type:
        return prod(shapes[node.output[0]]) * prod(weights[1:])
    is_transposed = any(each.name == "transA" and each.i for each in node.attribute)
    return prod(shapes[node.output[0]]) * inputs[0 if is_transposed else -1]
