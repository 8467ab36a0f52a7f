"""From any source to split data and its description."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from edgenas.data.dataset import Dataset, InferredOption, LoadedData, Rows, TestSet
from edgenas.data.fixed_input import apply_input_spec
from edgenas.data.labels import describe_task, infer_task, summarize_strata
from edgenas.data.options import DataOptions, Source
from edgenas.data.raw import RawRows
from edgenas.data.role_assignment import assign_roles, hash_reading
from edgenas.data.row_roles import RowRoles
from edgenas.data.sample_sources import SampleSources
from edgenas.data.samples import TEST, TRAIN, VALIDATION, Reading
from edgenas.data.scaling import fit_channel_statistics
from edgenas.data.signals.fitting import fit_signal
from edgenas.data.sources import get_form, get_path, get_source_name, resolve_source
from edgenas.data.splits.splitting import split_rows
from edgenas.data.storage import compute_format_1_hashes, compute_row_hashes, digest, gather
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, ImageSpec, InputSpec, ModelSpec, SensorSpec, TableSpec
from edgenas.tasks.base import Task


def load(source: Source, options: DataOptions, cache: Path) -> LoadedData:
    """`cache` is an existing directory for memory maps, which must outlive the result."""
    reading = _read_source(source, options, cache)
    reading.parts = {part: reading.parts[part] for part in (TRAIN, VALIDATION, TEST) if part in reading.parts}
    task, targets_by_part = infer_task(reading, options)
    targets, training_count = np.concatenate(list(targets_by_part.values())), len(reading.parts[TRAIN])
    strata = summarize_strata(reading, task, targets)
    if isinstance(reading.input, TableSpec) and options.split != "random":
        from edgenas.data.tables.dependence import separate_dependence

        separate_dependence(reading, strata.values[:training_count], bool(strata.classes))
    if options.input_spec:
        apply_input_spec(reading, options.input_spec)
    compute_hashes = compute_format_1_hashes if options.is_format_1 else compute_row_hashes
    hashes = np.concatenate([compute_hashes(samples.inputs) for samples in reading.parts.values()])
    earlier_roles = None
    if options.find_earlier_roles:
        earlier_roles = options.find_earlier_roles(
            reading, hash_reading(reading, reading.input, hashes, options)
        )
    split = split_rows(reading, strata, targets, hashes, options, earlier_roles)

    # Under cross-validation every row that the search sees is a training row.
    training = split.rows if len(split.folds) > 1 else split.rows[split.folds[0].train]
    model_input, to_inputs = _fit_input(reading, training, targets, task, options)
    model_input = fit_signal(model_input, reading, training, task, options)
    model_spec = ModelSpec(model_input, task.fit_statistics(targets[training]))

    def gather_rows(rows: np.ndarray) -> tuple[Rows, str]:
        pieces, content = _split_by_part(reading, rows), digest(hashes[rows])
        inputs = gather(
            [(reading.parts[part].inputs, indices) for part, indices in pieces.items()], cache, content
        )
        weights = _gather_weights(reading, pieces)
        return Rows(to_inputs(inputs), targets[rows], weights), digest(content, targets[rows], weights)

    rows, rows_digest = gather_rows(split.rows)
    test, test_digest = gather_rows(split.test_rows)
    raw = None if options.is_format_1 else _select_raw_rows(reading, split.test_rows, test)
    dataset = Dataset(model_spec, rows, split.folds, reading.input_sizes, split.final_fold)
    if task.detects_outliers:
        from edgenas.data.synthetic.outliers import prepare_detection

        dataset = prepare_detection(dataset, options, cache, rows_digest)
    fold_rows = (side for fold in split.folds for side in fold)
    return LoadedData(
        name=get_source_name(source),
        dataset=dataset,
        test_set=TestSet(
            test, split.test_groups, raw, split.method, _select_sources(reading, split.test_rows)
        ),
        inferences=(
            *_describe_input(model_input, reading.input_sizes),
            *describe_task(task, targets_by_part[TRAIN]),
            *split.notes,
            *reading.notes,
        ),
        fingerprint=digest(rows_digest, test_digest, model_input.shape, task.labels, *fold_rows),
        row_roles=RowRoles(
            hash_reading(reading, model_input, hashes, options, to_inputs),
            assign_roles(split, len(hashes), earlier_roles),
        ),
        earlier_roles=earlier_roles,
    )


def _split_by_part(reading: Reading, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Convert rising indices into all parts to indices into each part that has any."""
    parts = reading.get_part_rows().items()
    pieces = {
        part: rows[(rows >= indices[0]) & (rows <= indices[-1])] - indices[0] for part, indices in parts
    }
    return {part: indices for part, indices in pieces.items() if len(indices)}


