"""Families of networks that are known to train well, adapted to the input and scaled to a budget."""

import re
from bisect import bisect_left
from collections.abc import Callable

from edgenas.architecture.architecture import Architecture, Block, parse_block
from edgenas.architecture.mutations import SERIES_REDUCTION
from edgenas.architecture.space import BlockSpace

# Widths are relative. The most dependable family comes first.
_IMAGE = (
    "conv(8,pool=max) conv(16,pool=max) conv(24) conv(32,pool=max) conv(32) gap",
    "conv(8,pool=max) conv(16) conv(16,pool=max) res(16) conv(24,pool=max) conv(32) gap",
    "conv(8) conv(12,pool=max) res(12) conv(16,pool=max) res(16) conv(24,pool=max) conv(24) gap",
    "conv(8,pool=max) conv(16,s=2) conv(24) conv(36,s=2) conv(36) gap",
    "conv(8,pool=max) conv(16,pool=max) res(16) conv(32,pool=max) res(32) gap",
    "conv(12,s=2) conv(16,s=2) conv(24) conv(36,s=2) conv(36) gap",
    "conv(8,pool=max) conv(16,pool=max) conv(32,pool=max) flatten",
    "conv(8,s=2) sep(16,s=2) sep(24) sep(32,s=2) sep(48) gap",
)
_SERIES = (
    "conv(8,k=5,s=2) sep(12,k=9,s=2) sep(16,k=9,s=2) sep(20,k=9) gap",
    "conv(8,k=5,s=2) conv(8,k=5,s=2) conv(12,s=2) conv(16,s=2) gap",
    "conv(8) res(8,s=2) res(12,s=2) res(16,s=2) gap",
    "conv(8,k=1) sep(8,k=9,s=2) sep(8,k=9) sep(12,k=9,s=2) sep(12,k=9) gap",
    "conv(8,k=5,pool=max) conv(12,k=5,pool=max) conv(16) gap",
)
# For budgets that leave room for few of the families above. These keep their first reduction on any input.
_LOW_COST = (
    "conv(8,s=2) conv(16,s=2) conv(24,s=2) conv(32) gap",
    "conv(8,k=2,s=2) conv(8,s=2) sep(16,s=2) sep(24) gap",
    "conv(8,s=2) sep(8,s=2) flatten",
    "pool conv(8,s=2) sep(16,s=2) gap",
)
# For classes that differ in a few pixels, which the families above pool away.
_FINE = "conv(8) conv(16,pool=max) conv(16) gap"
_MIN_FAMILY_COUNT = 3
_SUFFICIENT_WIDTH = 64
# The distances that an anomaly detector learns have no noise, so dropout only adds error.
_DISTANCE = ("fc(8) fc(6)", "fc(8)", "fc(8) resfc(8)", "fc(8) fc(4) fc(4)", "embed(2) fc(8) fc(8)")
_TABLE = (
    "fc(8) dropout(0.1) fc(8) dropout(0.1)",
    "embed(8) fc(8) dropout(0.1) fc(8) dropout(0.1)",
    "linear",
    "fc(8,norm=0) dropout(0.5)",
    "embed(4) fc(8) dropout(0.25)",
    "embed(16) fc(8) dropout(0.1) resfc(8) dropout(0.1) fc(4)",
)
_SCALES = [2 ** (step / 6) for step in range(-12, 31)]
_REDUCTION = re.compile(r",(s=2|pool=max)")


def scale_families(space: BlockSpace, fits: Callable[[Architecture], bool]) -> list[Architecture]:
    """The widest member of each family that fits and lies in the space."""
    templates = {"image": _IMAGE, "table": _TABLE}.get(space.model_spec.input.kind, _SERIES)
    found: list[Architecture] = []
    low_cost = () if templates is _TABLE else _LOW_COST
    if getattr(space.model_spec.task, "learns_distance", False):
        templates = _DISTANCE
    for index, template in enumerate([*templates, *low_cost]):
        if template in low_cost and len(found) >= _MIN_FAMILY_COUNT:
            break
        # Families take turns at the first front ends.
        frontends = space.frontends[::-1][index % min(3, len(space.frontends) or 1) :]
        found += _scale_at_best_frontend(
            template, space, [[frontend] for frontend in frontends] or [[]], fits
        )
    return list(dict.fromkeys(found))


