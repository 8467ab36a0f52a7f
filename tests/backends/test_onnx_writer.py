"""The ONNX writer and DynamicNet read the same graph independently, and must agree."""

import json
from dataclasses import replace
from random import Random

import numpy as np
import onnx
import onnxruntime
import pytest
from torch.utils.flop_counter import FlopCounterMode

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_macs, count_params
from edgenas.architecture.network import make_untrained_network
from edgenas.architecture.space import BlockSpace
from edgenas.architecture.space_settings import space_settings
from edgenas.backends.onnx.dialect import Dialect
from edgenas.backends.onnx.predictor import OnnxPredictor
from edgenas.backends.onnx.writer import write_model
from edgenas.backends.parity import check_parity
from edgenas.backends.registry import create_backend
from edgenas.errors import CheckFailed
from edgenas.hardware.target import Target
from edgenas.tasks.regression import Regression
from tests.backends.networks import compute_outputs, make_calibrated_net, train_net
from tests.samples import CLASSES, DESCRIPTIONS, EVERY_BLOCK

CPU = Dialect()
TENSORRT = Dialect(provider="TensorrtExecutionProvider")


def measure_parity(net, inputs, ranges=None, dialect=CPU):
    backend = create_backend(Target(name="test", **dialect._asdict()))
    network, expected = net.to_network(ranges), compute_outputs(net, inputs)
    return backend.check_parity(network, backend.export(network), inputs, expected, False).max_abs


@pytest.mark.parametrize(
    ("space", "kind"),
    [*(("auto", kind) for kind in DESCRIPTIONS), ("paper", "grey"), ("paper", "table"), ("hivenas", "grey")],
)
def test_sampled_and_mutated_networks_build_train_and_export(space, kind):
    model_spec, rng = DESCRIPTIONS[kind], Random(1)
    space = BlockSpace(space_settings(space, model_spec.input.kind), model_spec)
    for _ in range(5):
        sampled = space.sample(rng)
        for architecture in (sampled, space.mutate(sampled, rng)):
            net, data = train_net(architecture, model_spec)
            assert measure_parity(net, data.rows.inputs) <= 1e-4, architecture
            assert count_params(net.graph) == sum(p.numel() for p in net.parameters())
            with FlopCounterMode(display=False) as counter:
                net.body(data.features(np.arange(1)))
            periodic_nodes = [node for node in net.graph.nodes if node.operator == "periodic"]
            assert counter.get_total_flops() == 2 * (
                count_macs(net.graph) - count_macs(net.graph, periodic_nodes)
            )


@pytest.mark.parametrize("kind", EVERY_BLOCK)
@pytest.mark.parametrize("dialect", [Dialect(17), Dialect(21), TENSORRT])
def test_every_block_passes_parity(kind, dialect):
    net, inputs, ranges = make_calibrated_net(EVERY_BLOCK[kind], DESCRIPTIONS[kind])
    assert measure_parity(net, inputs, ranges, dialect) <= 1e-4


@pytest.mark.parametrize("kind", EVERY_BLOCK)
@pytest.mark.parametrize("dialect", [TENSORRT, Dialect(provider="CUDAExecutionProvider")])
def test_a_model_for_nvidia_follows_the_rules_of_tensorrt(kind, dialect):
    model_spec = DESCRIPTIONS[kind]
    graph = write_model(
        make_untrained_network(Architecture.parse(EVERY_BLOCK[kind]).lower(model_spec), model_spec, True),
        dialect,
    ).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zero_points = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert zero_points and all(each.dtype == np.int8 and not each.any() for each in zero_points)
    if model_spec.input.kind == "image":
        assert [node.op_type for node in graph.node if "input" in node.input] == ["Cast"]


def test_int8_convolutions_run_as_integers(tmp_path):
    model_spec = DESCRIPTIONS["colour"]
    graph = Architecture.parse("conv(16,pool=max) res(16) sep(32,s=2) mb(32) gap").lower(model_spec)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(
        write_model(make_untrained_network(graph, model_spec, True)).SerializeToString(), options
    )
    operators = [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]
    assert operators.count("QLinearConv") == 8 and not {"Conv", "FusedConv"} & set(operators)


def test_a_network_of_100k_parameters_is_three_times_smaller_in_int8():
    model_spec = DESCRIPTIONS["colour"]
    graph = Architecture.parse("conv(16) conv(32) conv(64) conv(64) conv(64) gap").lower(model_spec)
    fp32, int8 = (
        write_model(make_untrained_network(graph, model_spec, is_int8)).ByteSize()
        for is_int8 in (False, True)
    )
    assert 90_000 < count_params(graph) < 110_000 and fp32 > 3 * int8


def test_the_file_describes_itself_and_is_as_large_as_the_untrained_one():
    model_spec = DESCRIPTIONS["colour"]
    net, _ = train_net(Architecture.parse("conv(8) gap"), model_spec)
    model = write_model(net.to_network()).SerializeToString()
    session = onnxruntime.InferenceSession(model)
    assert [(i.name, i.type, i.shape) for i in session.get_inputs()] == [
        ("input", "tensor(uint8)", ["batch", 15, 18, 3])
    ]
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == ["a", "b", "c"]
    assert OnnxPredictor(model).model_spec == model_spec
    assert len(model) == write_model(make_untrained_network(net.graph, model_spec)).ByteSize()


def test_frames_that_do_not_overlap_by_half_match_too():
    model_spec = replace(DESCRIPTIONS["audio"], input=replace(DESCRIPTIONS["audio"].input, hop=100))
    net, data = train_net(Architecture.parse("conv(8) gap"), model_spec)
    assert measure_parity(net, np.concatenate([data.rows.inputs, np.zeros((1, 2100), "f")])) <= 1e-4


@pytest.mark.parametrize(
    ("task", "expected", "actual", "passes"),
    [
        (CLASSES, [0.7, 0.2, 0.1], [0.70005, 0.19995, 0.1], True),
        (CLASSES, [0.7, 0.2, 0.1], [0.7003, 0.1997, 0.1], False),
        (CLASSES, [0.45001, 0.44999, 0.1], [0.44999, 0.45001, 0.1], True),
        (CLASSES, [0.7, 0.2, 0.1], [np.nan, 0.2, 0.1], False),
        (Regression("mse", scale=1e5), [2e5], [2e5 + 5], True),
        (Regression("mse", scale=1.0), [2.0], [2.001], False),
    ],
)
def test_parity_allows_only_tiny_differences(task, expected, actual, passes):
    arguments = (
        (lambda rows: np.float32([actual] * len(rows))),
        np.zeros((2, 1)),
        np.float32([expected] * 2),
        task,
    )
    if passes:
        assert 0 < check_parity(*arguments) <= 1e-4
    else:
        with pytest.raises(CheckFailed):
            check_parity(*arguments)
