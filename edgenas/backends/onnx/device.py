"""A machine on which ONNX Runtime times, profiles and runs models: the host, or one reached over ssh."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Self

import numpy as np

from edgenas.backends.base import Timing
from edgenas.backends.onnx.model_file import make_reference_model, read_model
from edgenas.backends.onnx.node_profile import NodeProfile, build_node_profiles
from edgenas.errors import InputError
from edgenas.hardware import probe
from edgenas.hardware.target import Target, load_target
from edgenas.hardware.transports import Fields, InProcessTransport, SshTransport, Transport

# Sizes for a model's free dimensions, by name. The batch size is 1 unless it is named here.
Dims = Mapping[str, int]


class TargetDevice:
    def __init__(self, target: Target, transport: Transport, location: str = "this machine") -> None:
        self.target, self._transport, self._location = target, transport, location
        self.reference_ms: list[float] = []
        try:
            description, _ = self._send_request("describe")
        except InputError:
            self.close()
            raise
        self.runtime: str = description["runtime"]
        self.system: str = description["system"]

    def measure_latency(
        self, model: bytes | Path, thorough: bool = False, dims: Dims | None = None
    ) -> Timing:
        """Time `session.run` at batch size 1.

        A thorough timing takes a second in a new process. A quick one takes 20 ms, and on a CPU is
        normalized to the machine's median speed, so that timings taken minutes apart are comparable.
        """
        if thorough:
            fields, _ = self._send_request("subprocess", model, dims)
        else:
            fields, _ = self._send_request("quick", model, dims, make_reference_model())
            self.reference_ms.append(fields.pop("reference_ms"))
            if self.target.provider == probe.CPU:
                for key in ("median_ms", "p95_ms"):
                    fields[key] *= median(self.reference_ms) / self.reference_ms[-1]
        return Timing(**fields, runtime=self.runtime, provider=self.target.provider)

    def run_model(self, model: bytes | Path, inputs: np.ndarray) -> np.ndarray:
        """Return the model's first output."""
        return probe.decode_array(self._send_request("run", model, payload=probe.encode_array(inputs))[1])

    def profile_nodes(self, model: bytes | Path, dims: Dims | None = None) -> list[NodeProfile]:
        """Return the nodes of the optimized graph, in execution order."""
        return build_node_profiles(self._send_request("profile", model, dims)[0]["nodes"])

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send_request(
        self, action: str, model: bytes | Path = b"", dims: Dims | None = None, payload: bytes = b""
    ) -> tuple[Fields, bytes]:
        request = {"action": action, "dims": dict(dims or {})}
        request |= self.target.model_dump(include={"provider", "threads"})
        content = read_model(model) if isinstance(model, Path) else model
        reply, output = self._transport.send_request(request, content, payload)
        if "error" in reply:
            raise InputError(f"On {self._location}: {reply['error']}")
        return reply, output


def open_device(target: Target, remote: str | None = None) -> TargetDevice | None:
    """Return None if `target` is another machine and `remote` is None."""
    if remote is not None:
        return TargetDevice(target, SshTransport(remote), remote)
    return TargetDevice(target, InProcessTransport()) if target.is_host else None


def load_onnx_target(name_or_path: str | Path) -> Target:
    if (target := load_target(name_or_path)).backend != "onnx":
        raise InputError(
            f"This command needs ONNX Runtime, but {target.name} has backend = {target.backend!r}"
        )
    return target


def compute_drift(reference_ms: Sequence[float]) -> float:
    """Return the relative excess of the reference model's 95th percentile over its median."""
    return float(np.percentile(reference_ms, 95)) / median(reference_ms) - 1
