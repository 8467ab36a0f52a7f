"""Calibration without a connection: a script that runs on the device, and the measurements that it writes."""

import gzip
import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import onnx
from pydantic import Field

from edgenas.architecture.sampling import rebuild_sample
from edgenas.backends.onnx import calibration
from edgenas.backends.onnx.device import compute_drift
from edgenas.backends.onnx.model_file import make_reference_model
from edgenas.config import StrictModel, validate_values
from edgenas.errors import InputError
from edgenas.hardware import probe
from edgenas.hardware.target import Calibration, Precision, Target

# The settings that change a timing.
_SETTINGS = {"provider", "threads", "opset"}
# The least time in which a device times one network at both precisions.
_SECONDS_PER_NETWORK = 0.05
# Latency does not depend on the weights, so each tensor repeats its first bytes: 13 values of 8 bytes.
_STORED_BYTES = 104
_MAX_MEASUREMENTS_BYTES = 10_000_000


class RecordedTiming(StrictModel):
    architecture: str
    input_shape: tuple[int, ...]
    outputs: int
    precision: Precision
    median_ms: float = Field(gt=1e-6, lt=1e7)
    reference_ms: float = Field(gt=1e-6, lt=1e7)


class Measurements(StrictModel):
    provider: str
    threads: int
    opset: int
    runtime: str
    system: str
    timings: list[RecordedTiming] = Field(min_length=1)


def build_script(target: Target, seconds: float, on_progress: Callable[[float], None]) -> bytes:
    """Return a Python zip application that times networks on `target` for `seconds`."""
    count = min(
        max(round(seconds / _SECONDS_PER_NETWORK), calibration.MIN_NETWORKS), calibration.MAX_NETWORKS
    )
    entries, iterate_chunks = [], bytearray()
    for index, models in enumerate(islice(calibration.generate_models(target), count), 1):
        for precision, (sample, model) in models.items():
            network = {
                "architecture": sample.architecture.text,
                "input_shape": sample.model_spec.input.shape,
                "outputs": sample.model_spec.task.outputs,
                "precision": precision,
            }
            parts = list(_split_model(model))
            iterate_chunks += b"".join(chunk for chunk, _ in parts)
            entries.append((network, [(len(chunk), size) for chunk, size in parts]))
        on_progress(index / count)
    manifest = {
        "settings": target.model_dump(include=_SETTINGS),
        "seconds": seconds,
        "min_timings": 2 * calibration.MIN_NETWORKS,
        "models": entries,
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(Path(__file__).with_name("offline_main.py"), "__main__.py")
        archive.writestr("probe.py", probe.read_source())
        archive.writestr("reference.onnx", make_reference_model())
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("chunks.gz", gzip.compress(iterate_chunks, 6), zipfile.ZIP_STORED)
    return buffer.getvalue()


def _split_model(model: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield chunks, each with the size to which it is repeated in the restored model."""
    offset = 0
    for tensor in onnx.load_model_from_string(model).graph.initializer:
        if (size := len(content := tensor.raw_data)) > _STORED_BYTES:
            record = tensor.SerializeToString()
            start = model.index(record, offset) + record.rindex(content)
            yield model[offset:start], start - offset
            yield content[:_STORED_BYTES], size
            offset = start + size
    yield model[offset:], len(model) - offset


def fit_measurements(target: Target, path: Path) -> dict[Precision, Calibration]:
    measurements = _read_measurements(path)
    for key in sorted(_SETTINGS):
        if (actual := getattr(measurements, key)) != (expected := getattr(target, key)):
            raise InputError(
                f"{path} was measured with {key} = {actual!r}, but {target.name} has {expected!r}"
            )
    reference_ms = [timing.reference_ms for timing in measurements.timings]
    median_reference_ms, timed = median(reference_ms), defaultdict(list)
    for timing in measurements.timings:
        try:
            sample = rebuild_sample(timing.architecture, timing.input_shape, timing.outputs)
        except InputError as error:
            raise InputError(f"{path}: {error}. Write the script again with --script") from None
        speed = median_reference_ms / timing.reference_ms if target.provider == probe.CPU else 1
        timed[timing.precision].append(calibration.TimedNetwork(sample, timing.median_ms * speed))
    description = measurements.runtime, measurements.system, compute_drift(reference_ms)
    fits = {
        precision: calibration.fit_calibration(networks, *description)
        for precision, networks in timed.items()
        if len(networks) >= calibration.MIN_NETWORKS
    }
    if not fits:
        raise InputError(f"{path} has fewer than {calibration.MIN_NETWORKS} timings for each precision")
    return fits


def _read_measurements(path: Path) -> Measurements:
    try:
        with path.open("rb") as file:
            values = json.loads(file.read(_MAX_MEASUREMENTS_BYTES))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict) or "timings" not in values:
        raise InputError(f"{path} is not the .json file that the calibration script writes, or is truncated")
    return validate_values(Measurements, values, path)
