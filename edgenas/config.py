"""Reads TOML files, and validates user-supplied settings."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from edgenas.errors import InputError, make_unknown_name_error

MAX_TOML_BYTES = 10_000_000


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def read_toml(path: Path) -> dict[str, Any]:
    """Return the content, with top-level keys in snake case (max-params becomes max_params)."""
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise InputError(f"{path} is too large for a TOML file (the limit is 10 MB)")
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    return {key.lower().replace("-", "_"): value for key, value in content.items()}


def validate_values[Model: BaseModel](
    model: type[Model], values: Mapping[str, Any], source: object = None
) -> Model:
    """Return `model` built from `values`. Raise an InputError that names the first invalid key."""
    try:
        return model.model_validate(values)
    except ValidationError as errors:
        error = min(errors.errors(), key=lambda item: item["type"] != "extra_forbidden")
        key = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden" and len(error["loc"]) == 1:
            message = str(make_unknown_name_error("setting", key, model.model_fields))
        else:
            message = ": ".join(filter(None, [key, error["msg"].removeprefix("Value error, ")]))
        raise InputError(f"{source}: {message}" if source else message) from None
