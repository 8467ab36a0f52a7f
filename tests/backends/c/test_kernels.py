"""Every kernel and front end: the host build against torch, TensorFlow Lite Micro and the emulator."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import expit, softmax

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.frontend import get_spectrum
from edgenas.architecture.network import make_untrained_network
from edgenas.backends.c.emulator import Emulator
from edgenas.backends.c.lowering import MAX_WEIGHT_SUM, lower_network
from edgenas.backends.c.predictor import CPredictor
from edgenas.backends.c.tflite import has_tflite_micro, run_tflite_micro, write_tflite
from edgenas.backends.c.toolchain import build_firmware
from edgenas.backends.c.writer import write_sources
from edgenas.specs import ImageSpec, ModelSpec
from tests.backends.c.cases import CASES, get_case
from tests.samples import CLASSES

for_each_case = pytest.mark.parametrize("name", CASES)


@for_each_case
def test_the_front_end_gives_the_features_of_training(name):
    case = get_case(name)
    expected = np.moveaxis(case.features, 1, -1).reshape(len(case.inputs), -1)
    errors = np.abs(
        case.host.features + 128.0 - case.program.input.zero - expected / case.program.input.scale
    )
    is_fixed_point = get_spectrum(CASES[name][1].input)
    assert errors.mean() < 0.5
    assert errors.max() < (5 if is_fixed_point else 1.01)


@for_each_case
def test_the_outputs_are_those_of_the_network_within_quantization_error(name):
    case = get_case(name)
    errors = case.host.logits * case.program.output.scale - case.logits
    assert np.sqrt(np.mean(errors**2)) < 0.25 * case.logits.std(axis=0).mean()
    assert case.task.compute_output_errors(case.host.first_output, case.outputs).max() < 0.1


@for_each_case
def test_the_output_layer_is_accurate_to_float32(name):
    case = get_case(name)
    expected = case.host.logits * case.program.output.scale
    for step in case.task.list_output_steps():
        expected = expected * step.scale + step.offset
        expected = {"softmax": partial(softmax, axis=1), "sigmoid": expit, "affine": np.asarray}[
            step.function
        ](expected)
    np.testing.assert_allclose(case.host.first_output, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.skipif(not has_tflite_micro(), reason="requires tflite-micro")
@for_each_case
def test_tflite_micro_gives_the_same_logits(name):
    case = get_case(name)
    np.testing.assert_array_equal(
        run_tflite_micro(write_tflite(case.program), case.host.features), case.host.logits
    )


@pytest.mark.parametrize(
    ("name", "cpu"),
    [
        *((name, "cortex-m4") for name in CASES),
        ("audio", "cortex-m0plus"),
        ("colour", "cortex-m7"),
        ("table", "cortex-m33"),
    ],
)
def test_the_emulated_build_gives_the_same_bits(name, cpu):
    case = get_case(name)
    emulator = Emulator(build_firmware(case.files, cpu), cpu)
    assert emulator.run(case.inputs[:6], case.task).tobytes() == case.host.first_output[:6].tobytes()


@pytest.mark.parametrize("name", ["floats", "audio", "table"])
def test_nan_and_infinity_give_finite_outputs(name):
    case = get_case(name)
    inputs = case.inputs[:3].copy()
    inputs.reshape(3, -1)[:, ::2] = np.array([np.nan, np.inf, -np.inf])[:, None]
    assert np.isfinite(case.predictor(inputs)).all()


def test_weights_are_scaled_so_that_the_packed_sum_cannot_overflow():
    model_spec = ModelSpec(ImageSpec(24, 24, 1, (0,), (255,), (24, 24)), CLASSES)
    network = make_untrained_network(Architecture.parse("flatten").lower(model_spec), model_spec)
    weights = {"layers.output.weight": np.full((3, 576), 0.01), "layers.output.bias": np.zeros(3)}
    program = lower_network(replace(network, weights=weights, ranges={0: (0, 1), 1: (0, 1), 2: (0, 6)}))
    assert 0.9 * MAX_WEIGHT_SUM < program.layers[-1].filter.weight[1].sum() <= MAX_WEIGHT_SUM
    stages = CPredictor(write_sources(program, model_spec), model_spec).run_stages(
        np.full((1, 24, 24, 1), 255)
    )
    np.testing.assert_allclose(stages.logits * program.output.scale, 5.76, rtol=0.02)
