import ast
import os
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from edgenas.backends.onnx.device import TargetDevice, open_device
from edgenas.backends.onnx.model_file import make_reference_model
from edgenas.backends.onnx.node_profile import build_node_profiles
from edgenas.errors import InputError
from edgenas.hardware import probe
from edgenas.hardware.target import Target, load_target
from tests.backends.onnx_models import MATMUL_MODEL, WEIGHTS, make_matmul_model, parse_model


@pytest.fixture
def device():
    with open_device(load_target(), None) as opened:
        yield opened


def test_a_board_without_an_address_has_no_device():
    assert open_device(load_target("raspberry-pi-4"), None) is None


def test_a_quick_timing_names_its_runtime(device):
    timing = device.measure_latency(MATMUL_MODEL)
    assert 0 < timing.median_ms <= timing.p95_ms
    assert timing.runtime == f"onnxruntime {onnxruntime.__version__}"
    assert timing.peak_memory_bytes is None


def test_quick_timings_are_normalized_to_the_median_speed():
    class SlowingTransport:
        slowdowns = iter([1, 1, 1, 2])

        def send_request(self, request, model, payload):
            slowdown = next(self.slowdowns)
            if request["action"] == "describe":
                return {"runtime": "", "system": ""}, b""
            fields = {"median_ms": 3 * slowdown, "p95_ms": 4 * slowdown, "reference_ms": slowdown}
            return {**fields, "peak_memory_bytes": None}, b""

    device = TargetDevice(load_target(), SlowingTransport())
    assert [device.measure_latency(MATMUL_MODEL).median_ms for _ in range(3)] == [3, 3, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_peak_memory_covers_the_activations(device):
    model = parse_model(
        "(float[1, 1] x) => (float[1, 1] y) { a = Expand(x, size)  b = Neg(a)  y = ReduceMax(b) }",
        size=np.array([4000, 4000]),
    )
    assert 64e6 < device.measure_latency(model.SerializeToString(), thorough=True).peak_memory_bytes < 400e6


def test_a_missing_provider_is_rejected():
    with pytest.raises(InputError, match="has no MissingExecutionProvider"):
        open_device(Target(name="gpu", is_host=True, provider="Missing"), None)


def test_a_provider_that_does_not_start_is_rejected(monkeypatch):
    start = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", probe.CPU])
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda *arguments, providers: start(*arguments, [probe.CPU])
    )
    device = open_device(load_target("host-cuda"), None)
    with pytest.raises(InputError, match="did not start"):
        device.measure_latency(MATMUL_MODEL)
    monkeypatch.setattr(start, "get_providers", lambda self: ["CUDAExecutionProvider", probe.CPU])
    with pytest.raises(InputError, match="runs none of this model's nodes"):
        device.measure_latency(MATMUL_MODEL)


@pytest.mark.parametrize(
    ("provider", "version", "expected", "override"),
    [
        (probe.CUDA, "1.32.0", [(probe.CUDA, {"use_tf32": "0"})], None),
        (probe.CUDA, "1.16.3", [probe.CUDA], "0"),
        (probe.TENSORRT, "1.32.0", [probe.TENSORRT, (probe.CUDA, {"use_tf32": "0"})], "0"),
    ],
)
def test_nvidia_providers_load_their_libraries_and_disable_tf32(
    provider, version, expected, override, monkeypatch, capsys
):
    calls = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(onnxruntime, "__version__", version)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [provider])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("preload") or print("notice"))
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda *_, providers: calls.append(providers) or 1 / 0
    )
    with pytest.raises(InputError, match="cannot load"):
        open_device(Target(name="gpu", is_host=True, provider=provider), None).measure_latency(MATMUL_MODEL)
    assert calls == ["preload", expected] and os.environ.get("NVIDIA_TF32_OVERRIDE") == override
    assert not capsys.readouterr().out


