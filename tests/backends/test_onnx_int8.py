"""An int8 export against the simulation that quantization-aware training uses, layer by layer."""

from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from edgenas.architecture.fusion import fuse_graph
from edgenas.architecture.quantization import QuantizationConfig, compute_quantization_params
from edgenas.backends.onnx import int8
from edgenas.backends.onnx.dialect import Dialect
from edgenas.backends.onnx.writer import write_model
from tests.backends.networks import make_calibrated_net
from tests.samples import DESCRIPTIONS, EVERY_BLOCK

DIALECTS = [Dialect(17), Dialect(21), Dialect(provider="TensorrtExecutionProvider")]


@cache
def make_net(kind):
    return make_calibrated_net(EVERY_BLOCK[kind], DESCRIPTIONS[kind])


def run_layers(model, graph, inputs):
    """Return the model's output, and each fused step's dequantized output and zero point by node ID."""
    quantized = {node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    by_prefix = {
        node.name.rpartition("_")[0]: node for node in model.graph.node if node.input[0] in quantized
    }
    nodes = {
        output: by_prefix[f"b{node.block}_{node.id}_{node.operator}" if node.id else "pre"]
        for node, output, *_ in fuse_graph(graph)[:-1]
        if node.operator != "dropout"
    }
    model.graph.output.extend(onnx.ValueInfoProto(name=node.name) for node in nodes.values())
    output, *values = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"input": inputs})
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    zero_points = [constants[node.input[2]] for node in nodes.values()]
    zero_levels = [int(zero) - np.iinfo(zero.dtype).min for zero in zero_points]
    return output, dict(zip(nodes, zip(values, zero_levels, strict=True), strict=True))


def assert_layers_match(kind, dialect, config):
    """Each simulated layer reads the export's tensors, so that rounding differences do not accumulate."""
    net, inputs, ranges = make_net(kind)
    output, layers = run_layers(write_model(net.to_network(ranges), dialect), net.graph, inputs)
    params = compute_quantization_params(net.graph, ranges, config)
    net.grids, net.max_weight_level = params, config.max_weight_level

    def compare_layer(node, simulated):
        if node.id in layers:
            (values, zero), scale = layers[node.id], params[node.id].scale
            assert zero == params[node.id].zero, "wrong zero point"
            np.testing.assert_allclose(
                values / scale, np.round(values / scale), 0, 1e-3, err_msg="wrong scale"
            )
            actual = torch.tensor(values).reshape(simulated.shape)
            errors = ((actual - simulated) / scale).abs().round()
            # The int32 bias is rounded only in the export, which moves up to 1% of values by one level.
            assert errors.max() <= 1 and errors.sum() <= 1 + 0.02 * errors.numel(), "wrong values"
            simulated.copy_(actual)

    with torch.no_grad():
        simulated = net.apply_output_steps(net.eval().body(net.frontend(torch.tensor(inputs)), compare_layer))
    np.testing.assert_allclose(output, simulated, 0, 1e-3 * net.model_spec.task.scale)


@pytest.mark.parametrize("kind", EVERY_BLOCK)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_block_matches_its_simulation(kind, dialect):
    assert_layers_match(kind, dialect, dialect.quantization)


@pytest.mark.parametrize("kind", EVERY_BLOCK)
@pytest.mark.parametrize(("factor", "offset"), [(1.002, 0), (1, 1)], ids=["scale", "zero_point"])
def test_a_slightly_wrong_activation_parameter_is_detected(kind, factor, offset, monkeypatch):
    def write_wrong_qdq(op, x, params, write_qdq=int8.write_qdq):
        return write_qdq(op, x, params._replace(scale=params.scale * factor, zero=abs(params.zero - offset)))

    monkeypatch.setattr(int8, "write_qdq", write_wrong_qdq)
    with pytest.raises(AssertionError, match="wrong zero point" if offset else "wrong scale"):
        assert_layers_match(kind, Dialect(), Dialect().quantization)


@pytest.mark.parametrize("kind", EVERY_BLOCK)
@pytest.mark.parametrize("max_weight_level", [64, 127])
def test_a_wrong_weight_range_is_detected(kind, max_weight_level):
    with pytest.raises(AssertionError, match="wrong values"):
        assert_layers_match(kind, Dialect(), QuantizationConfig(max_weight_level))
