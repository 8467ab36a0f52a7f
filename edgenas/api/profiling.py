"""The latency, memory and per-node profile of any ONNX file."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from edgenas.backends.onnx.device import load_onnx_target, open_device
from edgenas.backends.onnx.graph_costs import count_graph_costs
from edgenas.backends.onnx.model_file import read_model
from edgenas.backends.onnx.node_profile import NodeProfile
from edgenas.errors import InputError
from edgenas.hardware.target import DEFAULT_TARGET


@dataclass(frozen=True)
class Profile:
    latency_ms: float
    latency_p95_ms: float
    peak_memory_bytes: int | None
    size_bytes: int
    # Counted in the file, where a norm may be folded into its layer. `macs` is None if it cannot run here.
    params: int
    macs: int | None
    target: str
    provider: str
    runtime: str
    # Fractions of the latency: by block for a model from edgenas, otherwise by node.
    shares: dict[str, float]


def profile(
    model: str | PathLike[str],
    target: str | Path = DEFAULT_TARGET,
    remote: str | None = None,
    dims: Mapping[str, int] | None = None,
) -> Profile:
    """`dims` gives sizes to the model's free dimensions, by name; the batch is 1."""
    path, loaded_target = Path(model), load_onnx_target(target)
    path = path / "model.onnx" if path.is_dir() else path
    if (device := open_device(loaded_target, remote)) is None:
        raise InputError(
            f"{loaded_target.name} is another machine; give its address with --remote ssh://user@host"
        )
    with device:
        timing, nodes = device.measure_latency(path, True, dims), device.profile_nodes(path, dims)
    shares: dict[str, float] = defaultdict(float)
    for node in nodes:
        shares[_format_group_name(node)] += node.fraction
    return Profile(
        timing.median_ms,
        timing.p95_ms,
        timing.peak_memory_bytes,
        path.stat().st_size,
        *count_graph_costs(read_model(path), dims or {}),
        loaded_target.name,
        timing.provider,
        timing.runtime,
        dict(shares),
    )


def _format_group_name(node: NodeProfile) -> str:
    if node.block is None:
        return f"{node.name} ({node.operator})"
    return {"pre": "preprocessing", "post": "output"}.get(node.block) or f"block {int(node.block[1:]) + 1}"
