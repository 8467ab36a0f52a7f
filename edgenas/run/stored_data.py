"""Loads the data of an existing run again, with the same splits."""

from pathlib import Path
from typing import Any

import numpy as np

from edgenas.data.dataset import LoadedData
from edgenas.data.loading import load
from edgenas.data.sources import BUILT_IN
from edgenas.errors import InputError
from edgenas.storage.rows import read_rows
from edgenas.storage.run_config import RunConfig
from edgenas.storage.run_directory import RunDirectory


def reload_data(directory: RunDirectory, config: RunConfig, data: Any, test: Any, cache: Path) -> LoadedData:
    """`data` and `test` replace the locations in `config` unless they are None."""
    data, test = config.data if data is None else data, config.test if test is None else test
    if data is config.data and config.name in BUILT_IN and RunDirectory(str(data)).config.exists():
        data = config.name  # Format 1 recorded a run directory that had the name of the built-in data.
    if data is None or (isinstance(test, str) and not test):
        raise InputError(
            f"The data of {directory.path} came from Python; pass it again there, as data= and test="
        )
    changed_error = InputError(
        f"The data {get_locator(data) or config.name} has changed since {directory.path} was started"
    )
    options = config.settings.get_data_options(test, config.format == 1)
    if (rows := read_rows(directory.rows)) and (earlier_roles := rows.earlier_roles) is not None:

        def get_earlier_roles(reading: object, hashes: np.ndarray) -> np.ndarray:
            if len(hashes) != len(earlier_roles):
                raise changed_error
            return earlier_roles

        options = options.model_copy(
            update={"input_spec": rows.model_spec.input, "find_earlier_roles": get_earlier_roles}
        )
    if (loaded := load(data, options, cache)).fingerprint != config.fingerprint:
        raise changed_error
    return loaded


def get_locator(source: Any) -> str | None:
    """Return how to find the data again from any directory."""
    if not isinstance(source, str | Path):
        return None
    path = Path(source).expanduser()
    return str(path.resolve()) if path.exists() and source not in BUILT_IN else str(source)