def _select_raw_rows(reading: Reading, test_rows: np.ndarray, test: Rows) -> RawRows | None:
    ((part, rows),) = _split_by_part(reading, test_rows).items()
    if not (get_raw_rows := reading.parts[part].get_raw_rows):
        return None
    selected, sources = get_raw_rows(rows[test.select_parity_rows()])
    return RawRows(np.searchsorted(rows, selected), sources) if sources else None


def _select_sources(reading: Reading, test_rows: np.ndarray) -> SampleSources | None:
    ((part, rows),) = _split_by_part(reading, test_rows).items()
    return sources.select(rows) if (sources := reading.parts[part].sources) else None


def _read_source(source: Source, options: DataOptions, cache: Path) -> Reading:
    source, options = (
        resolve_source(source, cache),
        options.model_copy(update={"test": resolve_source(options.test, cache)}),
    )
    form = get_form(source)
    if form in ("built-in", "arrays"):
        from edgenas.data.arrays.reading import read_arrays

        return read_arrays(source, options)
    if form == "directory":
        from edgenas.data.directories.reading import read_directory

        return read_directory(source, options, cache)
    if form != "table":
        raise InputError(
            f"{source} is a single file: give the directory that holds one directory for each class"
        )
    if options.window is not None or isinstance(options.input_spec, SensorSpec):
        from edgenas.data.signals.recordings import read_recording

        return read_recording(source, options)
    from edgenas.data.directories.reading import read_listed_files
    from edgenas.data.tables.opening import open_table
    from edgenas.data.tables.reading import may_list_files, read_tables

    table = open_table(source)
    if (
        isinstance(source, str | Path)
        and not options.is_format_1
        and may_list_files(table, get_path(source).parent)
    ):
        return read_listed_files(get_path(source), options, cache) or read_tables(table, options)
    return read_tables(table, options)


def _fit_input(
    reading: Reading, training: np.ndarray, targets: np.ndarray, task: Task, options: DataOptions
) -> tuple[InputSpec, Callable[[np.ndarray], np.ndarray]]:
    """The input with the statistics of the training rows, and the step from read rows to model inputs."""
    draft = reading.input
    if options.input_spec:
        return draft, lambda rows: rows
    if isinstance(draft, TableSpec):
        from edgenas.data.tables.fitting import fit_table

        return fit_table(reading, training, targets, task, options)
    if not isinstance(draft, AudioSpec):
        draft, outliers = fit_channel_statistics(
            draft, reading.parts[TRAIN].inputs, training, not options.is_format_1
        )
        if len(outliers):
            reading.notes.append(InferredOption("outliers, clipped", f"in {reading.name_rows(outliers)}"))
    return draft, lambda rows: rows


def _gather_weights(reading: Reading, pieces: dict[str, np.ndarray]) -> np.ndarray | None:
    given = [(reading.parts[part].weights, rows) for part, rows in pieces.items()]
    if all(weights is None for weights, _ in given):
        return None
    joined = np.concatenate(
        [np.ones(len(rows)) if weights is None else weights[rows] for weights, rows in given]
    )
    return joined.astype(np.float32)


def _describe_input(given: InputSpec, input_sizes: tuple[int, ...]) -> list[InferredOption]:
    shape = " x ".join(map(str, given.shape))
    if isinstance(given, ImageSpec):
        searched = (
            f"; the longer side is searched among {', '.join(map(str, input_sizes))}" if input_sizes else ""
        )
        kind, shape, option = "images", f"{shape} (height, width, channels){searched}", "--input-size"
    elif isinstance(given, SensorSpec):
        hop = f", one every {given.hop} samples" if given.hop else ""
        kind, shape, option = "sensor windows", f"{shape} (channels, samples){hop}", hop and "--window, --hop"
    elif isinstance(given, AudioSpec):
        clip = f"{given.samples / given.sample_rate:.2f} s at {given.sample_rate} Hz"
        kind, shape, option = "audio", f"{shape} samples ({clip})", ""
    else:
        categorical = sum(bool(column.categories) for column in given.columns)
        kind, shape, option = (
            "table",
            f"{shape} column{'s' * (shape != '1')}, {categorical} of them categories",
            "--ignore",
        )
    return [InferredOption("kind", kind), InferredOption("shape", shape, option)]
