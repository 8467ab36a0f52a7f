"""What every back end must do. A back end in the registry needs an entry in TARGETS."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_macs, count_params
from edgenas.architecture.network import make_untrained_network
from edgenas.backends.base import MODEL_FILE, Backend
from edgenas.backends.registry import BACKENDS, create_backend
from edgenas.errors import CheckFailed
from edgenas.hardware.target import BACKEND_NAMES, Target
from tests.backends.networks import compute_outputs, make_calibrated_net
from tests.samples import DESCRIPTIONS

# A target that this machine can run, and the precisions of the back end.
TARGETS = {
    "onnx": ({"is_host": True}, ("fp32", "int8")),
    "c": ({"cpu": "cortex-m4", "clock_mhz": 120}, ("int8",)),
}
ARCHITECTURES = {
    "colour": "conv(8,pool=max) sep(16,s=2) res(16) gap",
    "sensor": "conv(8,k=5) sep(8,s=2) gap",
    "audio": "conv(8) gap",
    "table": "fc(16) fc(8)",
}
CONFIGURATIONS = [(name, precision) for name in BACKENDS for precision in TARGETS[name][1]]
for_each_kind = pytest.mark.parametrize("kind", ARCHITECTURES)


@pytest.fixture(params=CONFIGURATIONS, ids="-".join)
def configuration(request):
    name, precision = request.param
    return Target(name="test", backend=name, **TARGETS[name][0]), precision == "int8"


@pytest.fixture
def backend(configuration):
    target, is_int8 = configuration
    with closing(create_backend(target, None, is_int8)) as backend:
        backend.connect()
        yield backend


@cache
def make_net(kind):
    return make_calibrated_net(ARCHITECTURES[kind], DESCRIPTIONS[kind])


@pytest.fixture
def case(kind, configuration):
    """The network, its inputs, and the fp32 outputs that torch computes."""
    net, inputs, ranges = make_net(kind)
    return net.to_network(ranges if configuration[1] else None), inputs, compute_outputs(net, inputs)


def make_wide_networks(is_int8, widths):
    model_spec = DESCRIPTIONS["colour"]
    graphs = [Architecture.parse(f"conv({width}) conv({width}) gap").lower(model_spec) for width in widths]
    return [make_untrained_network(graph, model_spec, is_int8) for graph in graphs]


def test_a_target_can_name_each_registered_back_end():
    assert set(BACKENDS) <= set(BACKEND_NAMES)


def test_the_protocol_is_implemented(backend):
    members = {*Backend.__annotations__, *(name for name in vars(Backend) if name[0] != "_")}
    assert not [name for name in members if not hasattr(backend, name)]
    assert 0 < backend.quantization.max_weight_level <= 127
    assert backend.latency_source in ("measured", "estimated") and backend.latency_margin >= 0
    assert backend.latency_model or backend.latency_source == "measured"
    backend.close()  # The fixture closes it again.


@for_each_kind
def test_the_export_is_deterministic_and_predicts_as_the_network_does(backend, case):
    network, inputs, expected = case
    assert backend.find_unsupported_operator(network) is None
    files = backend.export(network)
    assert files[MODEL_FILE] and files == backend.export(network)
    predictor = backend.load_predictor(files)
    assert predictor.model_spec == network.model_spec
    # An int8 export has quantization error, which must be small beside the variation of the outputs.
    tolerance = (
        0.25 * np.ptp(expected, axis=0).max() if network.ranges else 1e-4 * network.model_spec.task.scale
    )
    np.testing.assert_allclose(predictor(inputs), expected, atol=tolerance, rtol=0)
    np.testing.assert_array_equal(predictor.compute_first_output(inputs), predictor(inputs))
    batched = backend.load_predictor(backend.export(network, batch=5))
    np.testing.assert_allclose(batched(inputs), predictor(inputs), rtol=1e-4, atol=1e-5)


@for_each_kind
def test_parity_passes_and_fails_for_other_weights_or_outputs(backend, case):
    network, inputs, expected = case
    files = backend.export(network)
    parity = backend.check_parity(network, files, inputs, expected, True)
    assert 0 <= parity.max_abs <= 1e-4 and parity.runtimes
    key = "layers.output.weight"
    changed = replace(network, weights={**network.weights, key: network.weights[key] * 1.1})
    with pytest.raises(CheckFailed, match="Parity failed"):
        backend.check_parity(network, backend.export(changed), inputs, expected, False)
    with pytest.raises(CheckFailed, match="Parity failed"):
        backend.check_parity(network, files, inputs, expected[::-1], False)


@for_each_kind
def test_costs_describe_the_export(backend, case):
    network = case[0]
    estimated, measured = (
        backend.estimate_costs(network.graph, network.model_spec),
        backend.measure_costs(network, thorough=True),
    )
    assert estimated.params == measured.params == count_params(network.graph)
    assert estimated.macs == measured.macs >= count_macs(network.graph)
    assert measured.size_bytes > measured.params and measured.ram_bytes > 0


def test_estimated_costs_are_near_the_measured_ones_and_grow_with_width(backend, configuration):
    networks = make_wide_networks(configuration[1], (32, 64))
    narrow, wide = measured = [backend.measure_costs(network, thorough=True) for network in networks]
    assert narrow.size_bytes < wide.size_bytes and narrow.ram_bytes < wide.ram_bytes
    for network, costs in zip(networks, measured, strict=True):
        estimated = backend.estimate_costs(network.graph, network.model_spec)
        assert estimated.size_bytes == pytest.approx(costs.size_bytes, rel=0.3)
        assert estimated.ram_bytes == pytest.approx(costs.ram_bytes, rel=0.3)


@for_each_kind
def test_latency_is_measured_or_estimated_and_attributed_to_blocks(backend, case):
    network = case[0]
    timing, fractions = backend.measure_latency(network), backend.profile_blocks(network)
    if backend.latency_source == "measured":
        assert 0 < timing.median_ms <= timing.p95_ms and timing.runtime and fractions
    else:
        assert backend.latency_model.predict(network.graph, network.model_spec.input) > 0
    if fractions:
        assert sum(fractions.values()) == pytest.approx(1)
        assert {0} <= set(fractions) <= {-1, *(node.block for node in network.graph.nodes)}


def test_the_latency_model_reproduces_its_timings(backend, configuration):
    graphs = [network.graph for network in make_wide_networks(configuration[1], (16, 32, 64, 128))]
    input_spec, milliseconds = (
        DESCRIPTIONS["colour"].input,
        [0.1 + 1e-7 * count_macs(each) for each in graphs],
    )
    fitted = backend.fit_latency_model(graphs, milliseconds, [input_spec] * len(graphs))
    predicted = [(fitted or backend.latency_model).predict(graph, input_spec) for graph in graphs]
    assert predicted == sorted(set(predicted))
    if fitted:
        assert predicted == pytest.approx(milliseconds, rel=0.2)


def test_an_operator_that_the_target_lacks_is_named(configuration):
    target, is_int8 = configuration
    backend = create_backend(target.model_copy(update={"operators": ("Conv",)}), None, is_int8)
    assert backend.find_unsupported_operator(*make_wide_networks(is_int8, (8,))) not in (None, "Conv")
