"""NAS-Bench-201 networks as graphs, in the form that ONNX Runtime executes."""

from collections.abc import Sequence
from functools import cache
from random import Random

from edgenas.architecture.primitives import Graph, Node
from edgenas.architecture.sampling import Sample
from edgenas.specs import ImageSpec, ModelSpec, Shape
from edgenas.tasks.regression import Regression

OPERATORS = ("skip_connect", "avg_pool_3x3", "nor_conv_1x1", "nor_conv_3x3")
EDGES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))


def build_graph(operators: Sequence[str], input_shape: Shape, output_count: int) -> Graph:
    """`operators` names the operator on each of a cell's EDGES."""
    graph = Graph()

    # ONNX Runtime eliminates common subexpressions, so each of these runs once for each input.
    @cache
    def add_relu(x: Node) -> Node:
        return graph.activation(x)

    @cache
    def add_pool(x: Node) -> Node:
        return graph.pool(x, 3, 1, average=True)

    @cache
    def add_sum(x: Node, y: Node) -> Node:
        return graph.add(x, y)

    def add_conv(x: Node, channels: int, kernel: int, stride: int = 1) -> Node:
        return graph.norm(graph.conv(add_relu(x), channels, kernel, stride))

    x = graph.norm(graph.conv(graph.input(input_shape), 16))
    for stage in range(3):
        if stage:
            shortcut = graph.conv(graph.pool(x, average=True), 2 * x.channels, 1)
            x = add_sum(shortcut, add_conv(add_conv(x, shortcut.channels, 3, 2), shortcut.channels, 3))
        for _ in range(5):
            nodes = {0: x}
            for (source, target), operator in zip(EDGES, operators, strict=True):
                output = nodes[source]
                if operator == "avg_pool_3x3":
                    output = add_pool(output)
                elif operator != "skip_connect":
                    output = add_conv(output, output.channels, int(operator[-1]))
                nodes[target] = add_sum(nodes[target], output) if target in nodes else output
            x = nodes[3]
    graph.linear(graph.global_pool(graph.activation(graph.norm(x))), output_count)
    return graph


def sample_cell_networks(input_shapes: Sequence[Shape], count: int) -> list[Sample]:
    """Return random networks that can be exported. They have no block architecture."""
    rng, samples = Random(0), []
    for index in range(count):
        channels, *size = shape = input_shapes[index % len(input_shapes)]
        input_spec = ImageSpec(*size, channels, (120.0,) * channels, (60.0,) * channels, tuple(size))
        graph = build_graph(rng.choices(OPERATORS, k=len(EDGES)), shape, 1)
        samples.append(Sample(None, ModelSpec(input_spec, Regression("mse")), graph))
    return samples
