"""An architecture as a vector, for the surrogate."""

from collections.abc import Sequence
from math import log2

import numpy as np

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_depth, count_node_macs, count_params
from edgenas.architecture.primitives import Graph

_LEVELS = 6


def compute_features(architecture: Architecture, graph: Graph, block_names: Sequence[str]) -> np.ndarray:
    """Totals, then the work, width and layers at each halving of the resolution, then counts of blocks."""
    side = graph.nodes[0].shape[-1]
    macs, widths, layers = [0] * _LEVELS, [0] * _LEVELS, [0] * _LEVELS
    receptive_field, stride, smooth, dropout, frequency = 1, 1, 0, 0.0, 0.0
    for node in graph.nodes[:-1]:
        if node.operator in ("conv", "linear"):
            halvings = round(log2(max(1, side / node.shape[-1]))) if node.dimensions else _LEVELS
            level = min(halvings, _LEVELS - 1)
            macs[level] += count_node_macs(graph, node)
            widths[level] = max(widths[level], node.channels)
            layers[level] += 1
        if node.dimensions:
            receptive_field, stride = receptive_field + (node.kernel - 1) * stride, stride * node.stride
        smooth += node.operator == "activation" and node.function != "relu"
        dropout += node.rate * (node.operator == "dropout")
        frequency += node.rate * (node.operator == "periodic")
    sizes = [
        sum(macs),
        count_params(graph),
        side,
        receptive_field,
        stride,
        graph.source(graph.nodes[-1]).channels,
        frequency,
    ]
    names = [block.name for block in architecture.blocks]
    return np.array(
        [
            *(log2(1 + size) for size in sizes),
            *(count_depth(graph), smooth, dropout),
            *(work / max(1, sum(macs)) for work in macs),
            *(width**0.5 for width in widths),
            *layers,
            *(names.count(name) for name in block_names),
        ]
    )
