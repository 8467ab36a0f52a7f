"""What a warm start takes from the earlier run: its options, its input, its weights and its rows' roles."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgenas.data.dataset import InferredOption, LoadedData
from edgenas.data.loading import load
from edgenas.data.options import DataSettings
from edgenas.data.row_roles import RowRoles, hash_inputs
from edgenas.data.samples import Reading
from edgenas.data.sources import get_form
from edgenas.errors import InputError
from edgenas.reporting.formatting import format_cost, get_cost_name
from edgenas.run.stored_data import reload_data
from edgenas.shell import shorten_path
from edgenas.specs import ImageSpec, InputSpec, SensorSpec, TableSpec
from edgenas.storage.events import AugmentationProbe
from edgenas.storage.journal import Journal, read_events
from edgenas.storage.rows import read_rows
from edgenas.storage.run_config import InitialNetwork
from edgenas.storage.run_directory import RunDirectory, RunPath
from edgenas.storage.settings import Settings
from edgenas.storage.weights import load_network

_DEVICE_OPTIONS = ("max_latency", "max_params", "max_macs", "max_size", "max_ram", "int8", "max_int8_drop")
_TARGET_OPTIONS = ("target", "clock_mhz", "max_flash")
# Arrays name no columns and no files.
_FILE_OPTIONS = ("label", "group", "weight", "window", "hop")
_SEARCH_OPTIONS = ("preset", "strategy", "space", "zero_cost", "ray")


class EarlierRun:
    """Only reads its directory."""

    def __init__(self, run: RunPath) -> None:
        self.directory = RunDirectory(run)
        self.config, self.result = self.directory.read_config(), self.directory.require_result()
        self.model_spec = load_network(self.directory.weights).model_spec
        self._stored_rows = read_rows(self.directory.rows)
        spec = (self._stored_rows.model_spec if self._stored_rows else self.model_spec).input
        # Rows are read, and hashed, before any resizing.
        self._read_spec = spec.resize_longer_side(max(spec.decoded)) if isinstance(spec, ImageSpec) else spec
        self._row_roles: RowRoles | None = None

    def inherit_settings(self, settings: Settings, data: Any) -> Settings:
        """Return `settings` with the data options, target and budgets that it leaves unset."""
        given, earlier = settings.model_fields_set, self.config.settings
        conflicts = [name for name in _SEARCH_OPTIONS if name in given]
        if conflicts := conflicts + ["pretrained"] * isinstance(settings.pretrained, str):
            raise InputError(
                f"--{conflicts[0].replace('_', '-')} does not apply with --warm-start, "
                "which trains the earlier run's network and does not search"
            )
        self._check_input_options(settings)
        skipped = {"input_size", "sample_rate", *given}
        if get_form(data) in ("arrays", "built-in"):
            skipped.update(_FILE_OPTIONS)
        names = [*DataSettings.model_fields, *_DEVICE_OPTIONS, *_TARGET_OPTIONS * ("target" not in given)]
        values = {name: getattr(earlier, name) for name in names} | {"task": earlier.task or self.result.task}
        values |= {"split": "random"} if self.config.format == 1 else {}
        inherited = {name: value for name, value in values.items() if name not in skipped}
        fixed = {"arch": settings.arch or self.result.architecture, "pretrained": False, "workers": 1}
        return settings.model_copy(update=inherited | fixed)

    def describe_network(self, can_narrow: bool) -> InitialNetwork:
        return InitialNetwork(
            run=shorten_path(self.directory.path),
            architecture=self.result.architecture,
            pretrained=self.result.pretrained,
            can_narrow=can_narrow,
        )

    def load_data(self, data: Any, test: Any, settings: Settings, cache: Path) -> LoadedData:
        self._row_roles = self._load_row_roles(cache)
        update = {"input_spec": _upgrade_input(self._read_spec), "find_earlier_roles": self._find_roles}
        loaded = load(data, settings.get_data_options(test).model_copy(update=update), cache)
        budgets = [
            f"{get_cost_name(cost, None)} {format_cost(limit, cost)}"
            for cost, limit in settings.budgets().items()
        ]
        notes = [
            InferredOption("initial weights", shorten_path(self.directory.path), "--warm-start"),
            InferredOption("budgets", ", ".join([*(budgets or ["none"]), *["int8"] * settings.int8])),
        ]
        return replace(
            loaded,
            inferences=(*loaded.inferences, *notes),
            row_roles=loaded.row_roles.add_used_rows(self._row_roles)
            if self._row_roles
            else loaded.row_roles,
        )

    def copy_augmentations(self, journal: Journal, labels: tuple[str, ...]) -> None:
        """With a new class they are probed again, since one that was harmless may confuse it."""
        probes = [each for each in read_events(self.directory.journal) if isinstance(each, AugmentationProbe)]
        if probes and set(labels) <= set(self.model_spec.task.labels):
            journal.append(probes[-1].model_copy(update={"starting_points": []}))

    def _check_input_options(self, settings: Settings) -> None:
        spec = self._read_spec
        fixed: dict[str, Any] = {"sample_rate": getattr(spec, "sample_rate", None)}
        fixed |= {"input_size": max(spec.decoded) if isinstance(spec, ImageSpec) else None}
        fixed |= {"window": spec.length, "hop": spec.hop} if isinstance(spec, SensorSpec) else {}
        for name, value in fixed.items():
            if value and getattr(settings, name) not in (None, value):
                raise InputError(
                    f"--warm-start keeps the model's input, so --{name.replace('_', '-')} must stay {value}"
                )

    def _load_row_roles(self, cache: Path) -> RowRoles | None:
        """Return None if the run did not store them and its data has changed or is gone."""
        if self._stored_rows:
            return self._stored_rows.row_roles
        try:
            return reload_data(self.directory, self.config, None, None, cache).row_roles
        except InputError:
            return None

    def _find_roles(self, reading: Reading, hashes: np.ndarray) -> np.ndarray:
        if self._row_roles is None:
            from edgenas.run.warm_start.output_matching import infer_roles_from_outputs

            return infer_roles_from_outputs(self.directory, reading, hashes, self._convert_inputs)
        if reading.input != self._read_spec:
            parts = (self._convert_inputs(each.inputs, self._read_spec) for each in reading.parts.values())
            hashes = np.concatenate([hash_inputs(inputs, self._read_spec) for inputs in parts])
        return self._row_roles.find_roles(hashes)

    @staticmethod
    def _convert_inputs(inputs: np.ndarray, spec: InputSpec) -> np.ndarray:
        """Return `inputs` as the earlier model takes them, which undoes `_upgrade_input`."""
        if isinstance(spec, ImageSpec):
            from edgenas.data.images.pixels import prepare_images

            return prepare_images(inputs, spec, "The data")
        if isinstance(spec, TableSpec):
            from edgenas.data.tables.encoding import narrow_columns

            return narrow_columns(inputs, spec, spec)
        return inputs


def _upgrade_input(spec: InputSpec) -> InputSpec:
    """In format 1, the caller subtracted a table's offsets and scaled images to uint8. Now the model does."""
    if isinstance(spec, TableSpec) and any(column.offset for column in spec.columns):
        return replace(spec, dtype="float64")
    if isinstance(spec, ImageSpec) and spec.dtype == "uint8" and spec.value_range not in (None, (0, 255)):
        low, high = spec.value_range or (0, 255)
        step = (high - low) / 255
        mean, std = tuple(low + step * each for each in spec.mean), tuple(step * each for each in spec.std)
        return replace(spec, dtype="float32", mean=mean, std=std)
    return spec
