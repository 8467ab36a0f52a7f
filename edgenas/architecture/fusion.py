"""Which primitives run as one step in the exported model."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from edgenas.architecture.primitives import Graph, Node

_CLAMPS = ("relu", "relu6")


class FusedStep(NamedTuple):
    """A node with what is folded into it. Its output is that of the node whose id is `output`."""

    node: Node
    output: int
    norm: Node | None = None
    clamp: Node | None = None
    # A max pool that training applies before the norm, and the exported model after the clamp.
    pool: Node | None = None


def fuse_graph(graph: Graph) -> list[FusedStep]:
    readers = defaultdict(list)
    for node in graph.nodes:
        for source in node.inputs:
            readers[source].append(node)

    def find_only_reader(node: Node | None, operator: str, functions: tuple[str, ...]) -> Node | None:
        found = readers[node.id] if node else []
        matches = len(found) == 1 and found[0].operator == operator and found[0].function in functions
        return found[0] if matches else None

    steps: list[FusedStep] = []
    folded: set[int] = set()
    for node in graph.nodes:
        if node.id in folded:
            continue
        pool = norm = clamp = None
        if node.operator in ("conv", "linear"):
            pool = find_only_reader(node, "max_pool", ("",))
            norm = find_only_reader(pool, "norm", ("shift",))
            if norm is None:
                pool, norm = None, find_only_reader(node, "norm", ("scale", "shift"))
        if node.operator in ("conv", "linear", "add"):
            clamp = find_only_reader(norm or node, "activation", _CLAMPS)
        folded.update([part.id for part in (pool, norm, clamp) if part])
        steps.append(FusedStep(node, (clamp or norm or node).id, norm, clamp, pool))
    return steps


def get_inference_signature(graph: Graph) -> Hashable:
    """Return a value that is equal for graphs that differ only in dropout and in folded norms."""
    indices: dict[int, int] = {}
    steps: list[Hashable] = []
    for node, output, _, clamp, pool in fuse_graph(graph):
        inputs = tuple([indices[source] for source in node.inputs])
        if node.operator != "dropout":
            fused = (clamp and clamp.function, pool and (pool.kernel, pool.stride))
            steps.append((node._replace(id=0, inputs=inputs, block=0, bias=False, rate=0, role=""), fused))
        indices[output] = inputs[0] if node.operator == "dropout" else len(steps)
    return tuple(steps)
