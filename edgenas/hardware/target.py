"""Targets: one TOML file describes each device. Imports neither numpy nor a runtime."""

import re
from pathlib import Path
from typing import Annotated, Literal

import tomli_w
from pydantic import BeforeValidator, Field, PositiveFloat, field_validator

from edgenas.config import StrictModel, read_toml, validate_values
from edgenas.errors import InputError, make_unknown_name_error
from edgenas.shell import quote_argument
from edgenas.units import BYTES

DEFAULT_TARGET = "host-cpu"
BACKEND_NAMES = ("onnx", "c")
Precision = Literal["fp32", "int8"]
Bytes = Annotated[int, BeforeValidator(lambda value: round(BYTES.parse(value))), Field(gt=0)]

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside it in a checkout.
_BUILTIN = _PACKAGE / "targets" if (_PACKAGE / "targets").is_dir() else _PACKAGE.parent / "targets"
_PROVIDERS = ("CPU", "CUDA", "Tensorrt", "Xnnpack", "CoreML", "OpenVINO", "Nnapi", "QNN", "ACL", "Dml")


class UnitCosts(StrictModel):
    """The coefficients of a latency model. The back end defines and validates the keys."""

    kernels: str
    nanoseconds: dict[str, PositiveFloat]


class Calibration(StrictModel):
    """A device's latency model at one precision, and its error on networks that it was not fitted to."""

    runtime: str
    system: str
    networks: int = Field(ge=0)
    median_error: float | None = Field(default=None, ge=0)
    within_10_percent: float | None = Field(default=None, ge=0, le=1)
    # A budget must hold estimate × (1 + margin): the error's 95th percentile, plus the device's drift.
    margin: float = Field(ge=0)
    # The rest is for a calibration from published measurements. `threads` then overrides the target's.
    source: str | None = None
    threads: int | None = Field(default=None, ge=1)
    watts: PositiveFloat | None = None
    # The cost keys that were fitted to measurements. None: all.
    measured_keys: tuple[str, ...] | None = None
    # Added to `margin` in proportion to the fraction of an estimate that the other keys contribute.
    extrapolation_margin: float | None = Field(default=None, ge=0)
    model: UnitCosts


class Target(StrictModel):
    format: Literal[1] = 1
    name: str = Field(min_length=1)
    description: str = ""
    # True: the machine that runs edgenas is the device.
    is_host: bool = False
    backend: str = "onnx"
    # For a microcontroller: its core, such as "cortex-m4", and its clock frequency.
    cpu: str | None = Field(default=None, min_length=1)
    clock_mhz: float | None = Field(default=None, gt=0)
    provider: str = "CPUExecutionProvider"
    threads: int = Field(1, ge=1, le=256)
    opset: int = Field(17, ge=17, le=21)
    precision: Precision = "fp32"
    # The ONNX operators that the device's runtime has. None: all.
    operators: tuple[str, ...] | None = Field(default=None, min_length=1)
    max_size: Bytes | None = None
    max_ram: Bytes | None = None
    # A microcontroller's flash memory, which holds the model's code and weights.
    max_flash: Bytes | None = None
    calibration: dict[Precision, Calibration] = Field(default_factory=dict)

    @field_validator("backend")
    @classmethod
    def _check_backend_name(cls, backend: str) -> str:
        if (name := backend.strip().lower()) not in BACKEND_NAMES:
            raise make_unknown_name_error("back end", backend, BACKEND_NAMES)
        return name

    @field_validator("provider")
    @classmethod
    def _expand_provider_name(cls, provider: str) -> str:
        short = re.sub("(?i)ExecutionProvider$", "", provider.strip())
        known = {name.lower(): name for name in _PROVIDERS}
        return known.get(short.lower(), short) + "ExecutionProvider"

    @field_validator("precision", mode="before")
    @classmethod
    def _normalize_precision(cls, precision: object) -> object:
        return precision.strip().lower() if isinstance(precision, str) else precision

    @field_validator("operators")
    @classmethod
    def _check_operator_names(cls, operators: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for operator in operators or ():
            if not re.fullmatch("[A-Z][A-Za-z0-9]*", operator):
                raise ValueError(f"{operator!r} is not an ONNX operator's name, such as 'Conv' or 'MaxPool'")
        return operators

    def limits(self) -> dict[str, float]:
        """Return the device's hard budgets, keyed by cost metric."""
        max_size = min(filter(None, (self.max_size, self.max_flash)), default=None)
        limits = {"size_bytes": max_size, "ram_bytes": self.max_ram}
        return {measure: limit for measure, limit in limits.items() if limit is not None}


def load_target(name_or_path: str | Path = DEFAULT_TARGET) -> Target:
    builtin = {path.stem: path for path in _BUILTIN.glob("*.toml")}
    text = str(name_or_path)
    path = builtin.get(text.strip().lower(), Path(text).expanduser())
    if not (path.suffix.lower() == ".toml" or path.name != text or path.is_file()):
        raise make_unknown_name_error("target", text, sorted(builtin))
    values = read_toml(path)
    if not values:
        raise InputError(
            f"{path} is empty; `edgenas targets show {DEFAULT_TARGET}` prints a target to start from"
        )
    return validate_values(Target, {"name": path.stem, **values}, path)


def builtin_targets() -> list[Target]:
    return [load_target(path) for path in sorted(_BUILTIN.glob("*.toml"))]


def format_calibration_advice(name_or_path: str | Path) -> str:
    command = f"edgenas targets calibrate {quote_argument(str(name_or_path))}"
    return (
        f"Measure on it with --remote ssh://user@host, or calibrate it without ssh: run `{command} --script "
        f"board.pyz`, then `python3 board.pyz` on the device, then `{command} --measurements board.json "
        "--out board.toml`, and use --target board.toml"
    )


def format_target_toml(target: Target) -> str:
    """Return text that `load_target` reads back as the same target."""
    unset = None if target.calibration else {"calibration"}
    return tomli_w.dumps(target.model_dump(exclude_none=True, exclude=unset))
