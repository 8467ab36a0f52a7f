"""The only code that times, profiles and runs a model on a device.

It is imported here, and sent as text to other machines' Pythons, where it serves requests on its
standard input. So it needs only Python 3.8, numpy and ONNX Runtime 1.16, and nothing from edgenas.
"""

from __future__ import annotations

import io
import json
import os
import platform
import struct
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from functools import lru_cache
from pathlib import Path
from time import perf_counter
from typing import IO, Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

READY = b"edgenas probe ready\n"
CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
QUICK_SECONDS, QUICK_ROUNDS, QUICK_RUNS, REFERENCE_RUNS = 0.016, 4, 60, 30
THOROUGH_SECONDS, THOROUGH_SESSIONS = 0.8, 5
PROFILE_SECONDS, PROFILE_RUNS = 0.3, 50
MAX_INPUT_ELEMENTS = 500_000_000
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_INPUT_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


class ProbeError(Exception):
    """The runtime cannot run the model as requested."""


def handle_request(request: dict[str, Any], model: bytes, payload: bytes) -> tuple[dict[str, Any], bytes]:
    """Return the reply and a run's output. `payload` is a run's input or a timing's reference model."""
    try:
        if request["action"] == "describe":
            _require_provider(request["provider"])
            system = f"{platform.system()} {platform.machine()}"
            return {"runtime": f"onnxruntime {ort.__version__}", "system": system}, b""
        if request["action"] == "run":
            session = _create_session(request, model)
            outputs = run_session(session, {session.get_inputs()[0].name: decode_array(payload)})
            return {}, encode_array(outputs[0])
        if request["action"] == "quick":
            return _time_quickly(request, model, payload), b""
        actions = {"subprocess": _time_in_subprocess, "thorough": _time_thoroughly, "profile": _profile_nodes}
        return actions[request["action"]](request, model), b""
    except ProbeError as error:
        return {"error": " ".join(str(error).split())}, b""


def _time_quickly(request: dict[str, Any], model: bytes, reference: bytes) -> dict[str, Any]:
    """Interleave the model with `reference`, whose latency measures the machine's current speed."""
    _require_nodes_on_provider(request, model)
    session = _create_session(request, model)
    inputs = generate_inputs(session, request["dims"])
    rounds, reference_times = [], []
    deadline = perf_counter() + 2 * QUICK_SECONDS
    for _ in range(QUICK_ROUNDS):
        rounds.append(_time_runs(session, inputs, QUICK_SECONDS / QUICK_ROUNDS, QUICK_RUNS))
        reference_times += _time_runs(
            *_load_reference(reference), QUICK_SECONDS / QUICK_ROUNDS, REFERENCE_RUNS
        )
        if perf_counter() > deadline:
            break
    return {**_summarize_timings(rounds), "reference_ms": 1e3 * float(np.median(reference_times))}


@lru_cache(maxsize=1)
def _load_reference(model: bytes) -> tuple[Any, dict[str, np.ndarray]]:
    session = _create_session({"provider": CPU, "threads": 1}, model)
    return session, generate_inputs(session, {})


def _time_thoroughly(request: dict[str, Any], model: bytes) -> dict[str, Any]:
    """Time several sessions, because the addresses of a session's buffers affect its latency."""
    baseline = _read_memory_bytes("VmRSS")
    sessions, peaks = [], []
    for _ in range(THOROUGH_SESSIONS):
        session = _create_session(request, model)
        inputs = generate_inputs(session, request["dims"])
        _time_runs(session, inputs, 0, 0)
        peaks.append(_read_memory_bytes("VmHWM"))
        sessions.append(_time_runs(session, inputs, THOROUGH_SECONDS / THOROUGH_SESSIONS, sys.maxsize))
        del session
    _require_nodes_on_provider(request, model)
    return _summarize_timings(sessions, peaks[0] - baseline if baseline and peaks[0] else None)


