"""What a model file says about itself: enough to prepare its inputs and read its outputs."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from pydantic import TypeAdapter

from edgenas.errors import InputError
from edgenas.records import FORMAT, READABLE_FORMATS
from edgenas.specs import AudioSpec, ImageSpec, InputSpec, ModelSpec, SensorSpec, TableSpec
from edgenas.tasks import TASKS
from edgenas.tasks.open_set import OpenSetClassification

_INPUTS: dict[str, type[InputSpec]] = {
    kind.kind: kind for kind in (ImageSpec, SensorSpec, AudioSpec, TableSpec)
}


def encode_metadata(model_spec: ModelSpec) -> dict[str, str]:
    input_spec, task = model_spec.input, {"kind": model_spec.task.kind} | asdict(model_spec.task)
    entries = {
        "format": FORMAT,
        "labels": task.pop("labels"),
        "threshold": task.pop("threshold"),
        "task": task,
        "input": TypeAdapter(type(input_spec)).dump_python(input_spec, exclude_defaults=True),
    }
    if isinstance(input_spec, TableSpec):
        entries["columns"] = [column.name for column in input_spec.columns]
    if isinstance(input_spec, AudioSpec):
        entries["sample_rate"] = input_spec.sample_rate
    metadata = {
        key: json.dumps(value, separators=(",", ":")) for key, value in entries.items() if value is not None
    }
    if isinstance(input_spec, ImageSpec):
        from edgenas.data.images.resizing import RESIZE_RULE

        metadata["resize"] = RESIZE_RULE
    return metadata | {"kind": input_spec.kind}


def decode_metadata(metadata: Mapping[str, str], origin: object) -> ModelSpec:
    if metadata.get("format", str(FORMAT)) not in map(str, READABLE_FORMATS) and "kind" in metadata:
        raise InputError(f"{origin} was written by a newer edgenas; upgrade to read it")
    try:
        input_spec = TypeAdapter(_INPUTS[metadata["kind"]]).validate_json(metadata["input"])
        outputs = {key: json.loads(metadata[key]) for key in ("labels", "threshold") if key in metadata}
        task = json.loads(metadata["task"]) | outputs
        is_open_set = task["kind"] == OpenSetClassification.kind and "false_alarm_rate" in task
        task_type = OpenSetClassification if is_open_set else TASKS[task["kind"]]
        return ModelSpec(input_spec, TypeAdapter(task_type).validate_python(task))
    except (KeyError, ValueError):
        raise InputError(
            f"{origin} was not made by edgenas: it does not say how to prepare its input"
        ) from None
