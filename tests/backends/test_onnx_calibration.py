from itertools import islice

import numpy as np
import pytest

import edgenas
from edgenas.architecture.network import make_untrained_network
from edgenas.architecture.sampling import sample_networks
from edgenas.backends.onnx import calibration
from edgenas.backends.onnx.cost_model.model import CostModel, load_prior
from edgenas.backends.onnx.device import open_device
from edgenas.backends.onnx.dialect import Dialect
from edgenas.backends.onnx.writer import write_model
from edgenas.errors import InputError
from edgenas.hardware.target import Target, UnitCosts, load_target
from tests.hardware.sshd import sshd  # noqa: F401


def test_a_board_is_calibrated_over_ssh_and_saved(sshd, tmp_path):  # noqa: F811
    observer, progress, path = edgenas.Observer(), [], tmp_path / "mine.toml"
    observer.training = progress.append
    target = edgenas.calibrate_target("cortex-a53", path, remote=sshd.url, time="0.001s", observer=observer)
    assert (target.name, target.limits()) == ("mine", load_target("cortex-a53").limits())
    assert {key: each.networks for key, each in target.calibration.items()} == {"fp32": 20, "int8": 20}
    assert progress == sorted(progress) and progress[-1] == 1
    assert load_target(path) == target


def test_the_margin_covers_95_percent_of_unseen_networks():
    truth = CostModel(UnitCosts(kernels="plain", nanoseconds=load_prior("plain")))
    noise = np.random.default_rng(0).lognormal(0, 0.08, 600)
    networks = [
        (sample, factor * truth.predict(sample.graph, sample.model_spec.input))
        for sample, factor in zip(sample_networks(seed=4), noise, strict=False)
    ]
    fitted = calibration.fit_calibration(networks[:200], "", "", 0)
    model = CostModel(fitted.model)
    ratios = [latency / model.predict(each.graph, each.model_spec.input) for each, latency in networks[200:]]
    assert 0.92 <= np.mean(np.array(ratios) <= 1 + fitted.margin) <= 0.99
    assert fitted.median_error == pytest.approx(np.median(np.abs(np.log(ratios))), rel=0.25)


@pytest.mark.parametrize(("system", "kernels"), [("Linux x86_64", "avx2"), ("Linux aarch64", "plain")])
def test_an_arm_device_is_never_fitted_with_x86_kernels(system, kernels):
    truth = CostModel(UnitCosts(kernels="avx2", nanoseconds=load_prior("avx2")))
    samples = islice(sample_networks(seed=4), 20)
    networks = [(each, truth.predict(each.graph, each.model_spec.input)) for each in samples]
    assert calibration.fit_calibration(networks, "", system, 0).model.kernels in (kernels, "int8")


def test_only_networks_that_the_targets_operators_allow_are_measured(monkeypatch):
    monkeypatch.setattr(calibration, "MIN_NETWORKS", 5)
    monkeypatch.setattr(calibration, "MAX_UNSUPPORTED", 10)
    models = [
        write_model(make_untrained_network(each.graph, each.model_spec))
        for each in islice(sample_networks(0), 5)
    ]
    operators = {node.op_type for model in models for node in model.graph.node}
    device = open_device(Target(name="floats", is_host=True, operators=operators))
    assert list(calibration.calibrate_device(device, 1e-3)) == ["fp32"]
    with pytest.raises(InputError, match="too few"):
        calibration.calibrate_device(open_device(Target(name="bare", is_host=True, operators=["Conv"])), 1)


def test_python_writes_a_target_file_and_overwrites_none(monkeypatch, tmp_path):
    monkeypatch.setattr(calibration, "MIN_NETWORKS", 5)
    path = tmp_path / "mine.toml"
    assert edgenas.calibrate_target("host-cpu", path, time="0.01s") == edgenas.load_target(path)
    assert not edgenas.load_target(path).is_host
    with pytest.raises(InputError, match="exists"):
        edgenas.calibrate_target("host-cpu", path)


def test_a_board_needs_an_address(tmp_path):
    with pytest.raises(InputError, match="--remote"):
        edgenas.calibrate_target("raspberry-pi-4", tmp_path / "mine.toml")


@pytest.mark.parametrize("is_int8", [False, True])
def test_profiles_name_the_blocks_of_all_four_kinds(is_int8):
    with open_device(load_target()) as device:
        for sample in islice(sample_networks(seed=5), 4):
            model = write_model(
                make_untrained_network(sample.graph, sample.model_spec, is_int8), Dialect(opset=21)
            )
            found = {node.block for node in device.profile_nodes(model.SerializeToString())}
            layers = {f"b{node.block}" for node in sample.graph.nodes if node.operator in ("conv", "linear")}
            assert (
                layers | {"pre"}
                <= found
                <= {f"b{node.block}" for node in sample.graph.nodes} | {"pre", "post"}
            )
