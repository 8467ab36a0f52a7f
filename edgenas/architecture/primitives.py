"""The small graph that every block lowers to. DynamicNet, the ONNX writer and the costs read only this."""

from collections import Counter
from dataclasses import dataclass, field
from math import prod
from typing import Literal, NamedTuple

from edgenas.errors import InputError
from edgenas.specs import Shape

Operator = Literal[
    "input",
    "conv",
    "linear",
    "norm",
    "activation",
    "max_pool",
    "avg_pool",
    "global_pool",
    "flatten",
    "unsqueeze",
    "dropout",
    "add",
    "scale",
    "concat",
    "periodic",
]
ACTIVATIONS = ("relu", "relu6", "hswish", "silu", "gelu", "tanh", "sigmoid")
NORM_EPSILON = 1e-5


class ShapeError(InputError):
    """A block cannot follow what comes before it."""


class Node(NamedTuple):
    """One operation and its output. Shapes are channels first, without the batch: (C,), (C, T), (C, H, W)."""

    id: int
    operator: Operator
    inputs: tuple[int, ...]
    shape: Shape
    # The index of the block that it belongs to.
    block: int
    kernel: int = 1
    stride: int = 1
    padding: int = 0
    groups: int = 1
    bias: bool = False
    function: str = ""
    rate: float = 0.0
    # What the layer does in its block, such as "shortcut". Checkpoints name its tensors by this.
    role: str = ""

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def dimensions(self) -> int:
        """The number of spatial dimensions: 0 for a vector, 1 for a series, 2 for an image."""
        return len(self.shape) - 1

    @property
    def elements(self) -> int:
        return prod(self.shape)

    def planar(self, value: int, neutral: int) -> tuple[int, int]:
        """A kernel, stride or padding as (height, width)."""
        return (value if self.dimensions == 2 else neutral, value)