def test_several_inputs_of_several_types_and_a_free_dimension(device):
    model = parse_model(
        """(int64[batch, tokens] ids, bool[batch, tokens, 1] mask, double[batch, 1, 1] gain)
        => (float[batch, tokens, 32] y)
        { rows = Gather(w, ids)  factor = Cast<to=1>(gain)  y = Where(mask, rows, factor) }""",
        w=WEIGHTS,
    ).SerializeToString()
    with pytest.raises(InputError, match="--dim tokens=SIZE"):
        device.measure_latency(model)
    nodes = device.profile_nodes(model, dims={"tokens": 12})
    assert {node.operator for node in nodes} == {"Gather", "Cast", "Where"}
    assert {node.block for node in nodes} == {None}
    assert sum(node.fraction for node in nodes) == pytest.approx(1)


def test_weights_in_another_file(device, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(make_matmul_model(), path, save_as_external_data=True, location="weights.bin")
    np.testing.assert_allclose(device.run_model(path, np.eye(64, dtype=np.float32)), WEIGHTS)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InputError, match="keeps in another file"):
        device.measure_latency(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"", "not an ONNX model"),
        (b"age,label\n1,2\n", "not an ONNX model"),
        (MATMUL_MODEL[:500], "truncated"),
        ("(float[1] x) => (float[1] y) { y = Mystery(x) }", "cannot load the model"),
        ("(string[1] x) => (string[1] y) { y = Identity(x) }", "only numeric tensors"),
        ("(float[1, 99999, 99999] x) => (float[1, 99999, 99999] y) { y = Relu(x) }", "elements"),
        ("(float[N] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }", r"cannot run the model on x \[1\]"),
    ],
    ids=range(8),
)
def test_files_that_cannot_be_measured_get_one_line(device, tmp_path, content, message):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(parse_model(content).SerializeToString() if isinstance(content, str) else content)
    with pytest.raises(InputError, match=message) as error:
        device.profile_nodes(path)
    assert "\n" not in str(error.value)


def test_inserted_nodes_belong_to_the_block_that_they_serve():
    nodes = [
        ("pre_cast", "Cast", 1),
        ("ReorderInput", "ReorderInput", 1),
        ("b0_3_activation_nchwc", "Conv", 4),
        ("ReorderOutput_token_2", "ReorderOutput", 1),
        ("fused b12_9_linear", "FusedGemm", 2),
        ("post_softmax", "Softmax", 1),
    ]
    profiles = build_node_profiles(nodes)
    assert [node.block for node in profiles] == ["pre", "b0", "b0", "b0", "b12", "post"]
    assert profiles[2].fraction == 0.4
    assert [node.block for node in build_node_profiles([("pre_norm", "Mul", 1), ("sub1_2_a", "Sub", 1)])] == [
        None
    ] * 2


def test_no_block_is_guessed_when_the_runtime_drops_a_layers_name():
    nodes = [
        ("pre_0", "Cast", 1),
        ("QLinearConv_token_8", "QLinearConv", 9),
        ("b1_4_flatten_9", "Flatten", 1),
    ]
    assert {node.block for node in build_node_profiles(nodes)} == {None}


def test_the_probe_needs_only_python_3_8_numpy_and_the_runtime():
    tree = ast.parse(probe.read_source(), feature_version=(3, 8))
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    imported |= {node.names[0].name for node in ast.walk(tree) if isinstance(node, ast.Import)}
    assert imported - sys.stdlib_module_names == {"numpy", "onnxruntime"}


def test_a_profile_truncated_by_a_full_disk_is_named(device, monkeypatch):
    end_profiling = onnxruntime.InferenceSession.end_profiling

    def truncate_profile(session):
        os.truncate(path := end_profiling(session), 100)
        return path

    monkeypatch.setattr(onnxruntime.InferenceSession, "end_profiling", truncate_profile)
    with pytest.raises(InputError, match="free space"):
        device.profile_nodes(make_reference_model())
