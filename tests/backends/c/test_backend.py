"""The C back end in a search, and its checks."""

import json
import shutil
from random import Random

import numpy as np
import pytest

import edgenas
from edgenas.architecture.architecture import Architecture
from edgenas.architecture.network import make_untrained_network
from edgenas.architecture.space import BlockSpace
from edgenas.architecture.space_settings import space_settings
from edgenas.backends.c import toolchain
from edgenas.backends.c.support import find_unsupported_operator
from edgenas.backends.registry import create_backend, remove_unsupported_blocks
from edgenas.cli.summary import format_summary
from edgenas.errors import CheckFailed, InputError
from edgenas.hardware.target import load_target
from tests.samples import DESCRIPTIONS, EVERY_BLOCK

M4 = load_target("cortex-m4")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return edgenas.search(
        "digits",
        tmp_path_factory.mktemp("mcu") / "run",
        target="cortex-m4",
        clock_mhz=60,
        max_latency="4ms",
        max_ram="2KB",
        max_flash="12KB",
        max_int8_drop=100,
        trials=2,
        epochs=3,
        workers=1,
        device="cpu",
    )


def test_a_search_exports_c_that_is_within_its_budgets(run):
    result = json.loads((run.folder / "result.json").read_text())
    assert result["precision"] == "int8" and result["latency_source"] == "estimated"
    assert result["params"] < result["flash_bytes"] == result["size_bytes"] <= 12_000
    assert result["ram_bytes"] <= 2000
    assert result["macs"] / 2 < result["instruction_count"] < result["latency_ms"] * 60e3 <= 4 * 60e3
    assert "60 MHz" in result["runtime"] and "emulated cortex-m4" in str(result["parity_runtimes"])
    assert all(text in format_summary(run) for text in ("Flash", "Instructions", "Estimated latency"))
    assert edgenas.verify(run.folder) < 1e-4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"(2 * zero + 1)", b"(2 * zero)", "c/model.c gives other bits"),
        (b"usat %0, #8", b"usat %0, #4", "the emulated C gives other bits"),
        (b"static uint32_t arena", b"static arena_t arena", "does not compile"),
    ],
)
def test_verify_fails_for_changed_code(run, tmp_path, old, new, message):
    path = shutil.copytree(run.folder, tmp_path / "run") / "c/model.c"
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(CheckFailed, match=message):
        edgenas.verify(tmp_path / "run")


def test_verify_fails_for_another_or_a_damaged_tflite_file(run, tmp_path):
    path = shutil.copytree(run.folder, tmp_path / "run") / "model.tflite"
    model_spec = run.network.model_spec
    other = make_untrained_network(Architecture.parse("conv(8) gap").lower(model_spec), model_spec, True)
    for content in (create_backend(M4, None, True).export(other)["model.tflite"], path.read_bytes()[:500]):
        path.write_bytes(content)
        with pytest.raises(CheckFailed, match=r"model\.tflite"):
            edgenas.verify(tmp_path / "run")


@pytest.mark.parametrize(
    ("kind", "text", "target_name"),
    [
        ("colour", "conv(16,pool=max) mb(16) sep(24,s=2) res(24) gap", "cortex-m4"),
        ("audio", "conv(16,k=5,s=2) sep(24,k=9) gap", "cortex-m33"),
        ("table", "fc(32) resfc(16)", "cortex-m0plus"),
    ],
)
def test_the_cost_model_is_near_the_emulator_and_bounds_memory(kind, text, target_name):
    backend, model_spec = create_backend(load_target(target_name), None, True), DESCRIPTIONS[kind]
    network = make_untrained_network(Architecture.parse(text).lower(model_spec), model_spec, True)
    predicted = backend.latency_model.predict(network.graph, model_spec.input)
    assert predicted == pytest.approx(backend.measure_latency(network).median_ms, rel=0.1)
    estimated, measured = backend.measure_costs(network), backend.measure_costs(network, thorough=True)
    assert 0 <= estimated.size_bytes - measured.flash_bytes < 2500
    assert 0 <= estimated.ram_bytes - measured.ram_bytes < 300


@pytest.mark.parametrize("kind", ["colour", "sensor", "table"])
def test_only_supported_blocks_are_proposed(kind):
    model_spec, rng = DESCRIPTIONS[kind], Random(0)
    settings = space_settings("auto", model_spec.input.kind)
    for each, is_restricted in ((settings, False), (remove_unsupported_blocks(settings, M4), True)):
        space = BlockSpace(each, model_spec)
        operators = [find_unsupported_operator(space.sample(rng).lower(model_spec)) for _ in range(100)]
        assert any(operators) != is_restricted


@pytest.mark.parametrize("kind", ["colour", "grey", "sensor", "table"])
def test_an_unsupported_network_is_named_and_still_has_estimates(kind):
    backend, model_spec = create_backend(M4, None, True), DESCRIPTIONS[kind]
    graph = Architecture.parse(EVERY_BLOCK[kind]).lower(model_spec)
    assert find_unsupported_operator(graph) in ("gelu", "silu", "sigmoid", "periodic")
    assert backend.estimate_costs(graph, model_spec).size_bytes > 1000
    assert backend.latency_model.predict(graph, model_spec.input) > 0


def test_a_space_without_a_supported_block_is_refused():
    with pytest.raises(InputError, match="none of the space's operators: se"):
        remove_unsupported_blocks(space_settings({"operators": ["se"]}, "image"), M4)


def test_the_portable_target_has_no_latency():
    backend, model_spec = create_backend(load_target("portable-c"), None, True), DESCRIPTIONS["table"]
    network = make_untrained_network(Architecture.parse("fc(8)").lower(model_spec), model_spec, True)
    assert backend.latency_source is None and backend.measure_latency(network) is None
    assert np.isfinite(backend.load_predictor(backend.export(network))(np.zeros((1, 3)))).all()


def test_errors_name_the_extra_and_the_known_cpus(monkeypatch):
    monkeypatch.setattr(toolchain, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'edgenas\[mcu\]'"):
        create_backend(M4).connect()
    with pytest.raises(InputError, match="Did you mean 'cortex-m4'"):
        create_backend(M4.model_copy(update={"cpu": "cortex-m4f"}))
