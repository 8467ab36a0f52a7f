"""Labelled data in any form that a search reads. Of data that has a test part, only that part is read."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.fixed_input import require_kind
from edgenas.data.labelled.data import LabelledData
from edgenas.data.labelled.foreign_input import ForeignInput
from edgenas.data.options import DataOptions, Source
from edgenas.data.sample_sources import SampleSources
from edgenas.data.samples import TEST, TRAIN, Reading, Samples
from edgenas.data.sources import get_form, get_path, resolve_source
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, ImageSpec, InputSpec, ModelSpec, SensorSpec, TableSpec
from edgenas.tasks.anomaly import AnomalyDetection
from edgenas.tasks.base import Task


def read_labelled(
    source: Source, spec: InputSpec | ForeignInput, task: Task | None, options: DataOptions, scratch: Path
) -> LabelledData:
    """`task` is None for a foreign model. Archives are extracted into `scratch`."""
    source = resolve_source(source, scratch)
    form = get_form(source)
    if isinstance(task, AnomalyDetection):
        options = options.model_copy(update={"task": task.kind})
    if form in ("arrays", "built-in"):
        return _read_arrays(source, spec, task)
    if form not in ("directory", "table"):
        raise InputError(
            f"{source} is a single file: give the directory that holds one directory for each class"
        )
    is_image = isinstance(spec, ImageSpec) or (isinstance(spec, ForeignInput) and len(spec.shape) == 3)
    if form == "directory" or is_image or isinstance(spec, AudioSpec):
        from edgenas.data.labelled.files import read_files

        if not isinstance(source, str | Path):
            raise InputError("The model takes images or sound, which a DataFrame does not hold")
        return read_files(get_path(source), spec, task, options)
    if isinstance(spec, SensorSpec) or (isinstance(spec, ForeignInput) and len(spec.shape) == 2):
        from edgenas.data.signals.recordings import read_recording

        return to_labelled(read_recording(source, get_recording_options(spec, task, options)))
    return _read_table(source, spec, task, options)


def get_recording_options(
    spec: InputSpec | ForeignInput, task: Task | None, options: DataOptions
) -> DataOptions:
    """Nothing is split, so no groups are looked for."""
    is_label_column = task and task.label_name in getattr(spec, "header", ()) and not options.is_anomaly_task
    label = options.label or (task.label_name if task and is_label_column else None)
    update = {"window": spec.get_window(options)} if isinstance(spec, ForeignInput) else {"input_spec": spec}
    return options.model_copy(
        update={
            **update,
            "label": label,
            "split": "random",
            "weight": None,
            "ignore": options.ignore * (task is None),
        }
    )


def to_labelled(reading: Reading) -> LabelledData:
    notes = [note for note in reading.notes if "skipped" in note.what or "not read" in note.what]
    return LabelledData(reading.parts[TRAIN], notes=notes)


def _read_arrays(source: Source, spec: InputSpec | ForeignInput, task: Task | None) -> LabelledData:
    from edgenas.data.arrays.bundles import Bundle
    from edgenas.data.arrays.reading import _read_samples as read_samples
    from edgenas.data.arrays.reading import _to_strings as to_strings

    bundle = Bundle(source)
    part, title = bundle.held_out_part, bundle.get_title("x", bundle.held_out_part)
    is_multi_output = bool(task and task.is_multi_output)
    samples = read_samples(
        bundle, part, task.outputs if task and is_multi_output else 0, isinstance(task, AnomalyDetection)
    )
    samples = replace(samples, inputs=convert_arrays(samples.inputs, spec, task, title))
    notes = [InferredOption("part", title)] if part == TEST and bundle.parts[1:] else []
    return LabelledData(samples, () if is_multi_output else to_strings(bundle.get("classes")), notes)


def convert_arrays(
    values: np.ndarray, spec: InputSpec | ForeignInput, task: Task | None, title: str
) -> np.ndarray:
    """Return `values`, or a DataFrame, as the model takes them. Images get their decoded size."""
    from edgenas.data.arrays.reading import check_numbers
    from edgenas.data.inputs import read_inputs

    if isinstance(spec, ForeignInput) or task is None:
        check_numbers(values := np.asarray(values), title)
        return values
    if isinstance(spec, ImageSpec) and values.shape[1:] != spec.shape:
        spec = spec.resize_longer_side(max(spec.decoded))
    batches = [inputs for _, inputs in read_inputs([{"x": values}], ModelSpec(spec, task))]
    if sum(map(len, batches)) != len(values):
        raise InputError(f"{title} has the shape {values.shape}, but the model takes N x {spec.shape}")
    return np.concatenate(batches)


def _read_table(
    source: Source, spec: InputSpec | ForeignInput, task: Task | None, options: DataOptions
) -> LabelledData:
    from edgenas.data.tables.columns import read_groups, read_label_columns, read_labels
    from edgenas.data.tables.encoding import check_known_values, narrow_columns, read_values
    from edgenas.data.tables.opening import open_table
    from edgenas.data.tables.optional_label import complete_test_table
    from edgenas.data.tables.reading import _read_weights as read_weights
    from edgenas.data.tables.reading import choose_label, describe_layout

    given = (options.label,) if isinstance(options.label, str) else options.label
    table, notes = open_table(source, getattr(spec, "header", ())), []
    if isinstance(spec, ForeignInput) or task is None:
        reserved = [table.require(name) for name in (options.group, options.weight, *options.ignore) if name]
        label, note = choose_label(table, options.single_label, reserved)
        assert isinstance(spec, ForeignInput)
        spec, names, notes = spec.describe_columns(table, [label, *reserved]), [label], [note]
    else:
        spec = require_kind(spec, TableSpec)
        table, names = table.apply_header(spec.header, task.label_columns), list(given or task.label_columns)
        table = table if given else complete_test_table(table, spec.header, task.label_name, options)
        if missing := [name for name in names if not (given or table.find(name))]:
            raise InputError(
                f"{table.title} has no column {missing[0]!r}: name the labels' column with --label"
            )
        if len(names) != len(task.label_columns):
            raise InputError(f"The model needs {len(task.label_columns)} --label, not {len(names)}")
    values = read_values(table, spec.columns)
    check_known_values(table, spec.columns, values)
    samples = Samples(
        narrow_columns(values, spec, spec),
        read_label_columns(table, tuple(names))
        if names[1:]
        else read_labels(table, table.require(names[0]), options),
        read_groups(table, group) if options.group and (group := table.find(options.group)) else None,
        read_weights(table, weight) if options.weight and (weight := table.find(options.weight)) else None,
        sources=SampleSources.from_table(table),
    )
    absent = [name for name in (options.group, options.weight) if name and not table.find(name)]
    notes += [
        InferredOption("not used", f"the column {name!r}, which {table.title} lacks") for name in absent
    ]
    return LabelledData(
        samples, notes=notes + [note for note in describe_layout(table) if note.what != "header"]
    )
