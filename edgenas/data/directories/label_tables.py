"""Labels from a table that names the files, such as labels.csv or Edge Impulse's info.labels."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.directories.naming import LabelledFiles, Labelling
from edgenas.data.directories.parts import name_part
from edgenas.data.directories.scanning import File
from edgenas.data.options import DataOptions
from edgenas.data.samples import TRAIN
from edgenas.data.tables.cells import encode_strings, parse_numbers
from edgenas.data.tables.columns import find_label_column, read_groups, read_labels
from edgenas.data.tables.opening import open_table
from edgenas.data.tables.table import Table
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError

_MAX_TABLES, _PROBED_ROWS = 20, 50


class FileIndex:
    """Finds a file by its path, its name, or either without the extension, in any letter case."""

    def __init__(self, parts: dict[str, list[File]]) -> None:
        self._entries: dict[str, list[tuple[str, File]]] = defaultdict(list)
        for part, files in parts.items():
            for file in files:
                name = posixpath.basename(file.name).lower()
                stem = posixpath.splitext(name)[0]
                for key in {name, stem, stem.lstrip("0")}:
                    self._entries[key].append((part, file))

    def find(self, cell: str, table: File) -> tuple[str, File] | None:
        """Of files with one name, return the one that shares the most directories with `cell` and `table`."""
        *directories, name = cell.lower().replace("\\", "/").split("/")
        entries = self._entries.get(name) or self._entries.get(name.lstrip("0")) or []
        if len(entries) < 2:
            return entries[0] if entries else None
        hints, part = (
            {*directories, *table.name.lower().split("/")[:-1]},
            name_part(posixpath.basename(table.name)),
        )
        scores = [len(hints & set(file.name.lower().split("/"))) + (own == part) for own, file in entries]
        return entries[int(np.argmax(scores))] if scores.count(max(scores)) == 1 else None


def read_label_tables(
    candidates: Sequence[File], parts: dict[str, list[File]], options: DataOptions, has_classes: bool
) -> Labelling | None:
    """Return None if no table names the files. With class directories, a table must name its label too."""
    index, notes, used = FileIndex(parts), [], set[str]()
    pieces: dict[str, list[LabelledFiles]] = defaultdict(list)
    for source in sorted(candidates, key=lambda file: name_part(file.name) != TRAIN)[:_MAX_TABLES]:
        try:
            table = open_table(source.path)
        except InputError:
            continue
        file_column = _find_file_column(table, source, index)
        found = file_column and _read_label_column(table, file_column, options, has_classes)
        # A template for predictions has one label throughout.
        if not file_column or not found or (pieces and len(np.unique(found[1])) == 1):
            continue
        entries = [index.find(cell or "", source) for cell in _read_cells(table, file_column)]
        if missing := [
            cell for cell, entry in zip(_read_cells(table, file_column), entries, strict=True) if not entry
        ]:
            notes.append(
                InferredOption(
                    "rows skipped",
                    f"{len(missing):,} of {source.name} name no one file: {format_truncated_list(missing)}",
                )
            )
        notes.append(InferredOption("label", f"{found[0]} in {source.name}", "--label"))
        for part, piece in _collect_rows(
            table, source, entries, found[1], [file_column, found[0]], options, used
        ).items():
            pieces[part].append(piece)
    if not pieces:
        return None
    if unlisted := [file.name for files in parts.values() for file in files if file.name not in used]:
        notes.append(
            InferredOption(
                "files skipped", f"{len(unlisted):,} without a label: {format_truncated_list(unlisted)}"
            )
        )
    return Labelling({part: _concatenate_files(own) for part, own in pieces.items()}, notes, None)


def _read_cells(table: Table, name: str) -> list[str]:
    texts = encode_strings(table.columns[name])
    return texts.expand_to_rows(np.array(texts.distinct.to_pylist(), object), "").tolist()


def _find_file_column(table: Table, source: File, index: FileIndex) -> str | None:
    def count_files(name: str) -> float:
        cells = encode_strings(table.columns[name][:_PROBED_ROWS]).distinct.to_pylist()
        # A row number can match a file's stem too, so a fuller name counts for more.
        return sum(1 + 0.01 * len(cell) for cell in cells if index.find(cell, source))

    best = max(list(table.columns)[:50], key=count_files)
    return best if count_files(best) >= 0.5 * min(len(table), _PROBED_ROWS) else None


def _read_label_column(
    table: Table, file_column: str, options: DataOptions, has_classes: bool
) -> tuple[str, np.ndarray] | None:
    others = [
        name
        for name in table.columns
        if name not in (file_column, options.group) and not _is_part_column(table, name)
    ]
    name = (
        table.find(options.single_label) if options.single_label else find_label_column(table, [file_column])
    )
    if name or options.single_label or has_classes or not others:
        return (name, read_labels(table, name, options)) if name else None
    flags = np.stack([parse_numbers(table, each).values for each in others], axis=1)
    if len(others) > 1 and np.isin(flags, (0, 1)).all() and (flags.sum(axis=1) == 1).all():
        return "the one-hot columns", np.array(others)[flags.argmax(axis=1)]
    guess = " (a guess: the last column)" if len(others) > 1 else ""
    return others[-1] + guess, read_labels(table, others[-1], options)


def _is_part_column(table: Table, name: str) -> bool:
    values = encode_strings(table.columns[name]).distinct
    return 0 < len(values) <= 3 and all(map(name_part, values.to_pylist()))


def _collect_rows(
    table: Table,
    source: File,
    entries: list[tuple[str, File] | None],
    labels: np.ndarray,
    taken: list[str],
    options: DataOptions,
    used: set[str],
) -> dict[str, LabelledFiles]:
    """A row's part comes from a column, else from the table's name, else from the file's directory."""
    part_column = next((name for name in table.columns if _is_part_column(table, name)), None)
    stated = (
        _read_cells(table, part_column) if part_column else [posixpath.basename(source.name)] * len(table)
    )
    part_of = {text: name_part(text) for text in set(stated)}
    by_part, first_rows = defaultdict[str, dict[int, File]](dict), dict[str, int]()
    for row, entry in enumerate(entries):
        if entry and labels[first_rows.setdefault(entry[1].name, row)] != labels[row]:
            raise InputError(
                f"{table.title} gives {entry[1].name} several labels, and a file can have only one"
            )
        if entry and entry[1].name not in used:
            used.add(entry[1].name)
            by_part[part_of[stated[row]] or entry[0]][row] = entry[1]
    group = options.group and table.find(options.group)
    groups = read_groups(table, group) if group else None
    others = [name for name in list(table.columns)[:20] if name not in (*taken, part_column)]
    attributes = {name: np.array(_read_cells(table, name)) for name in others}
    return {
        part: LabelledFiles(
            list(files.values()),
            labels[rows := list(files)],
            None if groups is None else groups[rows],
            {name: values[rows] for name, values in attributes.items()},
        )
        for part, files in by_part.items()
    }


def _concatenate_files(pieces: list[LabelledFiles]) -> LabelledFiles:
    groups = [piece.groups for piece in pieces if piece.groups is not None]
    shared = [name for name in pieces[0].attributes if all(name in piece.attributes for piece in pieces)]
    return LabelledFiles(
        [file for piece in pieces for file in piece.files],
        np.concatenate([piece.labels for piece in pieces]),
        np.concatenate(groups) if len(groups) == len(pieces) else None,
        {name: np.concatenate([piece.attributes[name] for piece in pieces]) for name in shared},
    )
