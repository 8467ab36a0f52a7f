"""Mutations. Each changes the list of blocks in place; the space discards results that are not valid."""

from collections.abc import Callable
from math import log2
from random import Random
from typing import TYPE_CHECKING

from edgenas.architecture.architecture import Block, parse_block

if TYPE_CHECKING:
    from edgenas.architecture.space import BlockSpace

SERIES_REDUCTION = "conv(8,k=5,s=2)"
Mutation = Callable[["BlockSpace", list[Block], list[Block], Random], None]


def alter_option(space: "BlockSpace", frontend: list[Block], body: list[Block], rng: Random) -> None:
    """Moves the width of one block, or of a run of blocks, a step; or changes a block's other options."""
    if not body:
        return
    start = rng.randrange(len(body))
    if rng.random() < 0.4:
        replace_block(space, frontend, body, rng, start)
        return
    step = rng.choice((-1, 1))
    for index in range(start, start + 1 if rng.random() < 0.6 else rng.randint(start + 1, len(body))):
        block = body[index]
        widths = sorted(
            {each.options["c"] for each in space.blocks if each.name == block.name and "c" in each.options}
        )
        if widths:
            position = min(max(widths.index(block.options["c"]) + step, 0), len(widths) - 1)
            body[index] = block.changed(c=widths[position])


def swap_activation(space: "BlockSpace", frontend: list[Block], body: list[Block], rng: Random) -> None:
    activated = [index for index, block in enumerate(body) if "act" in block.options]
    if activated:
        activation = rng.choice(space.settings.activations)
        for index in activated if rng.random() < 0.3 else [rng.choice(activated)]:
            body[index] = body[index].changed(act=activation)


def add_block(space: "BlockSpace", frontend: list[Block], body: list[Block], rng: Random) -> None:
    index = rng.randint(0, len(body))
    body[index:index] = _sample_block(space, frontend, body[:index], rng)


def remove_block(space: "BlockSpace", frontend: list[Block], body: list[Block], rng: Random) -> None:
    if body:
        del body[rng.randrange(len(body))]


def replace_block(
    space: "BlockSpace", frontend: list[Block], body: list[Block], rng: Random, index: int | None = None
) -> None:
    if body:
        index = rng.randrange(len(body)) if index is None else index
        body[index : index + 1] = _sample_block(space, frontend, body[:index], rng)


def replace_frontend(space: "BlockSpace", frontend: list[Block], body: list[Block], rng: Random) -> None:
    """A waveform is far longer than a spectrum, so reductions are added to the body's start or removed."""
    shape = space.get_first_shape(frontend)
    frontend[0] = rng.choice(space.frontends)
    halvings = round(log2(shape[-1] / space.get_first_shape(frontend)[-1]))
    if len(shape) != 2 or abs(halvings) < 2:
        return
    if halvings < 0:
        body[:0] = [parse_block(SERIES_REDUCTION)] * -halvings
    while halvings > 0 and len(body) > space.settings.min_depth:
        reduced = space.get_output_shape(body[0], shape) or shape
        if len(reduced) < 2:
            break
        halvings, shape = halvings - round(log2(shape[-1] / reduced[-1])), reduced
        del body[0]


def _sample_block(
    space: "BlockSpace", frontend: list[Block], before: list[Block], rng: Random
) -> list[Block]:
    shape = space.get_first_shape(frontend)
    for block in before:
        shape = space.get_output_shape(block, shape) or shape
    weights = space.get_block_weights(shape, not before)
    return rng.choices(space.blocks, weights.tolist()) if weights.any() else []


FOUR_MUTATIONS: dict[Mutation, float] = {
    alter_option: 5,
    swap_activation: 0.7,
    add_block: 2.5,
    remove_block: 1.8,
}
