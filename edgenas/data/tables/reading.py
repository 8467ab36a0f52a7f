"""Labelled tables."""

import os
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.options import DataOptions, Source
from edgenas.data.sample_sources import SampleSources
from edgenas.data.samples import TEST, TRAIN, Reading, Samples
from edgenas.data.sources import SUFFIXES, get_form, get_source_name, get_suffix
from edgenas.data.tables.cells import parse_finite_numbers, parse_numbers, take_rows
from edgenas.data.tables.columns import (
    find_label_column,
    read_column,
    read_groups,
    read_label_columns,
    read_labels,
)
from edgenas.data.tables.encoding import read_values
from edgenas.data.tables.opening import open_table
from edgenas.data.tables.optional_label import complete_test_table, complete_training_table
from edgenas.data.tables.table import Table, make_column_names
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError
from edgenas.specs import Column, TableSpec

MAX_COLUMNS = 20_000


def read_tables(source: Source, options: DataOptions) -> Reading:
    options.allow_only("label", "group", "weight", "ignore", kind="a table without --window")
    table, options = complete_training_table(open_table(source), options)
    if len(table.columns) < 2:
        raise InputError(
            f"{table.title} has one column: separate the columns by commas, semicolons, tabs or spaces"
        )
    group, weight = (table.require(name) if name else None for name in (options.group, options.weight))
    ignored = [table.require(name) for name in options.ignore]
    reserved = [name for name in (group, weight, *ignored) if name]
    given = options.label if isinstance(options.label, tuple) else [options.label]
    labels, label_notes = zip(*(choose_label(table, name, reserved) for name in given), strict=True)
    if len(set(labels)) < len(labels):
        raise InputError(f"--label names a column twice: {format_truncated_list(labels)}")
    label = format_truncated_list(labels, 12)

    def read_samples(table: Table, inputs: np.ndarray) -> Samples:
        return Samples(
            inputs,
            read_label_columns(table, labels)
            if labels[1:]
            else read_labels(table, table.require(label), options),
            read_groups(table, found) if group and (found := table.find(group)) else None,
            _read_weights(table, table.require(weight)) if weight else None,
            get_raw_rows=partial(_get_raw_rows, table),
            sources=SampleSources.from_table(table),
        )

    labelled = read_samples(table, np.empty(0))
    tables = {TRAIN: table}
    draft, values, notes, unused = _read_features(
        table, [*labels, *reserved], ignored, tuple(table.columns), options, options.is_anomaly_task
    )
    parts = {TRAIN: replace(labelled, inputs=values)}
    notes = [
        label_notes[0]._replace(value=label) if labels[1:] else label_notes[0],
        *notes,
        *describe_layout(table),
    ]
    if options.test is not None:
        tables[TEST] = test = open_test_table(options, draft.header, labels)
        parts[TEST] = read_samples(test, read_values(test, draft.columns))
        notes += describe_layout(test)
    return Reading(
        draft,
        parts,
        notes,
        label,
        labels if labels[1:] else (),
        label_type=table.types.get(labels[0]),
        tables=tables,
        unused_columns=unused,
    )


def read_array_tables(
    parts: dict[str, Samples],
    titles: dict[str, str],
    names: tuple[str, ...],
    output_names: tuple[str, ...],
    options: DataOptions,
) -> Reading:
    """Read samples whose inputs are 2-D arrays or DataFrames."""
    tables = {part: open_table(samples.inputs, title=titles[part]) for part, samples in parts.items()}
    feature_names = make_column_names(names) if names else list(tables[TRAIN].columns)
    label = "label" if "label" not in feature_names else "the label"
    output_names = tuple(name + " (label)" * (name in feature_names) for name in output_names)
    header = (*feature_names, *(labels := output_names or (label,)))
    tables = {part: table.apply_header(header, labels) for part, table in tables.items()}
    ignored = [tables[TRAIN].require(name) for name in options.ignore]
    # Constant columns stay, so that the model takes the user's arrays as they are.
    draft, values, notes, unused = _read_features(
        tables[TRAIN], ignored, ignored, header, options, keeps_constant=True
    )
    read = {
        part: replace(
            parts[part],
            inputs=values if part == TRAIN else read_values(table, draft.columns),
            get_raw_rows=partial(_get_raw_rows, table),
        )
        for part, table in tables.items()
    }
    return Reading(draft, read, notes, label, output_names, tables=tables, unused_columns=unused)


