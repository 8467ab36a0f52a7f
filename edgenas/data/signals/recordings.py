"""Sensor recordings: tables with one row for each sample in time, cut into windows."""

from dataclasses import replace
from functools import partial

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.directories.naming import Labelling, label_by_path, match_file_names
from edgenas.data.directories.scanning import File
from edgenas.data.fixed_input import require_recording_spec
from edgenas.data.normal_labels import ANOMALY_ADVICE
from edgenas.data.options import DataOptions, Source
from edgenas.data.sample_sources import SampleSources
from edgenas.data.samples import TEST, TRAIN, Reading, Samples
from edgenas.data.signals.channels import assign_column_roles, find_group_column
from edgenas.data.signals.timing import compute_rate_ratio
from edgenas.data.signals.windows import Windows, cut_windows, read_timing
from edgenas.data.splits.groups import can_split_by
from edgenas.data.tables.cells import take_rows
from edgenas.data.tables.columns import find_label_column, read_groups, read_labels
from edgenas.data.tables.opening import open_table
from edgenas.data.tables.optional_label import complete_training_table
from edgenas.data.tables.reading import choose_label, describe_excluded, describe_layout, open_test_table
from edgenas.data.tables.table import Table
from edgenas.data.text import format_number, format_truncated_list
from edgenas.errors import InputError
from edgenas.specs import SensorSpec

_APPLICABLE = ("label", "group", "window", "hop", "ignore")
_MAX_WHOLE_FILE_ROWS = 4096
_MAX_LENGTH_RATIO = 3
_MAX_RAW_CELLS = 10_000


def read_recording(source: Source, options: DataOptions) -> Reading:
    """Read one table with a column of labels."""
    options.allow_only(*_APPLICABLE, kind="recordings")
    table, options = complete_training_table(open_table(source), options)
    group = table.require(options.group) if options.group else None
    taken = [table.require(name) for name in (*options.ignore, group) if name]
    label, note = choose_label(table, options.single_label, taken)
    tables = {TRAIN: [table]}
    if options.test is not None:
        tables[TEST] = [open_test_table(options, tuple(table.columns), (label,))]
    reading = _read_windows(tables, label, group, {}, {}, {}, options)
    reading.notes[0] = note._replace(value=f"{note.value}, at the middle of each window")
    return reading


def read_recordings(
    files: dict[str, list[File]], labelling: Labelling | None, options: DataOptions
) -> Reading:
    """Many tables, labelled by `labelling`, by a column, or else by their directory or name."""
    options.allow_only(*_APPLICABLE, kind="recordings")
    first = open_table(max(files[TRAIN], key=lambda file: len(file.directories)).path)
    by_name = (
        options.single_label is not None
        and "(" in options.single_label
        and not first.find(options.single_label)
    )
    label = None
    if options.single_label and not (by_name or labelling):
        label = first.require(options.single_label)
    elif not (by_name or labelling):
        # In class directories, y is more likely an axis than a label.
        label = find_label_column(first, [*options.ignore, *filter(None, [first.find("y")])])
    if label is None and not labelling:
        try:
            labelling = label_by_path(files, options)
        except InputError:
            if by_name or any(file.directories for file in files[TRAIN]):
                raise
            raise InputError(
                f"{first.title} is in no class directory. For recordings, give --label a column; "
                f"for one table, give its file instead of the directory. {ANOMALY_ADVICE}"
            ) from None
    files = {part: own.files for part, own in labelling.parts.items()} if labelling else files
    group = first.find(options.group) if options.group else None
    header = tuple(first.columns)
    tables = {
        part: [open_table(file.path, header).apply_header(header, [label or ""]) for file in own]
        for part, own in files.items()
    }
    labels = {part: own.labels for part, own in labelling.parts.items()} if labelling else {}
    pattern = None if group else options.group
    groups = {part: match_file_names(own, pattern, "--group") for part, own in files.items() if pattern}
    names = {part: [file.name for file in own] for part, own in files.items()}
    reading = _read_windows(tables, label, group, labels, groups, names, options)
    reading.notes[:0] = labelling.notes if labelling else []
    return reading


