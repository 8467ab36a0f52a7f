"""Narrower and shallower versions of a pretrained network."""

from collections.abc import Mapping
from typing import NamedTuple

from edgenas.architecture.architecture import Architecture, Block, make_block
from edgenas.architecture.scaled import blend_widths

_HEAD_WIDTH = 128


class PruningPlan(NamedTuple):
    """The decisions that a search makes. The widths then follow from the budgets."""

    backbone: str
    # 0: the data's own size.
    input_size: int
    # How many of the last stages are removed. A stage ends where the width or the resolution changes.
    removed_stages: int
    # The most blocks that a stage keeps.
    stage_depth: int
    # Whether the first convolution keeps its stride. Without it, every layer sees twice the resolution.
    has_stem_stride: bool
    # The widths between blocks are scaled by the hidden widths' factor to this power.
    outer_exponent: float


def split_stages(source: Architecture) -> list[list[Block]]:
    """A last convolution belongs to the stage before it, and the pooling to none."""
    stages: list[list[Block]] = []
    for index, block in enumerate(source.blocks[:-1]):
        is_residual = (
            index
            and block.name != "conv"
            and block.options["s"] == 1
            and source.blocks[index - 1].options.get("c") == block.options.get("c")
        )
        if is_residual or (index == len(source.blocks) - 2 and block.name == "conv"):
            stages[-1].append(block)
        else:
            stages.append([block])
    return stages


def prune_architecture(source: Architecture, plan: PruningPlan, factor: float) -> Architecture:
    """`factor` scales the hidden widths."""
    stages = split_stages(source)
    blocks = [make_block("input", size=plan.input_size)] if plan.input_size else []
    for stage in stages[: len(stages) - plan.removed_stages]:
        for index, block in enumerate(stage):
            is_head = index > 0 and block.name == "conv"
            if index < plan.stage_depth or is_head:
                factors = {"c": factor if is_head else factor**plan.outer_exponent, "h": factor}
                widths = {
                    key: _scale_width(block.options[key], each)
                    for key, each in factors.items()
                    if block.options.get(key)
                }
                blocks.append(
                    block.changed(
                        **widths, **({"s": 1} if stage is stages[0] and not plan.has_stem_stride else {})
                    )
                )
    if plan.removed_stages and blocks[-1].name in ("mb", "uib"):
        # These blocks end without an activation, on few channels.
        blocks.append(make_block("conv", c=_scale_width(_HEAD_WIDTH, factor), k=1))
    return Architecture.of([*blocks, source.blocks[-1]])


def interpolate_widths(
    source: Architecture, target: Architecture, block_map: Mapping[int, int], progress: float
) -> Architecture:
    """Return the blocks of `target`, with widths that go from those of `source` at 0 to its own at 1."""
    return blend_widths(source, target, block_map, progress, _scale_width)


def _scale_width(width: int, factor: float) -> int:
    """Runtimes work on blocks of up to 16 channels."""
    scaled = width * factor
    return width if factor >= 1 else min(width, 8 if scaled < 10 else 16 * round(scaled / 16))
