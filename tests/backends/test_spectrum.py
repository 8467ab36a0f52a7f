"""The spectrum in torch and in ONNX against its definition, and what it is said to cost."""

from dataclasses import replace
from math import prod
from random import Random

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from edgenas.architecture import spectrum
from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import compute_peak_ram_bytes
from edgenas.architecture.frontend import count_frontend_macs, count_frontend_table_bytes
from edgenas.architecture.network import make_untrained_network
from edgenas.architecture.space import BlockSpace
from edgenas.architecture.space_settings import space_settings
from edgenas.architecture.starting_points import scale_families
from edgenas.backends.onnx.writer import write_model
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, ModelSpec, SensorSpec
from edgenas.training.frontend import make_frontend
from edgenas.training.network import DynamicNet
from tests.samples import CLASSES, DESCRIPTIONS, random_inputs

AUDIO = ModelSpec(AudioSpec(16_000, 16_000, 512, 256, 40, level=0.2), CLASSES)
SENSOR = ModelSpec(SensorSpec(2, 1100, (0.1, -0.1), (0.3, 0.2)), CLASSES)


def make_network(frontend, model_spec):
    architecture = Architecture.parse(f"{frontend} conv(8) gap")
    return make_untrained_network(architecture.lower(model_spec), architecture.resolve_model_spec(model_spec))


@pytest.mark.parametrize(
    ("frontend", "model_spec"),
    [
        *((f"spectrum({sizes})", AUDIO) for sizes in ("512,320,32", "128,256,12", "8192,1000,20")),
        *((f"spectrum({sizes})", SENSOR) for sizes in ("32,16,4", "64,10,32", "1024,2000,1")),
        ("waveform", AUDIO),
        ("", replace(AUDIO, input=replace(AUDIO.input, level=None))),
    ],
)
def test_onnx_agrees_with_torch(frontend, model_spec):
    network, inputs = make_network(frontend, model_spec), random_inputs(model_spec.input, 3)
    inputs[1], inputs[2] = 0, np.sin(0.3 * np.arange(inputs.shape[-1]))
    session = onnxruntime.InferenceSession(write_model(network).SerializeToString())
    with torch.no_grad():
        expected = DynamicNet.from_network(network)(torch.tensor(inputs)).numpy()
    np.testing.assert_allclose(session.run(None, {"input": inputs})[0], expected, atol=2e-5)


def test_a_frame_depends_on_its_own_samples_alone():
    inputs = torch.tensor(random_inputs(AUDIO.input, 1))
    louder = torch.cat([inputs[:, :8000], 100 * inputs[:, 8000:]], dim=1)
    first, second = map(make_frontend(AUDIO.input), (inputs, louder))
    assert torch.equal(first[..., :30], second[..., :30])
    np.testing.assert_allclose((second - first)[..., 32:], spectrum.LOG_SCALE * np.log(1e4), atol=0.01)


def test_the_counted_costs_are_those_of_the_graph():
    network = make_network("spectrum(512,320,32)", AUDIO)
    graph, spec = (
        onnx.shape_inference.infer_shapes(write_model(network, batch=1)).graph,
        network.model_spec.input,
    )
    shapes = {
        each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in graph.value_info
    }
    constants = {each.name: each for each in graph.initializer}
    nodes = [node for node in graph.node if node.name.startswith("pre_")]
    # No node has only constant inputs, so loading computes no table.
    assert not any(set(node.input) <= set(constants) for node in nodes)
    macs = 0
    for node in nodes:
        if node.op_type in ("MatMul", "Conv", "Mul"):
            weights = constants.get(node.input[node.op_type == "Conv"])
            macs += prod(shapes[node.output[0]]) * (1 if node.op_type == "Mul" else weights.dims[1])
    table_bytes = sum(
        len(constants[name].raw_data) for node in nodes for name in node.input if name in constants
    )
    assert count_frontend_macs(spec) == pytest.approx(macs, rel=0.005) and macs < 1.7e6
    assert count_frontend_table_bytes(spec) == pytest.approx(table_bytes, rel=0.08)
    assert compute_peak_ram_bytes(network.graph, spec, 4) > 64_000 + 4 * 512 * 49 + table_bytes


@pytest.mark.parametrize("model_spec", [AUDIO, SENSOR])
def test_the_search_varies_the_front_end(model_spec):
    space, rng = BlockSpace(space_settings("auto", model_spec.input.kind), model_spec, (), True), Random(0)
    start = scale_families(space, lambda _: True)[0]
    frontends = {space.mutate(start, rng).blocks[0] for _ in range(300)}
    assert len(frontends) > 3 and {block.name for block in space.frontends} == {"spectrum", "waveform"}


def test_a_tight_budget_takes_a_cheaper_spectrum():
    def count_spectrum_macs(architecture):
        return count_frontend_macs(architecture.resolve_input_spec(AUDIO.input))

    space = BlockSpace(space_settings("auto", "audio"), AUDIO, (), True)
    starts = scale_families(space, lambda architecture: count_spectrum_macs(architecture) < 5e5)
    assert starts and all(0 < count_spectrum_macs(each) < 5e5 for each in starts)


@pytest.mark.parametrize(
    ("text", "model_spec", "message"),
    [
        ("spectrum(100,50,8)", AUDIO, "power of two"),
        ("spectrum(2048,50,8)", SENSOR, "1100 samples"),
        ("spectrum(64,1,8)", SENSOR, "at least 4"),
        ("spectrum(64,32,40)", SENSOR, "at most 32"),
        ("conv(8) waveform", AUDIO, "must come first"),
        ("waveform", DESCRIPTIONS["table"], "audio and sensor"),
    ],
)
def test_a_bad_front_end_is_refused(text, model_spec, message):
    with pytest.raises(InputError, match=message):
        Architecture.parse(text).lower(model_spec)
