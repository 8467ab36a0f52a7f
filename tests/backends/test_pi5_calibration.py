"""The calibration that raspberry-pi-5 has built in."""

import pytest

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_macs
from edgenas.backends.base import estimate_latency
from edgenas.backends.registry import create_backend
from edgenas.hardware.target import load_target
from edgenas.specs import ImageSpec, ModelSpec
from tests.samples import CLASSES

PI = load_target("raspberry-pi-5")
MODEL_SPEC = ModelSpec(ImageSpec(32, 32, 3, (120,) * 3, (60,) * 3, (32, 32)), CLASSES)
DENSE, DEPTHWISE = "conv(32) res(32) res(64,s=2) gap", "conv(8) sep(32,k=5) sep(32,k=5) gap"


def estimate(text, is_int8=False, target=PI):
    graph = Architecture.parse(text).lower(MODEL_SPEC)
    return estimate_latency(create_backend(target, None, is_int8), graph, MODEL_SPEC.input)


def test_the_margin_grows_with_the_unmeasured_fraction():
    dense, depthwise, int8 = estimate(DENSE), estimate(DEPTHWISE), estimate(DENSE, is_int8=True)
    assert 0 < dense.unmeasured_fraction < 0.1 and 0.5 < depthwise.unmeasured_fraction < 1
    assert int8.unmeasured_fraction == pytest.approx(1) and int8.milliseconds < dense.milliseconds
    assert PI.calibration["fp32"].margin < dense.margin < depthwise.margin < int8.margin


def test_an_estimate_names_its_source_thread_count_and_energy():
    result = estimate(DENSE)
    assert result.threads == 1 and "HW-NAS-Bench-360" in result.source
    assert 1.3 < result.energy_millijoules / result.milliseconds < 1.6


def test_wide_layers_are_not_estimated_beyond_the_peak_rates_of_the_board():
    # Two 4-lane multiply-accumulate units at 2.4 GHz, and 17 GB/s of memory bandwidth.
    text = "conv(256) conv(256) conv(256) gap"
    assert estimate(text).milliseconds > count_macs(Architecture.parse(text).lower(MODEL_SPEC)) / 19.2e6
    assert estimate("flatten fc(512)").milliseconds > 4 * 3072 * 512 / 17e6


def test_a_remote_device_or_the_users_calibration_takes_precedence():
    backend = create_backend(PI, "ssh://board")  # This does not connect.
    assert (backend.latency_source, backend.latency_model) == ("measured", None)
    optional = dict.fromkeys(("source", "threads", "watts", "measured_keys", "extrapolation_margin"))
    own = PI.calibration["fp32"].model_copy(update=optional)
    result = estimate(DEPTHWISE, target=PI.model_copy(update={"calibration": {"fp32": own}}))
    assert (result.margin, result.threads, result.unmeasured_fraction) == (own.margin, PI.threads, 0)
    assert result.energy_millijoules is None and "HW-NAS" not in result.source
