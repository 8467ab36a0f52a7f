"""Parameters, multiply-accumulates, depth and memory of a graph."""

from collections.abc import Iterable
from math import prod

from edgenas.architecture.frontend import count_frontend_bytes, count_frontend_table_bytes
from edgenas.architecture.fusion import fuse_graph
from edgenas.architecture.primitives import Graph, Node
from edgenas.specs import InputSpec


def count_params(graph: Graph, nodes: Iterable[Node] | None = None) -> int:
    nodes = graph.nodes if nodes is None else nodes
    return sum([prod(shape) for node in nodes for shape in graph.weight_shapes(node).values()])


def count_node_macs(graph: Graph, node: Node) -> int:
    if node.operator in ("conv", "linear"):
        return node.elements * (graph.source(node).channels // node.groups) * node.kernel**node.dimensions
    return node.elements if node.operator == "periodic" else 0


def count_macs(graph: Graph, nodes: Iterable[Node] | None = None) -> int:
    return sum([count_node_macs(graph, node) for node in (graph.nodes if nodes is None else nodes)])


def count_depth(graph: Graph) -> int:
    """Convolutions and linear layers on the longest path, as in the name ResNet-20."""
    depths: list[int] = []
    for node in graph.nodes:
        before = max([depths[source] for source in node.inputs], default=0)
        depths.append(before + (node.operator in ("conv", "linear")))
    return depths[-1]


def compute_peak_ram_bytes(graph: Graph, source: InputSpec, bytes_per_value: int) -> int:
    """The most activation memory that is live at once, with the input and a spectrum's tables."""
    steps = fuse_graph(graph)
    last_read = {tensor: index for index, step in enumerate(steps) for tensor in step.node.inputs}
    live: dict[int, int] = {}
    peak = 0
    for index, step in enumerate(steps):
        held = sum(live.values())
        live = {tensor: size for tensor, size in live.items() if last_read.get(tensor, 0) > index}
        pooled = step.pool.elements if step.pool else 0
        peak = max(peak, held + step.node.elements, sum(live.values()) + step.node.elements + pooled)
        live[step.output] = pooled or step.node.elements
    return max(peak * bytes_per_value, count_frontend_bytes(source)) + count_frontend_table_bytes(source)


def estimate_training_cost(graph: Graph) -> float:
    """What training on one sample costs, in the time of one multiply-accumulate of a dense convolution."""
    macs = [count_node_macs(graph, node) * (8 if node.groups > 1 else 1) for node in graph.nodes]
    return sum(macs) + 35.0 * sum([node.elements for node in graph.nodes])
