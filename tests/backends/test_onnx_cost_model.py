from itertools import islice
from typing import get_args

import numpy as np
import pytest

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.primitives import ACTIVATIONS, Graph
from edgenas.architecture.references import REFERENCES, reference
from edgenas.architecture.sampling import sample_networks
from edgenas.backends.onnx.cost_model.conv_counts import Kernels
from edgenas.backends.onnx.cost_model.counts import count_operations
from edgenas.backends.onnx.cost_model.model import CostModel, load_prior
from edgenas.errors import InputError
from edgenas.hardware.target import UnitCosts

SAMPLES = list(islice(sample_networks(seed=3), 300))
GRAPHS = [sample.graph for sample in SAMPLES]
INPUT_SPECS = [sample.model_spec.input for sample in SAMPLES]


def simulate_timings(kernels):
    """Timings of a device 30 times slower than typical, and unlike it by up to a factor of 2 in each cost."""
    random = np.random.default_rng(0)
    costs = {kind: 30 * cost * 2 ** random.uniform(-1, 1) for kind, cost in load_prior(kernels).items()}
    device = CostModel(UnitCosts(kernels=kernels, nanoseconds=costs))
    return np.array(list(map(device.predict, GRAPHS, INPUT_SPECS)))


def compute_test_errors(model, truth):
    return np.abs(list(map(model.predict, GRAPHS[200:], INPUT_SPECS[200:])) / truth[200:] - 1)


@pytest.mark.parametrize("kernels", get_args(Kernels))
def test_a_fit_finds_the_device_despite_disturbed_timings(kernels):
    truth = simulate_timings(kernels)
    measured = truth[:200] * np.random.default_rng(1).lognormal(0, 0.02, 200)
    measured[::23] *= 2
    model = CostModel.fit(GRAPHS[:200], measured, INPUT_SPECS[:200])
    assert model.kernels == kernels
    assert np.mean(compute_test_errors(model, truth) < 0.1) >= 0.9
    assert model.costs == CostModel.fit(GRAPHS[:200], measured, INPUT_SPECS[:200]).costs


@pytest.mark.parametrize(("count", "median_error"), [(1, 0.5), (5, 0.25), (20, 0.1)])
def test_few_measurements_give_a_less_accurate_fit(count, median_error):
    truth = simulate_timings("avx2")
    model = CostModel.fit(GRAPHS[:count], truth[:count], INPUT_SPECS[:count])
    assert np.median(compute_test_errors(model, truth)) < median_error


@pytest.mark.parametrize("kernels", get_args(Kernels))
def test_every_key_has_a_cost(kernels):
    image, _, audio, *_ = (sample.model_spec for sample in SAMPLES)
    graphs = [reference(name, each.input).lower(each) for name in REFERENCES for each in (image, audio)]
    odd = "sep(17) sep(18) sep(19,s=2) conv(21) avgpool branch(5,7) skip(2) norm se gmp"
    graphs.append(Architecture.parse(odd).lower(image))
    unfused = Graph()
    x = unfused.input((4, 8))
    for function in ACTIVATIONS:
        x = unfused.activation(x, function)
    for graph in (*graphs, unfused):
        assert count_operations(graph, None, kernels).keys() <= load_prior(kernels).keys()


def test_padded_channels_cost_as_much_as_real_ones_and_folded_layers_nothing():
    def count(channels, kernels, folded=False):
        graph = Graph()
        x = graph.conv(graph.input((32, 8, 8)), channels)
        if folded:
            graph.activation(graph.norm(x))
        return count_operations(graph, None, kernels)

    assert count(24, "avx512") == count(32, "avx512") == count(32, "avx512", folded=True)
    assert count(24, "avx2")["conv_mac"] == 0.75 * count(32, "avx2")["conv_mac"]


def test_costs_from_another_version_are_rejected():
    with pytest.raises(InputError, match="calibrate again"):
        CostModel(UnitCosts(kernels="plain", nanoseconds={"call": 1.0}))


def test_a_calibration_without_the_cache_costs_still_predicts():
    prior, added = load_prior("plain"), ("uncached_byte", "uncached_linear_weight")
    stored = UnitCosts(kernels="plain", nanoseconds={key: prior[key] for key in prior.keys() - added})
    current = CostModel(UnitCosts(kernels="plain", nanoseconds=prior | dict.fromkeys(added, 1e-12)))
    for graph, input_spec in zip(GRAPHS[:50], INPUT_SPECS, strict=False):
        assert CostModel(stored).predict(graph, input_spec) == pytest.approx(
            current.predict(graph, input_spec)
        )
