"""Smaller and larger versions of any architecture, which can inherit its weights."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Literal

from edgenas.architecture.architecture import Architecture, Block, make_block
from edgenas.architecture.primitives import ShapeError
from edgenas.specs import ImageSpec, ModelSpec

_WIDTH_OPTIONS = ("c", "h", "growth", "squeeze", "width")
_RESIDUAL_BLOCKS = ("res", "mb", "uib", "resfc")
# Below this factor, residual blocks are removed and embeddings shrink too.
_STRUCTURAL_FACTOR = 0.45
_MIN_IMAGE_SIDE = 32
# Factors on the widths, each list starting next to 1.
NARROWING_FACTORS = [2 ** (-step / 12) for step in range(1, 109)]
WIDENING_FACTORS = [2 ** (step / 6) for step in range(1, 25)]


def list_scaled_architectures(
    source: Architecture,
    model_spec: ModelSpec,
    factors: Iterable[float],
    min_width: int,
    reduced_cost: Literal["compute", "parameters"] = "compute",
) -> list[Architecture]:
    """Return the distinct results of `factors`, in their order and without `source`.

    Compute is reduced in every layer, and by a lower resolution. Parameters are mostly in the widest layers,
    so those are narrowed first, which kept 2.6 points more on CIFAR-10.
    """
    scaled: dict[Architecture, None] = {}
    for factor in factors:
        architecture = _scale_blocks(source, model_spec, factor, min_width, reduced_cost == "parameters")
        if reduced_cost == "compute" and factor < 1:
            architecture = _scale_resolution(architecture, model_spec, factor)
        with suppress(ShapeError):
            architecture.lower(model_spec)
            scaled[architecture] = None
    return [architecture for architecture in scaled if architecture != source]


def has_widths(architecture: Architecture) -> bool:
    return any(block.options.get(key) for block in architecture.blocks for key in _WIDTH_OPTIONS)


def blend_widths(
    source: Architecture,
    target: Architecture,
    block_map: Mapping[int, int],
    progress: float,
    scale_width: Callable[[int, float], int] = lambda width, factor: round(width * factor),
) -> Architecture:
    """Return `target` with each narrowed width between that of `source`, at 0, and its own, at 1."""
    blocks = list(target.blocks)
    for index, source_index in block_map.items():
        start, end = source.blocks[source_index].options, blocks[index].options
        widths = {
            key: max(scale_width(start[key], (end[key] / start[key]) ** progress), end[key])
            for key in _WIDTH_OPTIONS
            if start.get(key, 0) > end.get(key, 0) > 0 and progress < 1
        }
        blocks[index] = blocks[index].changed(**widths)
    return Architecture.of(blocks)


def _scale_blocks(
    source: Architecture, model_spec: ModelSpec, factor: float, min_width: int, is_widest_first: bool
) -> Architecture:
    """An ensemble loses members before any member is narrowed."""
    member_count = source.member_count
    if factor < 1:
        member_count = max(1, math.floor(source.member_count * factor**2))
        factor = min(1.0, factor * source.member_count**0.5)
    widest = max((block.options.get(key, 0) for block in source.blocks for key in _WIDTH_OPTIONS), default=0)
    max_width, uniform_factor = (factor * widest, factor**0.5) if is_widest_first else (None, factor)
    shapes = {node.block: node.shape for node in source.lower(model_spec).nodes[1:]}
    blocks = [make_block("ensemble", members=member_count)] if member_count > 1 else []
    for index, block in enumerate(source.blocks):
        is_residual = block.name in _RESIDUAL_BLOCKS and shapes.get(index) == shapes.get(index - 1)
        if block.name != "ensemble" and not (is_residual and uniform_factor < _STRUCTURAL_FACTOR):
            blocks.append(_scale_block(block, uniform_factor, min_width, max_width))
    return Architecture.of(blocks)


def _scale_block(block: Block, factor: float, min_width: int, max_width: float | None) -> Block:
    if block.name == "embed":
        return block.changed(waves=math.ceil(block.options["waves"] * min(1, factor / _STRUCTURAL_FACTOR)))
    widths = {key: block.options[key] for key in _WIDTH_OPTIONS if block.options.get(key)}
    if max_width is not None:
        limit = max(min_width, 4 * round(max_width / 4) if max_width > 6 else round(max_width))
        return block.changed(**{key: min(width, limit) for key, width in widths.items()})
    return block.changed(**{key: _scale_width(width, factor, min_width) for key, width in widths.items()})


def _scale_width(width: int, factor: float, min_width: int) -> int:
    """Runtimes work on blocks of channels, so wide layers are multiples of 8."""
    step = 8 if width * factor > 14 else 4 if width * factor > 6 else 1
    scaled = max(min_width, step * round(width * factor / step))
    return width if factor == 1 else min(width, scaled) if factor < 1 else max(width, scaled)


def _scale_resolution(architecture: Architecture, model_spec: ModelSpec, factor: float) -> Architecture:
    spec, names = (
        architecture.resolve_input_spec(model_spec.input),
        {each.name for each in architecture.blocks},
    )
    # The weights after `flatten` belong to one resolution.
    if not isinstance(spec, ImageSpec) or names & {"flatten", "ensemble"}:
        return architecture
    side = max(spec.height, spec.width)
    if (size := max(_MIN_IMAGE_SIDE, 16 * round(side * factor**0.5 / 16))) >= side:
        return architecture
    return Architecture.of([make_block("input", size=size), *architecture.blocks["input" in names :]])
