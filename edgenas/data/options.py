"""What the user may say about their data."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from edgenas.config import StrictModel
from edgenas.errors import InputError, make_unknown_name_error
from edgenas.tasks import TASKS, AnomalyDetection

# A built-in name, a path, (x, y) arrays, a dict of arrays, a DataFrame or a torch Dataset.
Source = Any

_KIND_SPECIFIC = ("label", "group", "weight", "window", "hop", "input_size", "sample_rate", "ignore")

Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path | int) else value)]
Names = Annotated[
    tuple[Text, ...], BeforeValidator(lambda names: [names] if isinstance(names, str | int) else names)
]


def _check_task(name: str) -> str:
    if name not in TASKS:
        raise make_unknown_name_error("task", name, TASKS)
    return name


def _unwrap_single_name(names: str | tuple[str, ...]) -> str | tuple[str, ...] | None:
    return names if isinstance(names, str) or names[1:] else next(iter(names), None)


class DataSettings(StrictModel):
    """The options that a run stores with its other settings."""

    # A tuple only if it has several columns.
    label: Annotated[Text | tuple[Text, ...], AfterValidator(_unwrap_single_name)] | None = None
    task: Annotated[str, AfterValidator(_check_task)] | None = None
    metric: str | None = None
    detect_unknown: bool = False
    false_alarm_rate: float | None = Field(default=None, gt=0, le=0.5)
    normal: Names = ()
    group: Text | None = None
    weight: Text | None = None
    ignore: Names = ()
    background: Names = ()
    window: int | None = Field(default=None, ge=2)
    hop: PositiveInt | None = None
    input_size: int | None = Field(default=None, ge=4, le=2048)
    sample_rate: int | None = Field(default=None, ge=1000, le=384_000)
    split: Literal["auto", "random", "time"] = "auto"
    seed: int = Field(default=0, ge=0, lt=2**32)

    def get_data_options(self, test: Source = None, is_format_1: bool = False) -> "DataOptions":
        values = {name: getattr(self, name) for name in DataSettings.model_fields}
        values["split"] = "random" if is_format_1 else self.split
        return DataOptions.model_construct(**values, test=test, is_format_1=is_format_1)


class DataOptions(DataSettings):
    test: Source = None
    # A run that was started in format 1 must get the rows and splits that its journal was scored on.
    is_format_1: bool = False
    # The InputSpec of an existing model, with its statistics, in place of one that is inferred.
    input_spec: Any = None
    # For a warm start: given the Reading and the rows' hashes, returns each row's Role in the earlier run.
    find_earlier_roles: Any = None

    @property
    def is_anomaly_task(self) -> bool:
        return self.task == AnomalyDetection.kind

    @property
    def single_label(self) -> str | None:
        if isinstance(self.label, tuple):
            raise InputError(
                "Several --label columns need a table without --window. Otherwise give arrays with a 2-D y"
            )
        return self.label

    def allow_only(self, *applicable: str, kind: str) -> None:
        for name in _KIND_SPECIFIC:
            if name not in applicable and getattr(self, name) not in (None, ()):
                raise InputError(f"--{name.replace('_', '-')} does not apply to {kind}")
