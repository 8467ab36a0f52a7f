"""Every option of a run: a preset, overridden by a config file, overridden by what was passed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from edgenas.config import read_toml, validate_values
from edgenas.data.options import DataSettings, Text
from edgenas.errors import InputError, make_unknown_name_error
from edgenas.storage.min_score import parse_min_score
from edgenas.training.recipe import FixedRecipe
from edgenas.units import BYTES, COUNT, MILLISECONDS, SECONDS

DEFAULT_SECONDS = 600.0
_PRESETS = Path(__file__).with_name("presets")
_QUANTITIES = {
    "time": SECONDS,
    "max_latency": MILLISECONDS,
    "max_params": COUNT,
    "max_macs": COUNT,
    "max_size": BYTES,
    "max_flash": BYTES,
    "max_ram": BYTES,
    "max_gpu_memory": BYTES,
}
_NAMES = ("task", "metric", "device", "zero_cost", "preset", "split")
_FILES = ("pretrained", "space", "target", "test", "warm_start")


class Settings(DataSettings):
    """Quantities are in seconds, milliseconds and bytes. docs/reference.md describes each option."""

    time: PositiveFloat | None = None
    trials: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    max_latency: PositiveFloat | None = None
    max_params: PositiveFloat | None = None
    max_macs: PositiveFloat | None = None
    max_size: PositiveFloat | None = None
    max_flash: PositiveFloat | None = None
    max_ram: PositiveFloat | None = None
    depth_penalty: NonNegativeFloat = 0.02
    latency_weight: NonNegativeFloat = 0.0
    min_score: float | None = None

    target: Text = "host-cpu"
    clock_mhz: PositiveFloat | None = None
    remote: str | None = None
    int8: bool = False
    max_int8_drop: NonNegativeFloat = 1.0

    preset: str | None = None
    arch: str | None = None
    warm_start: Text | None = None
    pareto_models: int | None = Field(None, ge=2, le=12)
    # True: the default models, for images. False: none. Otherwise a timm model or a file.
    pretrained: bool | Text = True
    strategy: str = "hybrid"
    strategy_options: dict[str, Any] = Field(default_factory=dict)
    space: dict[str, Any] | Text = "auto"
    zero_cost: Literal["synflow", "fisher", "naswot"] | None = None
    proxy: FixedRecipe | None = None
    final: FixedRecipe | None = None

    device: str = "auto"
    workers: int | None = Field(None, ge=1, le=1024)
    ray: str | None = None
    max_gpu_memory: PositiveFloat | None = None

    def budgets(self) -> dict[str, float]:
        limits = {
            "latency_ms": self.max_latency,
            "params": self.max_params,
            "macs": self.max_macs,
            "size_bytes": min(filter(None, (self.max_size, self.max_flash)), default=None),
            "ram_bytes": self.max_ram,
        }
        return {measure: limit for measure, limit in limits.items() if limit}


def gather_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """What the user gave, in a config file or directly, with quantities as they were typed."""
    given = {name: value for name, value in options.items() if value is not None}
    if "config" not in given:
        return given
    path = Path(given.pop("config"))
    from_file = read_toml(path)
    if from_file.pop("format", 1) != 1:
        raise InputError(f"{path} has a format that this version of edgenas does not know")
    for name in _FILES:
        if isinstance(from_file.get(name), str) and (path.parent / from_file[name]).exists():
            from_file[name] = str(path.parent / from_file[name])
    return _merge_tables(from_file, given)


def resolve_settings(given: Mapping[str, Any]) -> Settings:
    values = {
        name: value.lower() if name in _NAMES and isinstance(value, str) else value
        for name, value in given.items()
    }
    if preset := values.get("preset"):
        presets = {path.stem: path for path in sorted(_PRESETS.glob("*.toml"))}
        name = "hivenas-a" if preset == "hivenas" else preset
        if name not in presets:
            raise make_unknown_name_error("preset", str(preset), ["hivenas", *presets])
        values = _merge_tables(read_toml(presets[name]), values)
    for name, quantity in _QUANTITIES.items():
        if name in values:
            try:
                values[name] = quantity.parse(values[name])
            except InputError as error:
                raise InputError(f"--{name.replace('_', '-')}: {error}") from None
    if "min_score" in values:
        values["min_score"] = parse_min_score(values["min_score"])
    has_own_length = values.keys() & {"trials", "preset"} or values.keys() >= {"arch", "epochs"}
    if not has_own_length:
        values.setdefault("time", DEFAULT_SECONDS)
    return validate_values(Settings, values)


def _merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in overrides.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = _merge_tables(base[name], value) if both_tables else value
    return merged
