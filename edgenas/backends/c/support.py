"""Which operators and blocks the C back end runs."""

from contextlib import suppress

from edgenas.architecture.architecture import get_block_parameters, make_block, read_block
from edgenas.architecture.primitives import Graph, ShapeError
from edgenas.architecture.space_settings import SpaceSettings
from edgenas.errors import InputError

_ACTIVATIONS = ("relu", "relu6", "hswish")
_OPERATORS = (
    *("input", "conv", "linear", "norm", "max_pool", "avg_pool", "global_pool"),
    *("flatten", "unsqueeze", "dropout", "add", "concat"),
)


def find_unsupported_operator(graph: Graph) -> str | None:
    """Return the first operator that has no int8 kernel with an exact equivalent in TensorFlow Lite Micro."""
    flattened: set[int] = set()
    for node in graph.nodes:
        reads_flattened = not flattened.isdisjoint(node.inputs)
        if node.operator == "flatten" or (reads_flattened and node.operator != "linear"):
            flattened.add(node.id)
        if node.operator == "activation":
            if node.function not in _ACTIVATIONS:
                return node.function
        elif node.operator not in _OPERATORS:
            return node.operator
        elif node.operator == "add" and node.function == "mean":
            return "ensemble"
        elif node.groups > 1 and not node.groups == node.channels == graph.source(node).channels:
            return "grouped conv"
        elif reads_flattened and len(node.inputs) > 1:
            return f"{node.operator} after flatten"
    return None


def restrict_space(space: SpaceSettings) -> SpaceSettings:
    operators = tuple(text for text in space.operators if _is_block_supported(text, space.widths[0]))
    activations = tuple(name for name in space.activations if name in _ACTIVATIONS)
    if not (operators and activations):
        kind, names = ("activations", space.activations) if operators else ("operators", space.operators)
        raise InputError(f"A microcontroller target runs none of the space's {kind}: {', '.join(names)}")
    return space.model_copy(update={"operators": operators, "activations": activations})


def _is_block_supported(text: str, width: int) -> bool:
    """Lower the block for an image, a series and a vector. The space replaces its activation."""
    name, options = read_block(text)
    options.pop("act", None)
    block = make_block(name, **({"c": width} if "c" in get_block_parameters(name) else {}) | options)
    for shape in ((16, 32, 32), (16, 32), (16,)):
        with suppress(ShapeError):
            block.lower(graph := Graph(), graph.input(shape))
            if find_unsupported_operator(graph):
                return False
    return True
