"""What a search space is made of: the built-in spaces, and the form of a user's own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from edgenas.config import StrictModel, read_toml, validate_values
from edgenas.errors import make_unknown_name_error


class SpaceSettings(StrictModel):
    format: Literal[1] = 1
    # Block texts. One that leaves out its width stands for that block at each of `widths`.
    operators: tuple[str, ...] = Field(min_length=1, max_length=200)
    widths: tuple[int, ...] = Field(
        (8, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 384), min_length=1, max_length=100
    )
    activations: tuple[str, ...] = Field(("relu",), min_length=1)
    # Blocks that every architecture starts with. The depth limits count the blocks after them.
    stem: str = ""
    min_depth: int = Field(1, ge=0, le=200)
    max_depth: int = Field(20, ge=1, le=200)
    # "shaped" favours networks that widen as they shrink; "uniform" treats all legal blocks alike.
    sampling: Literal["shaped", "uniform"] = "shaped"
    # "four": alter an option, swap an activation, add or remove a block. "replace": swap one block.
    mutation: Literal["four", "replace"] = "four"


_HEAD_BLOCKS = ("gap", "gmp", "flatten", "dropout(0.2)")
_IMAGE = (
    *("conv", "conv(pool=max)", "conv(s=2)", "conv(k=1)", "conv(k=2,s=2)", "pool"),
    *("res", "res(s=2)", "sep", "sep(s=2)", "sep(k=5)", "mb", "mb(s=2)", "dense(16)", "se", "fc"),
)
_SERIES = (
    *("conv", "conv(k=5)", "conv(s=2)", "conv(k=5,s=2)", "conv(k=5,pool=max)", "conv(pool=max)", "conv(k=1)"),
    *(
        "res",
        "res(s=2)",
        "sep(k=5)",
        "sep(k=9)",
        "sep(k=5,s=2)",
        "sep(k=9,s=2)",
        "mb(k=5)",
        "pool",
        "se",
        "fc",
    ),
)
_TABLE = (
    *("fc", "fc(norm=0)", "resfc", "dropout(0.1)", "dropout(0.25)", "dropout(0.5)"),
    *("embed(2)", "embed(4)", "embed(8)", "embed(16)", "embed(8,f=0.3)", "embed(8,f=4)"),
)
_PAPER = (
    *("conv(16,norm=0)", "conv(32,norm=0)", "conv(16,k=5,norm=0)", "res(16)", "res(32)", "pool", "gap"),
    *("fc(32,norm=0)", "fc(64,norm=0)", "dropout(0.2)", "dropout(0.5)", "norm", "flatten"),
)
_HIVE_SIMPLE = ("sep", "sep(k=5)", "pool(k=3,s=1)", "avgpool(k=3,s=1)", "dropout(0.15)", "identity")
_HIVE_COMPOUND = ("conv(pool=avg)", "branch(32,64,n=2)", "branch(128,128)", "branch(128,256)")
_HIVE = {"stem": "conv(32)", "min_depth": 5, "max_depth": 5, "sampling": "uniform", "mutation": "replace"}


def _get_built_in_spaces(kind: str) -> dict[str, dict[str, Any]]:
    if kind == "table":
        auto = {"operators": _TABLE, "activations": ("relu", "silu"), "min_depth": 0, "max_depth": 10}
    else:
        blocks = _IMAGE if kind == "image" else _SERIES
        auto = {"operators": blocks + _HEAD_BLOCKS, "activations": ("relu", "hswish"), "min_depth": 2}
    paper = {"operators": _PAPER, "activations": ("relu", "gelu"), "sampling": "uniform"}
    compound = _HIVE | {"operators": _HIVE_COMPOUND, "widths": (64, 128, 256)}
    return {
        "auto": auto,
        "paper": paper | {"max_depth": 50 if kind == "table" else 20},
        "hivenas": _HIVE | {"operators": _HIVE_SIMPLE, "widths": (32, 64, 128)},
        "hivenas-compound": compound,
        "hivenas-residual": compound | {"operators": (*_HIVE_COMPOUND, "skip(2)", "skip(3)")},
    }


def space_settings(space: str | Mapping[str, Any], kind: str) -> SpaceSettings:
    """A built-in space by name, or a user's TOML file or mapping, whose missing keys come from `auto`."""
    built_in = _get_built_in_spaces(kind)
    if isinstance(space, Mapping):
        return validate_values(SpaceSettings, built_in["auto"] | dict(space), "space")
    if space.lower() in built_in:
        return validate_values(SpaceSettings, built_in[space.lower()])
    if not space.lower().endswith(".toml"):
        raise make_unknown_name_error("space", space, [*built_in, "FILE.toml"])
    return validate_values(SpaceSettings, built_in["auto"] | read_toml(Path(space)), space)
