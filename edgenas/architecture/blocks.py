"""The blocks. Each is one function that lowers to primitives; its parameters are its text form's."""

from collections.abc import Callable

from edgenas.architecture.primitives import Graph, Node, ShapeError

MAX_MEMBERS = 32
BLOCKS: dict[str, Callable[..., Node]] = {}


def register_block[Lowering: Callable[..., Node]](name: str) -> Callable[[Lowering], Lowering]:
    """Adds `function(graph, x, ...) -> Node` as a block. A parameter named `c` is its width."""

    def register(lowering: Lowering) -> Lowering:
        BLOCKS[name] = lowering
        return lowering

    return register


def _conv_norm(graph: Graph, x: Node, c: int, k: int, s: int = 1, groups: int = 1, role: str = "") -> Node:
    return graph.norm(graph.conv(x, c, k, s, groups, role=role))


@register_block("input")
def input_size(graph: Graph, x: Node, size: int) -> Node:
    """The longer side of the image that the model takes."""
    if graph.block > 0:
        raise ShapeError("it must come first")
    return x


@register_block("ensemble")
def ensemble(graph: Graph, x: Node, members: int) -> Node:
    """The whole network this many times over, with the logits averaged."""
    if graph.block > 0 or not 2 <= members <= MAX_MEMBERS:
        raise ShapeError(f"it must come first, with 2 to {MAX_MEMBERS} members")
    return x


@register_block("conv")
def conv(
    graph: Graph,
    x: Node,
    c: int,
    k: int = 3,
    s: int = 1,
    pool: str = "none",
    norm: int = 1,
    act: str = "relu",
) -> Node:
    x = graph.conv(x, c, k, s, bias=not norm)
    if pool == "max":
        # Pooling before the norm leaves it a quarter of the values to train on.
        x = graph.pool(x)
    if norm:
        x = graph.norm(x, learn_scale=pool != "max")
    x = graph.activation(x, act)
    return graph.pool(x, average=True) if pool == "avg" else x


@register_block("res")
def residual(graph: Graph, x: Node, c: int, k: int = 3, s: int = 1, act: str = "relu", h: int = 0) -> Node:
    branch = _conv_norm(graph, graph.activation(_conv_norm(graph, x, h or c, k, s), act), c, k)
    shortcut = x if branch.shape == x.shape else _conv_norm(graph, x, c, 1, s, role="shortcut")
    return graph.activation(graph.add(branch, shortcut), act)


@register_block("sep")
def separable(graph: Graph, x: Node, c: int, k: int = 3, s: int = 1, act: str = "relu") -> Node:
    x = graph.activation(_conv_norm(graph, x, x.channels, k, s, x.channels, "depthwise"), act)
    return graph.activation(_conv_norm(graph, x, c, 1, role="project"), act)


@register_block("mb")
def inverted_residual(
    graph: Graph, x: Node, c: int, e: int = 3, k: int = 3, s: int = 1, act: str = "relu", h: int = 0
) -> Node:
    """`h`, if given, is the hidden width in place of `e` times the input's."""
    hidden = x
    if h or e > 1:
        hidden = graph.activation(_conv_norm(graph, x, h or x.channels * e, 1, role="expand"), act)
    hidden = graph.activation(
        _conv_norm(graph, hidden, hidden.channels, k, s, hidden.channels, "depthwise"), act
    )
    return _project(graph, hidden, x, c)


@register_block("uib")
def universal_inverted_residual(
    graph: Graph, x: Node, c: int, h: int, pre: int = 0, k: int = 0, s: int = 1, act: str = "relu"
) -> Node:
    """MobileNetV4's block. `pre` and `k` are the depthwise kernels before and after the expansion, or 0."""
    hidden = _conv_norm(graph, x, x.channels, pre, 1 if k else s, x.channels, "pre") if pre else x
    hidden = graph.activation(_conv_norm(graph, hidden, h, 1, 1 if pre or k else s, role="expand"), act)
    if k:
        hidden = graph.activation(_conv_norm(graph, hidden, h, k, s, h, "depthwise"), act)
    return _project(graph, hidden, x, c)


