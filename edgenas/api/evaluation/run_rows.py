"""A run's test rows as labelled data, so that any model can be scored on them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.labelled.data import LabelledData
from edgenas.data.labelled.foreign_input import ForeignInput
from edgenas.data.labelled.reading import convert_arrays, read_labelled
from edgenas.data.options import DataOptions
from edgenas.data.samples import Samples
from edgenas.data.sources import get_form
from edgenas.run.stored_data import reload_data
from edgenas.specs import ImageSpec, InputSpec, TableSpec
from edgenas.storage.run_directory import RunDirectory, RunPath
from edgenas.tasks.base import Task


def read_test_rows(
    run: RunPath, spec: InputSpec | ForeignInput, task: Task | None, options: DataOptions, scratch: Path
) -> tuple[LabelledData, Task]:
    """Also return the run's task. Tables and image files are read again as the scored model takes them."""
    directory = RunDirectory(run)
    config = directory.read_config()
    given_data, given_test = getattr(run, "_data", None), getattr(run, "_test", None)
    loaded = reload_data(directory, config, given_data, given_test, scratch)
    rows, sources, run_spec = loaded.test, loaded.test_set.sources, loaded.dataset.model_spec
    samples = Samples(rows.inputs, rows.targets, loaded.test_set.groups, rows.weights, sources=sources)
    class_names = () if run_spec.task.is_multi_output else run_spec.task.labels
    data = LabelledData(samples, class_names, [InferredOption("part", f"the test rows of {directory.path}")])
    origin = next(
        (each for each in (given_test, config.test, given_data, config.data) if each is not None), ""
    )
    form = get_form(origin)
    if spec == run_spec.input:
        return data, run_spec.task
    if sources and form == "directory" and isinstance(run_spec.input, ImageSpec):
        spec = spec.describe_images(options.input_size) if isinstance(spec, ForeignInput) else spec
        if isinstance(spec, ImageSpec) and isinstance(origin, str):
            data.spec, data.items = (
                spec,
                [str(Path(origin, name)) for name in sources.files[sources.file_indices]],
            )
            return data, run_spec.task
    if sources and form == "table" and isinstance(run_spec.input, TableSpec):
        table = read_labelled(origin, spec, task, options, scratch).samples
        assert table.sources and table.sources.row_numbers is not None and sources.row_numbers is not None
        inputs = table.inputs[np.isin(table.sources.row_numbers, sources.row_numbers)]
    else:
        inputs = convert_arrays(np.asarray(rows.inputs), spec, task, f"The test data of {directory.path}")
    return replace(data, samples=replace(samples, inputs=inputs)), run_spec.task
