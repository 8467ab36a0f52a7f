"""Detects the header and the first data row among the first rows of a file."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from edgenas.data.tables.cells import MISSING_NUMBER_TOKENS
from edgenas.data.text import make_name_key

HEAD_ROW_COUNT = 120
_NUMBER_OR_DATE = re.compile(
    r"[-+−(]?[$€£]?[.,]?\d[\d.,:/\-+'\sTZeE]*[-%)$€£]?|[-+]?inf(inity)?", re.IGNORECASE
)

Row = Sequence[str]


class Layout(NamedTuple):
    # One name for each field of a data row. None if the file has no header.
    header: list[str] | None
    width: int
    first_data_row: int
    # Rows with content that are neither the header nor data.
    skipped: list[int]


def find_layout(raw_rows: Sequence[Row], expected_names: Sequence[str]) -> Layout:
    """`raw_rows` must have a non-empty row. A header is likely to contain `expected_names`."""
    rows = [[cell.strip() for cell in row] for row in raw_rows]
    nonempty_indices = [index for index, row in enumerate(rows) if any(row)]
    lower_half = [rows[index] for index in nonempty_indices[len(nonempty_indices) // 2 :]]
    width = Counter(map(len, lower_half)).most_common(1)[0][0]
    body = [row for row in lower_half if len(row) == width]
    columns = [[cell for cell in column if _has_value(cell)] for column in zip(*body, strict=True)]
    numeric_columns = [
        index for index, cells in enumerate(columns) if sum(map(_is_number, cells)) > 0.7 * len(cells)
    ]
    used_column_count = sum(map(bool, columns))
    dense_indices = [
        index for index in nonempty_indices if 2 * sum(map(bool, rows[index])) > used_column_count
    ] or nonempty_indices

    expected_keys = set(map(make_name_key, expected_names))
    matches = [
        index
        for index in dense_indices[:20]
        if 2 * sum(make_name_key(cell) in expected_keys for cell in rows[index]) > len(expected_keys)
    ]
    header_row = matches[0] if matches else _find_header_row(rows, dense_indices, numeric_columns, width)
    if header_row is None:
        start = min(
            dense_indices[0],
            next(
                index
                for index in nonempty_indices
                if len(rows[index]) == width and _is_data_row(rows[index], numeric_columns)
            ),
        )
        return Layout(None, width, start, [index for index in nonempty_indices if index < start])

    header = rows[header_row]
    if len(header) == width - 1 and columns[-1]:
        # R writes no name above its row names.
        header = ["", *header]
    elif any(header[width:]):
        width = len(header)
    start = header_row + 1
    if start < len(rows) and _is_units_row(rows[start], numeric_columns):
        start += 1
    skipped = [index for index in nonempty_indices if index < start and index != header_row]
    return Layout((header + [""] * width)[:width], width, start, skipped)


def _find_header_row(
    rows: list[list[str]], dense_indices: list[int], numeric_columns: list[int], width: int
) -> int | None:
    first = dense_indices[0]
    if numeric_columns:
        first_data_index = next(
            (
                index
                for index in dense_indices
                if len(rows[index]) == width and _is_data_row(rows[index], numeric_columns)
            ),
            len(rows),
        )
        header_candidates = [
            index
            for index in dense_indices
            if index < first_data_index and any(map(_is_word, _select_cells(rows[index], numeric_columns)))
        ]
        if header_candidates:
            # Among equally dense rows, take the first after the last empty one: units follow a header.
            return max(
                header_candidates,
                key=lambda index: (
                    len(set(rows[index]) - {""}),
                    _count_empty_rows_above(rows, index),
                    -index,
                ),
            )
    other_rows = [rows[index] for index in dense_indices[1:] if len(rows[index]) == len(rows[first])]
    words = [index for index, cell in enumerate(rows[first]) if _is_word(cell)]
    repeated_count = sum(any(row[index] == rows[first][index] for row in other_rows) for index in words)
    if not numeric_columns:
        return first if 2 * repeated_count <= len(words) else None
    # Names may be numbers, as in 0, 1, 2 or 2019, 2020, label.
    has_numeric_names = bool(set(words) & set(numeric_columns)) or _is_numeric_header(
        rows[first], other_rows, bool(words)
    )
    return first if has_numeric_names and not repeated_count else None


def _is_numeric_header(row: Row, other_rows: list[list[str]], has_words: bool) -> bool:
    if not has_words:
        names = [cell for cell in row if cell]
        return len(names) > 2 and names == list(map(str, range(len(names))))
    return _is_increasing(row) and 2 * sum(map(_is_increasing, other_rows)) < len(other_rows)


def _is_increasing(row: Row) -> bool:
    numbers = [float(cell) for cell in row if cell.replace(".", "", 1).isdecimal()]
    return len(numbers) > 2 and all(previous < current for previous, current in pairwise(numbers))


def _is_data_row(row: Row, numeric_columns: list[int]) -> bool:
    cells = _select_cells(row, numeric_columns)
    word_count = sum(map(_is_word, cells))
    return not word_count or (2 * word_count < len(cells) and not (len(cells) > 5 and _is_increasing(row)))


def _is_units_row(row: Row, numeric_columns: list[int]) -> bool:
    cells = _select_cells(row, numeric_columns)
    has_units = any(map(_is_word, cells)) or set(row) <= {"-", ""}
    return len(cells) > 1 and has_units and not any(map(_is_number, cells))


def _count_empty_rows_above(rows: list[list[str]], index: int) -> int:
    return sum(not any(row) for row in rows[:index])


def _select_cells(row: Row, columns: list[int]) -> list[str]:
    return [row[index] for index in columns if index < len(row)]


def _has_value(cell: str) -> bool:
    return cell.lower() not in MISSING_NUMBER_TOKENS


def _is_number(cell: str) -> bool:
    return _NUMBER_OR_DATE.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return _has_value(cell) and not _is_number(cell)