def _time_in_subprocess(request: dict[str, Any], model: bytes) -> dict[str, Any]:
    """Use a new process, because a heap with free blocks hides the model's memory use."""
    message = io.BytesIO()
    send_message(message, {**request, "action": "thorough"}, model, b"")
    child = subprocess.run(
        [sys.executable, *get_python_arguments()],
        input=read_source() + message.getvalue(),
        capture_output=True,
    )
    if child.returncode:
        last_error = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ProbeError(
            f"ONNX Runtime crashed running the model (exit status {child.returncode}). {last_error}"
        )
    return receive_message(io.BytesIO(child.stdout.partition(READY)[2]))[0]


def _time_runs(session: Any, inputs: dict[str, np.ndarray], seconds: float, max_runs: int) -> list[float]:
    """Return the seconds of at least three runs, after two warm-up runs that allocate and plan memory."""
    run_session(session, inputs)
    run_session(session, inputs)
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < 3 or (len(times) < max_runs and perf_counter() < deadline):
        start = perf_counter()
        session.run(None, inputs)
        times.append(perf_counter() - start)
    return times


def _summarize_timings(sessions: list[list[float]], peak_memory_bytes: int | None = None) -> dict[str, Any]:
    return {
        "median_ms": 1e3 * float(np.median([np.median(times) for times in sessions])),
        "p95_ms": 1e3 * float(np.percentile(np.concatenate(sessions), 95)),
        "peak_memory_bytes": peak_memory_bytes,
    }


def _read_memory_bytes(field: str) -> int | None:
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(field)), None)


def _profile_nodes(request: dict[str, Any], model: bytes, seconds: float = PROFILE_SECONDS) -> dict[str, Any]:
    """Return each node's name, operator and microseconds per run, in execution order."""
    with tempfile.TemporaryDirectory() as directory:
        session = _create_session(request, model, profile_directory=directory)
        try:
            runs = 2 + len(
                _time_runs(session, generate_inputs(session, request["dims"]), seconds, PROFILE_RUNS)
            )
        finally:
            content = Path(session.end_profiling()).read_bytes()
    try:
        events = json.loads(content)
    except ValueError:
        # ONNX Runtime does not notice that a write failed.
        raise ProbeError(
            f"The profile is truncated; check the free space in {tempfile.gettempdir()}"
        ) from None
    kernels = [event for event in events if event["name"].endswith("_kernel_time")]
    provider = request["provider"]
    if provider != CPU and all(event["args"]["provider"] != provider for event in kernels):
        raise ProbeError(f"{provider} runs none of this model's nodes; they would all run on the CPU")
    durations: dict[tuple[str, str], list[int]] = {}
    for event in kernels:
        name = event["name"][: -len("_kernel_time")]
        durations.setdefault((name, event["args"]["op_name"]), []).append(event["dur"])
    # A node in a loop runs many times a run. The profiler rounds down to whole microseconds.
    nodes = [
        [*node, (float(np.median(samples)) + 0.5) * len(samples) / runs]
        for node, samples in durations.items()
    ]
    return {"nodes": nodes}


def _require_provider(provider: str) -> None:
    available = ort.get_available_providers()
    if provider not in available:
        raise ProbeError(f"ONNX Runtime {ort.__version__} has no {provider}, only {', '.join(available)}")


def _require_nodes_on_provider(request: dict[str, Any], model: bytes) -> None:
    """Only the profiler tells which provider ran the nodes."""
    if request["provider"] != CPU:
        _profile_nodes(request, model, seconds=0)


def _create_session(request: dict[str, Any], model: bytes, profile_directory: str | None = None) -> Any:
    provider = request["provider"]
    _require_provider(provider)
    options = ort.SessionOptions()
    options.intra_op_num_threads = request["threads"]
    options.log_severity_level = 4
    if profile_directory:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(profile_directory, "profile"))
    try:
        # ONNX Runtime prints notices, which would corrupt the output of --json.
        with redirect_stdout(io.StringIO()):
            session = ort.InferenceSession(model, options, providers=_configure_providers(provider))
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base class.
        raise ProbeError(f"ONNX Runtime {ort.__version__} cannot load the model: {error}") from None
    if provider not in session.get_providers():
        raise ProbeError(f"{provider} is installed but did not start; check its driver and libraries")
    session.disable_fallback()
    return session