def _project(graph: Graph, hidden: Node, x: Node, c: int) -> Node:
    projected = _conv_norm(graph, hidden, c, 1, role="project")
    return graph.add(projected, x) if projected.shape == x.shape else projected


@register_block("dense")
def densely_connected(graph: Graph, x: Node, growth: int, n: int = 2, act: str = "relu") -> Node:
    for _ in range(n):
        x = graph.concat(x, conv(graph, x, growth, act=act))
    return x


@register_block("branch")
def branch(graph: Graph, x: Node, squeeze: int, width: int, n: int = 1, act: str = "relu") -> Node:
    """HiveNAS's compound block: a 1x1 convolution, then n of 3x3, joined to the input."""
    side = graph.conv(x, squeeze, 1, bias=True)
    for _ in range(n):
        side = conv(graph, side, width, act=act)
    return graph.concat(x, side)


@register_block("se")
def squeeze_and_excite(graph: Graph, x: Node, r: int = 4) -> Node:
    hidden = graph.activation(graph.linear(graph.global_pool(x), max(4, x.channels // r)))
    return graph.scale(x, graph.activation(graph.linear(hidden, x.channels), "sigmoid"))


@register_block("skip")
def skip(graph: Graph, x: Node, n: int) -> Node:
    """Adds what entered the last n blocks, pooled and projected to fit."""
    start = [node for node in graph.nodes if node.block < graph.block - n or node.id == 0][-1]
    if not x.dimensions:
        raise ShapeError("it needs an image or a series, not a vector")
    while start.shape[-1] > x.shape[-1]:
        start = graph.pool(start, average=True)
    return graph.add(x, start if start.channels == x.channels else _conv_norm(graph, start, x.channels, 1))


@register_block("pool")
def max_pool(graph: Graph, x: Node, k: int = 2, s: int = 2) -> Node:
    return graph.pool(x, k, s)


@register_block("avgpool")
def average_pool(graph: Graph, x: Node, k: int = 2, s: int = 2) -> Node:
    return graph.pool(x, k, s, average=True)


@register_block("gap")
def global_average_pool(graph: Graph, x: Node) -> Node:
    return graph.global_pool(x)


@register_block("gmp")
def global_max_pool(graph: Graph, x: Node) -> Node:
    return graph.global_pool(x, "max")


@register_block("flatten")
def flatten(graph: Graph, x: Node) -> Node:
    return graph.flatten(x)


@register_block("plane")
def plane(graph: Graph, x: Node) -> Node:
    return graph.unsqueeze(x)


@register_block("fc")
def fully_connected(graph: Graph, x: Node, c: int, norm: int = 1, act: str = "relu") -> Node:
    x = graph.linear(x, c, bias=not norm)
    return graph.activation(graph.norm(x) if norm else x, act)


@register_block("resfc")
def residual_fully_connected(graph: Graph, x: Node, c: int, act: str = "relu") -> Node:
    return graph.add(graph.linear(fully_connected(graph, x, c, act=act), x.channels), x)


@register_block("embed")
def periodic_embedding(graph: Graph, x: Node, waves: int, f: float = 1.0) -> Node:
    """Each feature beside waves of it, which let a small network learn sharp functions of one column."""
    return graph.concat(x, graph.periodic(x, waves, f))


@register_block("norm")
def normalization(graph: Graph, x: Node) -> Node:
    return graph.norm(x)


@register_block("dropout")
def dropout(graph: Graph, x: Node, p: float) -> Node:
    if p >= 1:
        raise ShapeError("its rate must be under 1")
    return graph.dropout(x, p)


@register_block("identity")
def identity(graph: Graph, x: Node) -> Node:
    return x
