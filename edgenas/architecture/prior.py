"""How likely each block is to follow a shape, before anything has been learnt."""

from math import exp, log2

from edgenas.architecture.architecture import Block
from edgenas.specs import Shape

_MAX_FLATTENED = 4096
_MAX_EMBEDDED = 4096


def compute_prior_weights(outputs: dict[Block, Shape], shape: Shape, first: bool) -> dict[Block, float]:
    """Weights for one block at each of its widths, given the shape that each would give."""
    if not outputs:
        return {}
    block, after = next(iter(outputs.items()))
    shrinks = after[1:] != shape[1:]
    if len(shape) == 1:
        usual_width = 64.0
    else:
        usual_width = 24.0 if first else min(128, shape[0] * (1.7 if shrinks else 1.15))
    closeness = {
        each: exp(-2 * log2(each.options.get("c", usual_width) / usual_width) ** 2) + 1e-4 for each in outputs
    }
    fraction = _compute_family_weight(block, shape, after, first) / sum(closeness.values())
    return {each: fraction * close for each, close in closeness.items()}


def _compute_family_weight(block: Block, shape: Shape, after: Shape, first: bool) -> float:
    if block.name == "embed":
        return 0.5 if first and after[0] <= _MAX_EMBEDDED else 0.0
    if block.name == "dropout":
        return 0.3 if len(shape) == 1 else 0.0
    if len(shape) == 1:
        return 1.0
    # A series keeps useful detail over more positions than the side of an image does.
    extent = max(shape[1:]) / (1 if len(shape) == 3 else 2)
    if len(after) == 1:
        too_wide = block.name == "flatten" and after[0] > _MAX_FLATTENED
        return 0.0 if too_wide else 0.01 if first or extent > 8 else 2.0 if extent <= 4 else 0.5
    weight = 1.0 if "c" in block.options else 0.3
    if first and block.name != "conv":
        weight *= 0.05
    if after[1:] != shape[1:]:
        return weight * (3.0 if extent > 16 else 1.2 if extent > 4 else 0.1 if extent > 1 else 0.0)
    return weight