def _read_windows(
    tables: dict[str, list[Table]],
    label: str | None,
    group: str | None,
    labels: dict[str, np.ndarray],
    groups: dict[str, np.ndarray],
    names: dict[str, list[str]],
    options: DataOptions,
) -> Reading:
    """`label` and `group` name columns; `labels`, `groups` and `names` hold one value for each table."""
    first = tables[TRAIN][0]
    ignored = [first.require(name) for name in options.ignore]
    excluded = [name for name in (label, group, *ignored) if name]
    detected = None
    if not (group or groups) and options.split == "auto":
        detected = _detect_group(tables[TRAIN], excluded, label, labels.get(TRAIN), options.window)
    fixed = options.input_spec and require_recording_spec(options.input_spec)
    columns, clock, exclusion_reasons = (
        (fixed.columns, fixed.clock_column, {})
        if fixed
        else assign_column_roles(tables[TRAIN], [*excluded, *filter(None, [detected])], options.is_format_1)
    )
    sensor = SensorSpec(
        len(columns), 0, (), (), columns, None, group or detected, tuple(first.columns), clock
    )
    timings = {part: [read_timing(table, sensor) for table in own] for part, own in tables.items()}
    periods = sorted(timing.period for timing in timings[TRAIN] if timing)
    period = periods[(len(periods) - 1) // 2] if periods else None
    ratios = [
        compute_rate_ratio(timing.period, period) if timing and period else 1 for timing in timings[TRAIN]
    ]
    lengths = [round(len(table) * ratio) for table, ratio in zip(tables[TRAIN], ratios, strict=True)]
    length = fixed.length if fixed else options.window or _get_whole_file_length(lengths, options.is_format_1)
    hop = options.hop or (max(1, length // 2) if options.window else length)
    is_whole_file = not (options.window or options.is_format_1)
    sensor = fixed or replace(
        sensor, length=length, hop=hop, sample_period=period, is_whole_file=is_whole_file
    )

    parts, short, used_bytes = {}, [], 0
    for part, own in tables.items():
        pieces, sources = [], []
        for index, table in enumerate(own):
            windows = cut_windows(table, sensor, timings[part][index], used_bytes)
            used_bytes += windows.inputs.nbytes
            if len(windows.starts):
                given = (values[part][index] if values else None for values in (labels, groups))
                name = [names[part][index]] * len(windows.starts) if names else []
                pieces.append(
                    replace(_label_windows(table, windows, sensor, label, options, *given), names=name)
                )
                sources.append((table, windows.starts, windows.row_step))
            else:
                short.append(table.title)
        if not pieces:
            raise InputError(
                f"No {part} recording has a window of {length} rows without a gap in time: lower --window"
            )
        parts[part] = replace(
            _concatenate_samples(pieces),
            get_raw_rows=partial(_get_raw_rows, sources, sensor),
            sources=SampleSources.from_windows(
                [piece.names[0] for piece in pieces if piece.names], [each[:2] for each in sources], clock
            ),
        )

    notes = [
        *[InferredOption("label", f"{label}, at the middle of each window", "--label")] * bool(label),
        InferredOption("channels", format_truncated_list(columns, 12), "--ignore"),
        *describe_excluded(dict.fromkeys(ignored, "--ignore") | exclusion_reasons),
        *describe_layout(first),
    ]
    if damaged := [table.title for own in tables.values() for table in own if table.damaged_rows]:
        notes.append(InferredOption("damaged rows, not read", f"in {format_truncated_list(damaged)}"))
    if short:
        notes.append(
            InferredOption(
                "files skipped",
                f"{len(short):,} shorter than a window: {format_truncated_list(short)}",
                "--window",
            )
        )
    if resampled_count := sum(ratio != 1 for ratio in ratios):
        notes.append(
            InferredOption("resampled", f"{resampled_count:,} files, to steps of {period:.3g} in {clock}")
        )
    label_type = first.types.get(label) if label else "str"
    return Reading(sensor, parts, notes, label or "label", label_type=label_type, group_source=detected or "")


def _detect_group(
    tables: list[Table], excluded: list[str], label: str | None, labels: np.ndarray | None, window: int | None
) -> str | None:
    name = find_group_column(tables, excluded, window or min(map(len, tables)) // 4 + 1)
    if not name:
        return None
    keys = np.concatenate([read_groups(table, table.require(name)) for table in tables])
    if label:
        classes = np.concatenate(
            [read_labels(table, table.require(label), DataOptions()).astype(str) for table in tables]
        )
    else:
        classes = np.repeat(np.asarray(labels), list(map(len, tables)))
    step = max(1, len(keys) // 20_000)
    are_classes = len(np.unique(classes[::step])) <= 100
    return name if can_split_by(keys[::step], classes[::step] if are_classes else None) else None


def _get_whole_file_length(lengths: list[int], is_format_1: bool) -> int:
    shortest, longest = min(lengths), max(lengths)
    if shortest < 2 or longest > min(_MAX_LENGTH_RATIO * np.median(lengths), _MAX_WHOLE_FILE_ROWS):
        raise InputError(
            f"The recordings have {shortest:,} to {longest:,} rows: give --window, the rows in one input"
        )
    return shortest if is_format_1 else longest


def _get_raw_rows(
    sources: list[tuple[Table, np.ndarray, int]], sensor: SensorSpec, rows: np.ndarray
) -> tuple[np.ndarray, list[Source]]:
    """Return the channels of a few windows that are plain runs of a table's rows."""
    ends = np.cumsum([len(starts) for _, starts, _ in sources])
    selected, tables = [], []
    for row in rows[:: -(-len(rows) * sensor.length * sensor.channels // _MAX_RAW_CELLS)]:
        table, starts, step = sources[index := int(np.searchsorted(ends, row, "right"))]
        if step:
            channels = replace(
                table, columns={name: table.columns[table.require(name)] for name in sensor.columns}
            )
            tables.append(take_rows(channels, starts[row - ends[index]] + step * np.arange(sensor.length)))
            selected.append(row)
    return np.array(selected, np.int64), tables


def _label_windows(
    table: Table,
    windows: Windows,
    sensor: SensorSpec,
    label: str | None,
    options: DataOptions,
    own_label: str | None,
    own_group: str | None,
) -> Samples:
    count = len(windows.starts)
    labels = (
        read_labels(table, table.require(label), options)[windows.middles]
        if label
        else np.full(count, own_label)
    )
    groups = None if own_group is None else np.full(count, own_group)
    if sensor.group_column and (group := table.find(sensor.group_column)):
        groups = read_groups(table, group)[windows.starts]
    return Samples(windows.inputs, labels, groups, recordings=windows.recordings)


def _concatenate_samples(pieces: list[Samples]) -> Samples:
    if len({piece.labels.dtype.kind for piece in pieces}) > 1:
        pieces = [
            replace(piece, labels=np.array([format_number(value) for value in piece.labels.tolist()]))
            if piece.labels.dtype.kind == "f"
            else piece
            for piece in pieces
        ]
    groups = [piece.groups for piece in pieces if piece.groups is not None]
    recordings, used = [], 0
    for piece in pieces:
        assert piece.recordings is not None
        recordings.append(piece.recordings + used)
        used = recordings[-1][-1] + 1
    return Samples(
        np.concatenate([piece.inputs for piece in pieces]),
        np.concatenate([piece.labels for piece in pieces]),
        np.concatenate(groups) if len(groups) == len(pieces) else None,
        recordings=np.concatenate(recordings),
        names=[name for piece in pieces for name in piece.names],
    )