def may_list_files(table: Table, directory: Path) -> bool:
    """Test quickly whether a column names images or sound files, before `directory` is scanned."""
    media = SUFFIXES["image"] | SUFFIXES["audio"]
    cells = [str(column[0].as_py()).strip() for column in list(table.columns.values())[:50]]
    if any(get_suffix(cell) in media for cell in cells):
        return True
    # Without extensions, the first row's file is looked for beside the table and one directory down.
    names = [
        cell + suffix
        for cell in cells[:5]
        if len(cells) < 30 and 0 < len(cell) < 200 and "\0" not in cell
        for suffix in media
    ]
    directories = [directory, *islice((entry for entry in directory.iterdir() if entry.is_dir()), 8)]
    return any(os.path.isfile(each / name) for each in directories for name in names)  # noqa: PTH113


def open_test_table(options: DataOptions, header: tuple[str, ...], labels: tuple[str, ...]) -> Table:
    if get_form(source := options.test) != "table":
        raise InputError(
            f"--test must be a table like the training data, and {get_source_name(source)} is not"
        )
    table = open_table(source, header, "the test data").apply_header(header, labels)
    return complete_test_table(table, header, labels[0], options)


def choose_label(table: Table, given: str | None, reserved: list[str]) -> tuple[str, InferredOption]:
    free = [name for name in table.columns if name not in reserved] or list(table.columns)
    label = table.require(given) if given is not None else find_label_column(table, reserved) or free[-1]
    if label in reserved:
        raise InputError(f"The label {label!r} cannot also be given to --group, --weight or --ignore")
    is_guess = given is None and not find_label_column(table, reserved)
    return label, InferredOption("label", label + " (a guess: the last column)" * is_guess, "--label")


def describe_layout(table: Table) -> list[InferredOption]:
    notes = [] if table.has_header else [InferredOption("header", f"none in {table.title}")]
    for heading, locations in (("not read", table.skipped), ("damaged, not read", table.damaged_rows)):
        if locations:
            notes.append(InferredOption(heading, f"{format_truncated_list(locations)} of {table.title}"))
    return notes


def describe_excluded(reasons: dict[str, str]) -> list[InferredOption]:
    return [
        InferredOption(
            "left out",
            f"{format_truncated_list([name for name in reasons if reasons[name] == reason], 12)} ({reason})",
        )
        for reason in dict.fromkeys(reasons.values())
    ]


def _read_features(
    table: Table,
    reserved: list[str],
    ignored: list[str],
    header: tuple[str, ...],
    options: DataOptions,
    keeps_constant: bool = False,
) -> tuple[TableSpec, np.ndarray, list[InferredOption], list[str]]:
    """Also return the columns that were left out for having too many values."""
    if len(table.columns) > MAX_COLUMNS:
        raise InputError(f"{table.title} has {len(table.columns):,} columns; the limit is {MAX_COLUMNS:,}")
    excluded = dict.fromkeys(ignored, "--ignore")
    found = []
    for name in table.columns:
        if name not in reserved:
            read = read_column(table, name, options.is_format_1)
            if (
                keeps_constant
                and read in ("constant", "empty")
                and not parse_numbers(table, name).is_text.any()
            ):
                found.append((Column(name), parse_finite_numbers(table, name)))
            elif isinstance(read, str):
                excluded[name] = read
            else:
                found += read
    notes = describe_excluded(excluded)
    if not found:
        reasons = "".join(f"; left out: {note.value}" for note in notes)
        raise InputError(f"{table.title} has no column to learn from{reasons}")
    columns, values = zip(*found, strict=True)
    return (
        TableSpec(columns, header),
        np.stack(values).T,
        notes,
        [name for name, reason in excluded.items() if reason not in ("--ignore", "constant", "empty")],
    )


def _get_raw_rows(table: Table, rows: np.ndarray) -> tuple[np.ndarray, list[Source]]:
    return rows, [take_rows(table, rows)]


def _read_weights(table: Table, name: str) -> np.ndarray:
    weights = parse_finite_numbers(table, name)
    if (bad := ~(weights >= 0)).any() or not weights.any():
        raise table.make_cell_error(
            name, int(bad.argmax()), "is no weight: give numbers from 0 up, not all 0"
        )
    return weights