def scale_fine_family(space: BlockSpace, fits: Callable[[Architecture], bool]) -> list[Architecture]:
    """Return the widest fitting network with two convolutions at the highest resolution, if there is one."""
    return _scale_at_best_frontend(_FINE, space, [space.frontends[-1:]], fits)


def fill_budget(
    architecture: Architecture, space: BlockSpace, fits: Callable[[Architecture], bool]
) -> Architecture:
    """Spends what even scaling left of the budget, on whichever block has grown least."""
    blocks = list(architecture.blocks)
    first = {index: block.options["c"] for index, block in enumerate(blocks) if "c" in block.options}
    growing = list(first)
    while growing:
        index = min(growing, key=lambda index: blocks[index].options["c"] / first[index])
        wider = sorted(c for c in space.settings.widths if blocks[index].options["c"] < c <= 2 * first[index])
        # Runtimes work on blocks of channels, so the width after the next can be the faster one.
        for width in wider[:2]:
            grown = Architecture.of([*blocks[:index], blocks[index].changed(c=width), *blocks[index + 1 :]])
            if grown in space and fits(grown):
                blocks = list(grown.blocks)
                break
        else:
            growing.remove(index)
    return Architecture.of(blocks)


def _scale_at_best_frontend(
    template: str, space: BlockSpace, frontends: list[list[Block]], fits: Callable[[Architecture], bool]
) -> list[Architecture]:
    """Takes the next front end for as long as the network is starved of width and gains some by it."""
    best: list[Architecture] = []
    best_width = -1
    for frontend in frontends:
        if best and frontend and frontend[0].name == "waveform":
            # Audio without a spectrum is a last resort, however wide its network could be.
            break
        blocks = _adapt_template(template, space, frontend)
        members = dict.fromkeys(
            Architecture.of([*frontend, *_scale_widths(blocks, scale, space)]) for scale in _SCALES
        )
        valid = [member for member in members if member in space]
        if fitting := bisect_left(valid, True, key=lambda member: not fits(member)):
            width = max((block.options.get("c", 0) for block in valid[fitting - 1].blocks), default=0)
            if width <= best_width:
                break
            best, best_width = [valid[fitting - 1]], width
            if width >= _SUFFICIENT_WIDTH:
                break
    return best


def _adapt_template(template: str, space: BlockSpace, frontend: list[Block]) -> list[Block]:
    """Adds reductions in front for a large input, and takes the first ones out for a small input."""
    if template == "linear":
        return []
    shape = space.get_first_shape(frontend)[1:]
    if shape:
        keeps_first = template in _LOW_COST
        largest, smallest = (48, 2) if len(shape) == 2 else (192, 4)
        side = min(shape)
        while side > largest:
            template, side = (
                ("conv(6,s=2) " if len(shape) == 2 else f"{SERIES_REDUCTION} ") + template,
                side // 2,
            )
        while (reductions := len(_REDUCTION.findall(template))) and min(shape) >> reductions < smallest:
            dropped = list(_REDUCTION.finditer(template))[-1 if keeps_first else 0]
            template = template[: dropped.start()] + template[dropped.end() :]
    return [parse_block(text) for text in template.split()]


def _scale_widths(blocks: list[Block], scale: float, space: BlockSpace) -> list[Block]:
    def find_nearest_width(width: float) -> int:
        return min(space.settings.widths, key=lambda choice: max(choice / width, width / choice))

    return [
        block.changed(c=find_nearest_width(block.options["c"] * scale)) if "c" in block.options else block
        for block in blocks
    ]
