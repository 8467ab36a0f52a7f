"""Calibration through a script that runs without edgenas."""

import json
import os
import subprocess
import sys
import zipfile
from ast import parse
from itertools import islice

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import edgenas
from edgenas.architecture.sampling import rebuild_sample, sample_networks
from edgenas.backends.onnx import offline
from edgenas.backends.onnx.calibration import write_sample
from edgenas.backends.onnx.cost_model.model import CostModel, load_prior
from edgenas.cli.targets import targets
from edgenas.errors import InputError
from edgenas.hardware.target import UnitCosts, load_target

BOARD = "cortex-a53"


def run_calibrate(*arguments):
    return (
        CliRunner().invoke(targets, ["calibrate", BOARD, *map(str, arguments)], catch_exceptions=False).output
    )


def run_script(script, *options):
    command = [sys.executable, "-I", *options, script.name]
    return subprocess.run(command, cwd=script.parent, capture_output=True, text=True)


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("offline") / "my board.pyz"
    assert "python3 'my board.pyz'" in run_calibrate("--script", path, "--time", "0.01s") or os.name == "nt"
    return path


@pytest.fixture(scope="module")
def measurements(script):
    assert "my board.json" in run_script(script).stdout
    return json.loads(script.with_suffix(".json").read_text())


def calibrate(values, directory, target=BOARD):
    (path := directory / "measurements.json").write_text(
        values if isinstance(values, str) else json.dumps(values)
    )
    return edgenas.calibrate_target(target, directory / "board.toml", measurements=path)


def test_the_script_writes_measurements_that_calibrate_the_target(script, measurements, tmp_path):
    assert "int8" in run_calibrate(
        "--measurements", script.with_suffix(".json"), "--out", tmp_path / "a.toml"
    )
    target = load_target(tmp_path / "a.toml")
    assert {key: each.networks for key, each in target.calibration.items()} == {"fp32": 20, "int8": 20}
    assert target.calibration["fp32"].runtime == measurements["runtime"]


def test_the_script_needs_only_python_3_8_and_names_missing_packages(script):
    source = zipfile.ZipFile(script).read("__main__.py")
    assert parse(source, feature_version=(3, 8)) and b"import edgenas" not in source
    result = run_script(script, "-S")
    assert result.returncode and "pip install numpy onnxruntime" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_restored_model_differs_only_in_its_large_tensors():
    for sample in islice(sample_networks(0), 4):
        original = write_sample(sample, "int8", load_target())
        restored = b"".join((chunk * size)[:size] for chunk, size in offline._split_model(original))
        assert len(restored) == len(original) and restored != original
        models = [onnx.load_model_from_string(each) for each in (original, restored)]
        for tensor in (*models[0].graph.initializer, *models[1].graph.initializer):
            tensor.raw_data = tensor.raw_data[: offline._STORED_BYTES]
        assert models[0] == models[1]


def test_timings_are_matched_to_their_networks_and_corrected_for_drift(measurements, tmp_path):
    truth, timings = CostModel(UnitCosts(kernels="plain", nanoseconds=load_prior("plain"))), []
    for index, timing in enumerate(measurements["timings"]):
        sample = rebuild_sample(timing["architecture"], tuple(timing["input_shape"]), timing["outputs"])
        assert index > 5 or sample == list(islice(sample_networks(0), 3))[index // 2]
        slowdown, latency = 2 if index < 12 else 1, truth.predict(sample.graph, sample.model_spec.input)
        timings.append(timing | {"median_ms": latency * slowdown, "reference_ms": slowdown})
    costs = calibrate(measurements | {"timings": timings}, tmp_path).calibration["fp32"].model.nanoseconds
    np.testing.assert_allclose(
        [costs[key] for key in truth.costs.nanoseconds], [*load_prior("plain").values()], 0.01
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda values: json.dumps(values)[:-20], "truncated"),
        (lambda values: [], "not the .json file"),
        (lambda values: values | {"threads": 4}, "threads = 4, but cortex-a53 has 1"),
        (lambda values: values | {"timings": values["timings"][:9]}, "fewer than 20"),
        (lambda values: values | {"timings": [values["timings"][0] | {"median_ms": 0}]}, "median_ms"),
        (
            lambda values: values | {"timings": [values["timings"][0] | {"outputs": 7}]},
            "Write the script again",
        ),
    ],
)
def test_unusable_measurements_are_rejected(measurements, change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        calibrate(change(measurements), tmp_path)
    assert not (tmp_path / "board.toml").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "--script board.pyz.*--measurements board.json"),
        (("--script", "a.pyz", "--out", "a.toml"), "cannot be combined"),
        (("--script", "a.json"), "a.pyz"),
        (("--measurements", "a.json", "--remote", "board"), "either"),
        (("--measurements", "absent.json"), "Cannot read"),
    ],
)
def test_wrong_options_are_rejected(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        run_calibrate(*arguments)
