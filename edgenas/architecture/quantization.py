"""The int8 scheme, shared by quantization-aware training and the back ends."""

from collections.abc import Mapping
from typing import NamedTuple

from edgenas.architecture.fusion import fuse_graph
from edgenas.architecture.primitives import Graph

_KEEP_VALUES = ("max_pool", "flatten", "unsqueeze", "dropout")

# The lowest and highest value of each node's output, by node id.
Ranges = Mapping[int, tuple[float, float]]


class QuantizationConfig(NamedTuple):
    """What a back end's integer kernels accept."""

    # Weights are rounded to the integers from -max_weight_level to max_weight_level.
    max_weight_level: int = 127
    # Whether every activation has its zero at level 128, which is 0 in a signed byte.
    is_symmetric: bool = False


class QuantizationParams(NamedTuple):
    """The 256 values (level - zero) * scale that an activation is rounded to."""

    scale: float
    zero: int


def compute_quantization_params(
    graph: Graph, ranges: Ranges, config: QuantizationConfig
) -> dict[int, QuantizationParams]:
    """Return the parameters for the output of each fused step but the last, which stays float."""
    grids: dict[int, QuantizationParams] = {}
    for step in fuse_graph(graph)[:-1]:
        if step.node.operator in _KEEP_VALUES:
            grids[step.output] = grids[step.node.inputs[0]]
        else:
            low, high = min(ranges[step.output][0], 0.0), max(ranges[step.output][1], 1e-6)
            scale = max(-low, high) / 127 if config.is_symmetric else (high - low) / 255
            grids[step.output] = QuantizationParams(
                scale, 128 if config.is_symmetric else round(-low / scale)
            )
    return grids