def _configure_providers(provider: str) -> list[Any]:
    """Return a session's `providers`. TF32, the default of NVIDIA's providers, fails the parity test."""
    if provider not in (CUDA, TENSORRT):
        return [provider]
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()  # The CUDA libraries that pip installs are not on the loader's search path.
    has_tf32_option = tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 18)
    if provider == TENSORRT or not has_tf32_option:
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    cuda = (CUDA, {"use_tf32": "0"}) if has_tf32_option else CUDA
    # The nodes that TensorRT lacks run on CUDA, not on the CPU.
    return [cuda] if provider == CUDA else [TENSORRT, cuda]


def run_session(session: Any, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    try:
        return session.run(None, inputs)
    except Exception as error:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in inputs.items())
        raise ProbeError(
            f"ONNX Runtime {ort.__version__} cannot run the model on {shapes}: {error}"
        ) from None


def generate_inputs(session: Any, dims: dict[str, int]) -> dict[str, np.ndarray]:
    """Return synthetic inputs at batch size 1. `dims` gives the sizes of the other free dimensions."""
    random = np.random.default_rng(0)
    inputs = {}
    for signature in session.get_inputs():
        name, element = signature.name, signature.type[len("tensor(") : -1]
        dtype = _NUMPY_NAMES.get(element, element)
        if dtype not in _INPUT_TYPES:
            raise ProbeError(f"Input {name!r} is a {signature.type}; only numeric tensors can be generated")
        shape = [_resolve_dimension(name, axis, size, dims) for axis, size in enumerate(signature.shape)]
        if np.prod(shape, dtype=float) > MAX_INPUT_ELEMENTS:
            raise ProbeError(f"Input {name!r} of shape {shape} has over {MAX_INPUT_ELEMENTS:,} elements")
        if dtype.startswith("float"):
            inputs[name] = random.random(shape, np.float32).astype(dtype)
        elif dtype == "uint8":
            inputs[name] = random.integers(0, 256, shape, np.uint8)
        else:  # One is valid as an index, a mask, a length and a divisor.
            inputs[name] = np.ones(shape, dtype)
    return inputs


def _resolve_dimension(name: str, axis: int, size: int | str | None, dims: dict[str, int]) -> int:
    if isinstance(size, int):
        return size
    key = size or f"{name}:{axis}"
    if key in dims or axis == 0 or "batch" in key.lower():
        return dims.get(key, 1)
    raise ProbeError(
        f"Latency depends on the free dimension {key!r} of input {name!r}; give --dim {key}=SIZE"
    )


def encode_array(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def decode_array(content: bytes) -> np.ndarray:
    return np.load(io.BytesIO(content), allow_pickle=False)


def send_message(stream: IO[bytes], fields: dict[str, Any], model: bytes, payload: bytes) -> None:
    parts = (json.dumps(fields).encode(), model, payload)
    stream.writelines([struct.pack("<3Q", *map(len, parts)), *parts])
    stream.flush()


def receive_message(stream: IO[bytes]) -> tuple[dict[str, Any], bytes, bytes]:
    def read_exactly(size: int) -> bytes:
        content = stream.read(size)
        if len(content) < size:
            raise EOFError
        return content

    fields, model, payload = map(read_exactly, struct.unpack("<3Q", read_exactly(24)))
    return json.loads(fields), model, payload


def read_source() -> bytes:
    return globals().get("SOURCE") or Path(__file__).read_bytes()


def get_python_arguments() -> list[str]:
    """Return the arguments that make Python run `read_source()` from its standard input."""
    # The working directory is removed from sys.path, so a user's random.py or json.py is not imported.
    start = "import sys; sys.path[:] = filter(None, sys.path)"
    return ["-B", "-c", f"{start}; SOURCE = sys.stdin.buffer.read({len(read_source())}); exec(SOURCE)"]


def serve_requests() -> None:
    # Whatever a library prints goes to standard error, so that it cannot corrupt a reply.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    replies.write(READY)
    replies.flush()
    while True:
        try:
            request = receive_message(sys.stdin.buffer)
        except EOFError:
            return
        fields, array = handle_request(*request)
        send_message(replies, fields, b"", array)


if __name__ == "__main__":
    serve_requests()
