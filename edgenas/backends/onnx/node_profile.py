"""Each node's fraction of the latency, and the block of the architecture that it belongs to."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# ONNX Runtime adds prefixes and suffixes to the names of the nodes that it fuses or converts.
_BLOCK_PATTERN = re.compile(r"(?<![a-zA-Z0-9])(?:(b\d+)_\d+_[a-z]|(pre|post)_)")
# Inserted nodes that belong to the next block. Other inserted nodes belong to the previous one.
_INPUT_CONVERSIONS = {"ReorderInput", "MemcpyFromHost"}


class NodeProfile(NamedTuple):
    name: str
    operator: str
    # "pre", "b0", "b1", ... or "post". None in a file that edgenas did not write, or if names were lost.
    block: str | None
    fraction: float


def build_node_profiles(nodes: Sequence[tuple[str, str, float]]) -> list[NodeProfile]:
    """`nodes` holds each node's name, operator and duration, in execution order."""
    total = sum(duration for _, _, duration in nodes)
    return [
        NodeProfile(name, operator, block, duration / total)
        for (name, operator, duration), block in zip(nodes, _assign_blocks(nodes), strict=True)
    ]


def _assign_blocks(nodes: Sequence[tuple[str, str, float]]) -> list[str | None]:
    matches = [_BLOCK_PATTERN.search(name) for name, _, _ in nodes]
    unnamed = {operator for (_, operator, _), match in zip(nodes, matches, strict=True) if not match}
    # Old runtimes drop the names of the int8 layers that they fuse, so the blocks are unknown.
    if not any(match and match[1] for match in matches) or {"QLinearConv", "QGemm"} & unnamed:
        return [None] * len(nodes)
    named = [match and (match[1] or match[2]) for match in matches]
    blocks: list[str | None] = []
    previous = "pre"
    for index, (_, operator, _) in enumerate(nodes):
        previous = named[index] or previous
        is_conversion = operator in _INPUT_CONVERSIONS
        blocks.append(next(filter(None, named[index:]), previous) if is_conversion else previous)
    return blocks
