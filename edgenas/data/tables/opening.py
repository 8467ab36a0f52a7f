"""A Table from a file, a DataFrame or an array."""

import csv
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgenas.data.labels import get_label_type
from edgenas.data.options import Source
from edgenas.data.sources import PARQUET, SPREADSHEETS, SUFFIXES, get_path
from edgenas.data.tables.cells import to_numpy_mask
from edgenas.data.tables.layout import HEAD_ROW_COUNT, Layout, find_layout
from edgenas.data.tables.table import Body, Table, make_column_names
from edgenas.data.text import format_number, make_value_key, summarize_error
from edgenas.errors import InputError

_TOTALS = ("total", "totals", "total:", "grand total", "sum")


def open_table(source: Source, expected: Sequence[str] = (), title: str = "the data") -> Table:
    """`expected` helps to find a file's header. `title` names a source that is not a file."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | PurePath):
        table = read_table_file(get_path(source), expected)
    elif hasattr(source, "columns"):
        columns = [_to_arrow_column(source.iloc[:, index]) for index in range(source.shape[1])]
        table = _make_table(title, list(source.columns), columns, first_row=0)
        table.types = dict(
            zip(table.columns, (get_label_type(values) for _, values in source.items()), strict=True)
        )
    else:
        if source.ndim > 2:
            raise InputError(f"{title} has the shape {source.shape}, not rows x columns")
        columns = (
            [_to_arrow_column(column) for column in source.reshape(len(source), -1).T] if source.size else []
        )
        table = _make_table(title, [""] * len(columns), columns, first_row=0)
        table.has_header = False
    if not len(table):
        raise InputError(f"{table.title} has no rows of data")
    return table


def read_table_file(path: Path, expected: Sequence[str], chunk: Any = None) -> Table:
    """`chunk` replaces the file's content: bytes for delimited text, and an Arrow table for Parquet."""
    try:
        if path.suffix.lower() in PARQUET:
            from pyarrow.parquet import ParquetFile

            stored = ParquetFile(path).read() if chunk is None else chunk
            return _make_table(
                str(path), stored.column_names, list(map(_to_arrow_column, stored.columns)), first_row=1
            )
        if path.suffix.lower() in (*SUFFIXES["payload"], ".labels"):
            from edgenas.data.signals.edge_impulse import read_export

            columns = read_export(path)
            return _make_table(
                str(path), list(columns), list(map(_to_arrow_column, columns.values())), first_row=0
            )
        if path.suffix.lower() in SPREADSHEETS:
            return _read_spreadsheet(path, expected)
        from edgenas.data.tables.delimited import read_delimited

        layout, body, delimiter = read_delimited(path, expected, chunk)
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}: {summarize_error(error)}") from error
    table = _make_text_table(path, layout, body)
    if delimiter == ",":
        table.likely_decimal_mark = "."
    return table


def _read_spreadsheet(path: Path, expected: Sequence[str]) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(str(path))
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except CalamineError as error:
        raise InputError(f"Cannot read {path}: {summarize_error(error)}") from error
    # Notes and summaries sit on smaller sheets than the data.
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width, default=None)
    rows = sheet.to_python(skip_empty_area=False) if sheet else []
    top = [list(map(_format_cell, row)) for row in rows[:HEAD_ROW_COUNT]]
    if not any(cell.strip() for row in top for cell in row):
        raise InputError(f"{path} has no table in its first {HEAD_ROW_COUNT} rows")
    layout = find_layout(top, expected)
    body = rows[layout.first_data_row :]
    columns = [_convert_sheet_column([row[index] for row in body]) for index in range(layout.width)]
    table = _make_text_table(
        path, layout, Body(columns, np.arange(len(body)) + layout.first_data_row + 1, [])
    )
    table.skipped += [f"the sheet {other.name!r}" for other in sheets if other is not sheet and other.height]
    return table


def _convert_sheet_column(cells: list[Any]) -> pa.Array:
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    return pa.array([_format_cell(cell) or None for cell in cells], pa.string())


def _format_cell(cell: Any) -> str:
    return format_number(cell) if isinstance(cell, float) else str(cell)


def _make_text_table(path: Path, layout: Layout, body: Body) -> Table:
    columns, numbers, damaged = body
    header = layout.header or [""] * layout.width
    kept = [
        index for index, column in enumerate(columns) if header[index] or _find_filled_cells(column).any()
    ]
    names = make_column_names([header[index] for index in kept])
    columns = [columns[index] for index in kept]
    skipped = [f"row {index + 1}" for index in layout.skipped]

    is_data = np.zeros(len(numbers), bool)
    for column in columns:
        if not is_data.all():
            is_data |= _find_filled_cells(column)
    if is_data.any() and _is_total(columns, last := int(np.flatnonzero(is_data)[-1])):
        is_data[last] = False
        skipped.append(f"row {numbers[last]} (totals)")
    if not is_data.all():
        columns = [column.filter(is_data) for column in columns]
    named = dict(zip(names, columns, strict=True))
    return Table(
        str(path),
        named,
        numbers[is_data],
        layout.header is not None,
        skipped=skipped,
        likely_decimal_mark=None,
        damaged_rows=damaged,
    )


def _find_filled_cells(column: pa.Array) -> np.ndarray:
    if not pa.types.is_string(column.type):
        return to_numpy_mask(column.is_valid())
    return to_numpy_mask(pc.invert(pc.utf8_is_space(column)))


def _is_total(columns: list[pa.Array], row: int) -> bool:
    column = next(column for column in columns if column[row].is_valid)
    cell = column[row].as_py()
    return make_value_key(str(cell)) in _TOTALS and pc.sum(pc.equal(column, cell)).as_py() == 1


def _make_table(title: str, header: list[Any], columns: list[pa.Array], first_row: int) -> Table:
    rows = len(columns[0]) if columns else 0
    return Table(
        title, dict(zip(make_column_names(header), columns, strict=True)), np.arange(rows) + first_row
    )


def _to_arrow_column(values: Any) -> pa.Array:
    """Convert `values` to a numeric or string column."""
    try:
        column = values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return column
        if pa.types.is_duration(column.type):
            return column.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return column.cast(pa.string())
    except (pa.ArrowException, OverflowError):
        # Mixed or nested values.
        cells = values.to_pylist() if isinstance(values, pa.ChunkedArray) else values
        return pa.array([None if cell is None else _format_cell(cell) for cell in cells], pa.string())