@dataclass
class Graph:
    """Nodes in the order they run. Each method adds a node, infers its shape and returns it."""

    nodes: list[Node] = field(default_factory=list)
    block: int = 0

    def source(self, node: Node) -> Node:
        return self.nodes[node.inputs[0]]

    def list_output_nodes(self) -> list[Node]:
        """Return the last linear layer, or that of each member of an ensemble."""
        last = self.nodes[-1]
        return [self.nodes[index] for index in last.inputs] if last.function == "mean" else [last]

    def get_layer_names(self) -> dict[int, str]:
        """Return "BLOCK_ROLE" by node ID, for the nodes with tensors. A norm is named after its layer."""
        names: dict[int, str] = {}
        counts, output_ids = Counter[str](), {node.id for node in self.list_output_nodes()}
        for node in filter(self.weight_shapes, self.nodes):
            source = self.source(node)
            source = self.source(source) if source.operator == "max_pool" else source
            if node.id in output_ids:
                name = "output"
            elif node.operator == "norm" and source.block == node.block and source.id in names:
                name = f"{names[source.id]}_norm"
            else:
                name = f"block{node.block}_{node.role or node.operator}"
            counts[name] += 1
            names[node.id] = name if counts[name] == 1 else f"{name}{counts[name]}"
        return names

    def weight_shapes(self, node: Node) -> dict[str, Shape]:
        """The node's trained tensors. A series is convolved as an image of height 1."""
        if node.operator in ("conv", "linear"):
            fan_in = self.source(node).channels // node.groups
            window = node.planar(node.kernel, 1) if node.operator == "conv" else ()
            shapes: dict[str, Shape] = {"weight": (node.channels, fan_in, *window)}
            return shapes | {"bias": (node.channels,)} if node.bias else shapes
        if node.operator == "norm":
            return dict.fromkeys(
                ("weight", "bias") if node.function == "scale" else ("bias",), (node.channels,)
            )
        if node.operator == "periodic":
            return dict.fromkeys(("weight", "bias"), (self.source(node).channels, node.kernel))
        return {}

    def input(self, shape: Shape) -> Node:
        return self._add("input", (), shape)

    def conv(
        self,
        x: Node,
        channels: int,
        kernel: int = 3,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
        role: str = "",
    ) -> Node:
        """Odd kernels are padded to keep the size; even ones are not padded."""
        padding = kernel // 2 if kernel % 2 else 0
        if x.channels % groups or channels % groups:
            raise ShapeError(f"{groups} groups do not divide {x.channels} and {channels} channels")
        shape = (channels, *_compute_window_shape(x, kernel, stride, padding))
        return self._add("conv", (x,), shape, kernel, stride, padding, groups, bias, role=role)

    def linear(self, x: Node, features: int, bias: bool = True) -> Node:
        return self._add("linear", (_require_vector(x),), (features,), bias=bias)

    def norm(self, x: Node, learn_scale: bool = True) -> Node:
        """Batch normalisation. Without a learnt scale it keeps order, and so commutes with max pooling."""
        return self._add("norm", (x,), x.shape, function="scale" if learn_scale else "shift")

    def activation(self, x: Node, function: str = "relu") -> Node:
        return self._add("activation", (x,), x.shape, function=function)

    def pool(self, x: Node, kernel: int = 2, stride: int = 2, average: bool = False) -> Node:
        padding = kernel // 2 if kernel % 2 else 0
        shape = (x.channels, *_compute_window_shape(x, kernel, stride, padding))
        return self._add("avg_pool" if average else "max_pool", (x,), shape, kernel, stride, padding)

    def global_pool(self, x: Node, function: Literal["mean", "max"] = "mean") -> Node:
        return self._add("global_pool", (_require_spatial(x),), (x.channels,), function=function)

    def flatten(self, x: Node) -> Node:
        return self._add("flatten", (_require_spatial(x),), (x.elements,))

    def unsqueeze(self, x: Node) -> Node:
        """A series as an image of one channel."""
        if x.dimensions != 1:
            raise ShapeError("it needs a series or a spectrogram")
        return self._add("unsqueeze", (x,), (1, *x.shape))

    def dropout(self, x: Node, rate: float) -> Node:
        return self._add("dropout", (x,), x.shape, rate=rate)

    def add(self, x: Node, y: Node) -> Node:
        if x.shape != y.shape:
            raise ShapeError(f"shapes {x.shape} and {y.shape} cannot be added")
        return self._add("add", (x, y), x.shape)

    def mean(self, *members: Node) -> Node:
        """The outputs of an ensemble's members, each of which is trained on its own loss."""
        return self._add("add", members, members[0].shape, function="mean")

    def scale(self, x: Node, gate: Node) -> Node:
        """Multiplies each channel of x by one element of the vector `gate`."""
        if gate.shape != (x.channels,):
            raise ShapeError(f"a gate of shape {gate.shape} cannot scale {x.channels} channels")
        return self._add("scale", (x, gate), x.shape)

    def concat(self, *parts: Node) -> Node:
        if len({part.shape[1:] for part in parts}) > 1:
            raise ShapeError("only parts of the same size can be concatenated")
        return self._add("concat", parts, (sum(part.channels for part in parts), *parts[0].shape[1:]))

    def periodic(self, x: Node, waves: int, frequency: float) -> Node:
        """cos(w·x + b) for each feature, with `waves` learnt frequencies that start around `frequency`."""
        return self._add("periodic", (_require_vector(x),), (x.channels * waves,), waves, rate=frequency)

    def _add(
        self,
        operator: Operator,
        inputs: tuple[Node, ...],
        shape: Shape,
        kernel: int = 1,
        stride: int = 1,
        padding: int = 0,
        groups: int = 1,
        bias: bool = False,
        function: str = "",
        rate: float = 0.0,
        role: str = "",
    ) -> Node:
        sources = tuple([node.id for node in inputs])
        options = (kernel, stride, padding, groups, bias, function, rate, role)
        self.nodes.append(Node(len(self.nodes), operator, sources, shape, self.block, *options))
        return self.nodes[-1]


def _require_vector(x: Node) -> Node:
    if x.dimensions:
        raise ShapeError("it needs a vector; put gap or flatten before it")
    return x


def _require_spatial(x: Node) -> Node:
    if not x.dimensions:
        raise ShapeError("it needs an image or a series, not a vector")
    return x


def _compute_window_shape(x: Node, kernel: int, stride: int, padding: int) -> Shape:
    sizes = tuple([(size + 2 * padding - kernel) // stride + 1 for size in _require_spatial(x).shape[1:]])
    if min(sizes) < 1:
        raise ShapeError(f"a window of {kernel} does not fit an input of size {x.shape[1:]}")
    return sizes
