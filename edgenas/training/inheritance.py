"""Starts a network from the compatible tensors of another."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import torch
from safetensors.numpy import load

from edgenas.architecture.architecture import Architecture, Block
from edgenas.architecture.network import Weights
from edgenas.architecture.primitives import Graph
from edgenas.specs import ModelSpec
from edgenas.training.network import DynamicNet


class InitialCheckpoint(NamedTuple):
    """Holds the files' content, since a Ray worker cannot read the run directory."""

    # A safetensors file for each fold, or one for all.
    folds: tuple[bytes, ...]
    # For the index of each block that inherits, the index of the checkpoint's block.
    block_map: Mapping[int, int]

    # If given, the weights are pretrained: they are loaded into the first graph, and pruned to the others.
    graphs: tuple[Graph, ...] = ()
    # The names of the layers that keep their inherited weights.
    frozen_layers: tuple[str, ...] = ()
    # False for the weights of an earlier run, which already suit this input and have an output layer.
    is_backbone: bool = True

    def create_net(self, graph: Graph, model_spec: ModelSpec, fold_index: int) -> DynamicNet:
        net = DynamicNet(self.graphs[0] if self.graphs else graph, model_spec)
        weights = load(self.folds[fold_index % len(self.folds)])
        if self.graphs and self.is_backbone and net.graph.nodes[0].channels == 1:
            weights["layers.block0_conv.weight"] = weights["layers.block0_conv.weight"].sum(1, keepdims=True)
        inherit_weights(net, weights, self.block_map)
        return net


def align_blocks(parent: Architecture, child: Architecture) -> dict[int, int]:
    """Map child indices to parent indices, in order, so that the most options agree. Earlier wins a tie."""
    # For each pair of suffixes, the best total similarity and its pairs.
    best = defaultdict[tuple[int, int], tuple[float, tuple[tuple[int, int], ...]]](lambda: (0.0, ()))
    for (i, new), (j, old) in product(
        reversed(list(enumerate(child.blocks))), reversed(list(enumerate(parent.blocks)))
    ):
        total, pairs = best[i + 1, j + 1]
        matched = [(total + _compute_similarity(old, new), ((i, j), *pairs))] if old.name == new.name else []
        best[i, j] = max([*matched, best[i, j + 1], best[i + 1, j]], key=lambda option: option[0])
    return dict(best[0, 0][1])


def _compute_similarity(old: Block, new: Block) -> float:
    """Widths do not count, since pruning changes them and a narrower block inherits all that it needs."""
    differences = [key for key in old.options if old.options[key] != new.options[key] and key != "h"]
    return 10 - sum(1 if key != "c" else 0.01 * ("h" not in old.options) for key in differences)


@torch.no_grad()
def inherit_weights(net: DynamicNet, weights: Weights, block_map: Mapping[int, int] | None = None) -> None:
    """Copy the leading channels and the kernel's center of each tensor that has the same block and role.

    New input channels and kernel taps are zero, so that a widened network computes what its parent did.
    """
    for name, tensor in net.state_dict().items():
        parent_name = re.sub(
            r"(?<=\.block)\d+",
            lambda index: str(block_map.get(int(index[0])) if block_map is not None else index[0]),
            name,
        )
        if (source := weights.get(parent_name)) is None or source.ndim != tensor.dim():
            continue
        sizes = list(map(min, source.shape, tensor.shape))
        tensor[: sizes[0]] = 0
        tensor[_get_overlap(tensor.shape, sizes)] = torch.tensor(source[_get_overlap(source.shape, sizes)])


def _get_overlap(shape: tuple[int, ...], sizes: list[int]) -> tuple[slice, ...]:
    starts = [
        (full - size) // 2 if axis > 1 else 0
        for axis, (full, size) in enumerate(zip(shape, sizes, strict=True))
    ]
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
