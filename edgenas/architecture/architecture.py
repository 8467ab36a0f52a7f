"""Architectures as immutable values, their text form, and their lowering to a graph."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

from edgenas.architecture.blocks import BLOCKS
from edgenas.architecture.frontend import get_feature_shape
from edgenas.architecture.frontend_blocks import FRONTEND_BLOCKS, apply_frontend_block
from edgenas.architecture.primitives import ACTIVATIONS, Graph, Node, ShapeError
from edgenas.errors import InputError, make_unknown_name_error
from edgenas.specs import InputSpec, ModelSpec, Shape

MAX_BLOCKS = 500
MAX_NUMBER = 8192
_BLOCK = re.compile(r"\s*(\w+)(?:\s*\(([^()]*)\))?[\s,]*")
_CHOICES = {"act": ACTIVATIONS, "pool": ("none", "max", "avg"), "norm": ("0", "1")}


@dataclass(frozen=True)
class Block:
    """Identified by its text, which leaves out the options that have their default value."""

    text: str
    name: str = field(compare=False)
    options: dict[str, Any] = field(compare=False)

    def changed(self, **options: Any) -> "Block":
        return make_block(self.name, **(self.options | options))

    def lower(self, graph: Graph, x: Node) -> Node:
        return BLOCKS[self.name](graph, x, **self.options)


@dataclass(frozen=True)
class Architecture:
    """Blocks in sequence. Global average pooling, if needed, and the output layer follow them."""

    text: str
    blocks: tuple[Block, ...] = field(compare=False, repr=False)

    @staticmethod
    def of(blocks: Iterable[Block]) -> "Architecture":
        blocks = tuple(blocks)
        return Architecture(" ".join([block.text for block in blocks]) or "linear", blocks)

    @staticmethod
    def parse(text: str) -> "Architecture":
        written = [] if text.strip().lower() == "linear" else split_blocks(text)
        return Architecture.of(parse_block(block) for block in written)

    def __str__(self) -> str:
        return self.text

    @property
    def member_count(self) -> int:
        return self.blocks[0].options["members"] if self.blocks and self.blocks[0].name == "ensemble" else 1

    def resolve_input_spec(self, dataset_spec: InputSpec) -> InputSpec:
        """What the model takes: the data's own input, unless the first block chooses a front end."""
        if not self.blocks or self.blocks[0].name not in FRONTEND_BLOCKS:
            return dataset_spec
        return apply_frontend_block(self.blocks[0].name, self.blocks[0].options, dataset_spec)

    def resolve_model_spec(self, dataset_spec: ModelSpec) -> ModelSpec:
        return ModelSpec(self.resolve_input_spec(dataset_spec.input), dataset_spec.task)

    def lower(self, model_spec: ModelSpec) -> Graph:
        """The returned graph is shared, and must not be changed."""
        return _lower(
            self, get_feature_shape(self.resolve_input_spec(model_spec.input)), model_spec.task.outputs
        )


@lru_cache(maxsize=4096)
def _lower(architecture: Architecture, shape: Shape, outputs: int) -> Graph:
    graph = Graph()
    features, blocks = graph.input(shape), architecture.blocks
    count = architecture.member_count
    members = [_lower_member(graph, features, blocks, outputs) for _ in range(count)]
    if count > 1:
        graph.mean(*members)
    return graph


def _lower_member(graph: Graph, x: Node, blocks: tuple[Block, ...], outputs: int) -> Node:
    for index, block in enumerate(blocks):
        graph.block = index
        try:
            x = block.lower(graph, x)
        except ShapeError as error:
            raise ShapeError(f"Block {index + 1}, {block.text}, cannot be used there: {error}") from None
    graph.block = len(blocks)
    return graph.linear(graph.global_pool(x) if x.dimensions else x, outputs)


def split_blocks(text: str) -> list[str]:
    written = [match.group() for match in _BLOCK.finditer(text)]
    if not written or "".join(written) != text:
        raise InputError(
            f"{text[:80]!r} is not an architecture; write blocks as in 'conv(16) res(32,s=2) gap'"
        )
    if len(written) > MAX_BLOCKS:
        raise InputError(f"An architecture has at most {MAX_BLOCKS} blocks")
    return written


def read_block(text: str) -> tuple[str, dict[str, Any]]:
    """A block's name and the options that its text gives, which need not be all that it requires."""
    match = _BLOCK.fullmatch(text)
    if not match:
        raise InputError(f"{text[:80]!r} is not one block, such as 'conv(16,s=2)'")
    name = match[1] if match[1] in BLOCKS else match[1].lower()
    parameters = get_block_parameters(name)
    arguments = [part.strip().lower() for part in (match[2] or "").split(",") if part.strip()]
    if len(arguments) > len(parameters):
        raise InputError(f"{text.strip()}: {name} takes {', '.join(parameters) or 'no options'}")
    options = {}
    for positional, argument in zip(parameters, arguments, strict=False):
        key, _, value = (part.strip() for part in argument.rpartition("="))
        key = key or positional
        if key not in parameters:
            raise make_unknown_name_error(f"option of {name}", key, parameters)
        options[key] = _read_value(name, parameters[key], value)
    return name, options


def parse_block(text: str) -> Block:
    name, options = read_block(text)
    return make_block(name, **options)


def make_block(name: str, **options: Any) -> Block:
    written, complete = [], {}
    for key, parameter in get_block_parameters(name).items():
        required = parameter.default is parameter.empty
        if required and key not in options:
            raise InputError(f"The block {name} needs a value for {key}")
        complete[key] = value = options.get(key, parameter.default)
        if required or value != parameter.default:
            written.append(f"{'' if required else key + '='}{str(value).removesuffix('.0')}")
    return Block(f"{name}({','.join(written)})" if written else name, name, complete)


def get_block_parameters(name: str) -> dict[str, inspect.Parameter]:
    if name not in BLOCKS:
        raise make_unknown_name_error("block", name, BLOCKS)
    return _inspect_parameters(BLOCKS[name])


@cache
def _inspect_parameters(lowering: Callable[..., Node]) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(lowering).parameters.items())[2:])


def _read_value(block: str, parameter: inspect.Parameter, text: str) -> object:
    key = parameter.name
    if key in _CHOICES and text not in _CHOICES[key]:
        raise make_unknown_name_error(f"{key} of {block}", text, _CHOICES[key])
    if isinstance(parameter.default, str):
        return text
    fractional = parameter.annotation in (float, "float") or isinstance(parameter.default, float)
    if re.fullmatch(r"\d*\.?\d+" if fractional else r"\d+", text) and float(text) <= MAX_NUMBER:
        number = float(text) if fractional else int(text)
        if number > 0 or key in _CHOICES or parameter.default == 0:
            return number
    kind = "number" if fractional else "whole number"
    raise InputError(f"{key} of {block} must be a positive {kind} up to {MAX_NUMBER}, not {text!r}")
