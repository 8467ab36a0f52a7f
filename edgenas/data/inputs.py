"""Raw files and arrays as a trained model's inputs, read by the code that read its training data."""

import logging
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from edgenas.data.options import Source
from edgenas.data.sources import get_form, get_path, get_source_name, resolve_source
from edgenas.data.storage import iterate_chunks
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, ImageSpec, ModelSpec, SensorSpec, TableSpec

if TYPE_CHECKING:
    from edgenas.data.tables.table import Table

Batch = tuple[list[str], np.ndarray]

_FILE_FORMS = {"image": "image", "audio": "audio", "sensor": "table", "table": "table"}
_log = logging.getLogger(__name__)


def read_inputs(sources: Sequence[Source], model_spec: ModelSpec, is_strict: bool = True) -> Iterator[Batch]:
    """Return batches of row names and inputs. A name is a file, or a source and a row's number in it.

    If `is_strict`, a table's column with no known value is reported.
    """
    spec = model_spec.input
    expected = _FILE_FORMS[spec.kind]
    for form, group in groupby(
        (each if get_form(each) == "archive" else resolve_source(each, Path()) for each in sources), get_form
    ):
        same_form = list(group)
        if form == "archive":
            for source in same_form:
                yield from _read_archive(source, model_spec)
            continue
        if form in ("arrays", "built-in"):
            for source in same_form:
                yield from _read_arrays(source, model_spec)
            continue
        if form not in (expected, "directory"):
            raise InputError(
                f"This model takes {spec.kind} data, which {get_source_name(same_form[0])} is not"
            )
        items = (
            [path for source in same_form for path in list_files(source, expected)]
            if form == "directory"
            else same_form
        )
        if isinstance(spec, ImageSpec | AudioSpec):
            yield from _read_files([str(get_path(item)) for item in items], spec)
        else:
            for item in items:
                yield from _read_table(
                    _open_input_table(item, spec, model_spec, get_source_name(item)), spec, is_strict
                )


def _read_archive(source: Source, model_spec: ModelSpec) -> Iterator[Batch]:
    with TemporaryDirectory(prefix="edgenas-") as temporary_directory:
        extracted = resolve_source(source, Path(temporary_directory))
        root = str(extracted if extracted.is_dir() else extracted.parent)
        for names, inputs in read_inputs([extracted], model_spec):
            yield [str(source) + name.removeprefix(root) for name in names], inputs


def list_files(directory: Source, form: str) -> list[str]:
    from edgenas.data.directories.reading import scan_data

    found, notes = scan_data(get_path(directory), form)
    for note in notes:
        _log.warning("Skipped in %s: %s", directory, note.value)
    return [file.path for file in found.files]


def _read_files(paths: list[str], spec: ImageSpec | AudioSpec) -> Iterator[Batch]:
    from edgenas.data.directories.media import decode_files
    from edgenas.data.images.resizing import resize_images

    start = 0
    for batch in decode_files(paths, spec):
        yield (
            paths[start : start + len(batch)],
            resize_images(batch, spec) if isinstance(spec, ImageSpec) else batch,
        )
        start += len(batch)


def _read_arrays(source: Source, model_spec: ModelSpec) -> Iterator[Batch]:
    from edgenas.data.arrays.bundles import Bundle
    from edgenas.data.arrays.reading import check_numbers, to_model_inputs

    bundle, spec = Bundle(source), model_spec.input
    values: Any = bundle.get("x", bundle.held_out_part)
    title = bundle.get_title("x", bundle.held_out_part)
    if isinstance(spec, TableSpec) or (isinstance(spec, SensorSpec) and hasattr(values, "columns")):
        is_one_row = values.ndim == 1 and len(spec.header) > 1 + len(model_spec.task.label_columns)
        yield from _read_table(
            _open_input_table(values[None] if is_one_row else values, spec, model_spec, bundle.name),
            spec,
            True,
        )
        return
    if isinstance(spec, AudioSpec):
        from edgenas.data.signals.audio import fit_to_length

        check_numbers(values, title)
        if values.ndim not in (1, 2) or values.dtype.kind != "f":
            raise InputError(f"{title} must be N x samples of floats from -1 to 1, at {spec.sample_rate} Hz")
        inputs = fit_to_length(np.atleast_2d(values).clip(-1, 1), spec.samples)
    else:
        inputs = to_model_inputs(np.asarray(values), spec, title)
    yield from _iterate_batches(bundle.name, np.arange(len(inputs)), inputs)


def _open_input_table(
    source: Source, spec: TableSpec | SensorSpec, model_spec: ModelSpec, title: str
) -> "Table":
    from edgenas.data.tables.opening import open_table

    if isinstance(spec, SensorSpec) and not spec.columns:
        raise InputError(
            f"This model was trained on arrays, and takes them as N x {spec.channels} x {spec.length}"
        )
    table = open_table(source, spec.header, title).apply_header(spec.header, model_spec.task.label_columns)
    if table.damaged_rows:
        _log.warning("Skipped in %s, as damaged: %s", table.title, format_truncated_list(table.damaged_rows))
    return table


def _read_table(table: "Table", spec: TableSpec | SensorSpec, is_strict: bool) -> Iterator[Batch]:
    if isinstance(spec, TableSpec):
        from edgenas.data.tables.encoding import check_known_values, narrow_columns, read_values

        values = read_values(table, spec.columns)
        if is_strict:
            check_known_values(table, spec.columns, values)
        return _iterate_batches(table.title, table.row_numbers, narrow_columns(values, spec, spec))
    from edgenas.data.signals.windows import cut_windows, read_timing

    inputs, starts, *_ = cut_windows(table, spec, read_timing(table, spec))
    if not len(starts):
        _log.warning("Skipped %s, as shorter than a window of %d rows", table.title, spec.length)
    return _iterate_batches(table.title, table.row_numbers[starts], inputs)


def _iterate_batches(name: str, numbers: np.ndarray, inputs: np.ndarray) -> Iterator[Batch]:
    for chunk in iterate_chunks(len(inputs), inputs[:1].size):
        yield [f"{name}:{number}" for number in numbers[chunk].tolist()], inputs[chunk]
