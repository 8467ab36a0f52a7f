"""Parses a column's cells as numbers or as dictionary-encoded strings."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgenas.data.tables.table import Table

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING_TOKENS = frozenset(("", "na", "n/a", "nan", "<na>", "nat", "?", *_SPREADSHEET_ERRORS))
# Among text these may be real values, as in the class "none".
MISSING_NUMBER_TOKENS = MISSING_TOKENS | {"none", "null", "-", "--", "–", "—", ".", "\\n"}

_UNIT_SYMBOL = r"^[$€£¥]\s?|\s?[$€£¥%]$"
_NUMBER_PATTERNS = {
    point: rf"(?i)^[-+]?(((\d+|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?"
    r"|inf|infinity)$"
    for point, group in ((".", ","), (",", "."))
}
# In a file with decimal commas, 1.234 means 1234.
_MAYBE_GROUPED = r"^[-+]?[1-9]\d{0,2}(\.\d{3})?$|^[-+]?0$"
_SAMPLE_SIZE = 2000


class ParsedNumbers(NamedTuple):
    # float64; NaN where a cell is empty or not a number.
    values: np.ndarray
    is_text: np.ndarray


class EncodedStrings(NamedTuple):
    # Indices into `distinct`; -1 where a cell is empty.
    codes: np.ndarray
    distinct: pa.Array

    def count_values(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.distinct) + 1)[1:]

    def expand_to_rows(self, distinct_values: np.ndarray, fill_value: object) -> np.ndarray:
        """Map one value per distinct string to one value per row."""
        return np.append(distinct_values, np.array([fill_value]))[self.codes]


def to_numpy_mask(mask: pa.Array) -> np.ndarray:
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def encode_strings(column: pa.Array, missing: frozenset[str] = MISSING_TOKENS) -> EncodedStrings:
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    distinct = pc.unique(text).drop_null()
    distinct = distinct.filter(pc.invert(pc.is_in(pc.utf8_lower(distinct), pa.array(missing))))
    return EncodedStrings(pc.index_in(text, distinct).fill_null(-1).to_numpy(), distinct)


def parse_numbers(table: Table, name: str) -> ParsedNumbers:
    column = table.columns[name]
    if (cast_values := _try_cast_to_float(column)) is not None and not _has_dot_grouping(table, column):
        return ParsedNumbers(cast_values, np.zeros(len(cast_values), bool))
    texts = encode_strings(column)
    cells = _normalize_number_strings(texts.distinct)
    matches = _match_numbers(cells)
    decimal_mark = _vote_decimal_mark(matches)
    if decimal_mark is None:
        is_ambiguous = matches["."] & matches[","] & to_numpy_mask(pc.match_substring_regex(cells, "[.,]"))
        decimal_mark = _infer_decimal_mark(table) if is_ambiguous.any() else "."
        if decimal_mark is None and not to_numpy_mask(pc.match_substring(cells, ","))[is_ambiguous].any():
            decimal_mark = "."
        if decimal_mark is None:
            message = "may have a decimal comma or a thousands separator: save it with decimal points only"
            raise table.make_cell_error(
                name, int(texts.expand_to_rows(is_ambiguous, False).argmax()), message
            )
    digits = pc.replace_substring_regex(
        cells.filter(matches[decimal_mark]), "[, ']" if decimal_mark == "." else "[. ']", ""
    )
    values = np.full(len(cells), np.nan)
    values[matches[decimal_mark]] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    is_text = ~matches[decimal_mark] & ~to_numpy_mask(
        pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_NUMBER_TOKENS))
    )
    return ParsedNumbers(texts.expand_to_rows(values, np.nan), texts.expand_to_rows(is_text, False))


def parse_finite_numbers(
    table: Table, name: str, numbers: ParsedNumbers | None = None, advice: str = ""
) -> np.ndarray:
    """Return a column's values. Raise if a cell is neither empty nor a finite float32."""
    values, is_text = numbers or parse_numbers(table, name)
    if is_text.any():
        raise table.make_cell_error(name, int(is_text.argmax()), f"is not a number{advice}")
    if (is_overflow := np.abs(values) > np.finfo(np.float32).max).any():
        raise table.make_cell_error(name, int(is_overflow.argmax()), f"is infinite or too large{advice}")
    return values


def is_numeric(numbers: ParsedNumbers, table: Table, name: str) -> bool:
    """Whether a column is meant to hold numbers, even if a few cells are mistyped."""
    text_count = int(numbers.is_text.sum())
    if not text_count:
        return True
    valid_values = numbers.values[~np.isnan(numbers.values)]
    if len(valid_values) < 9 * text_count:
        return False
    # 1, 2, 3 and "4+" are categories, if "4+" occurs more than once.
    distinct_text_count = len(pc.unique(table.columns[name].filter(numbers.is_text)))
    return distinct_text_count == text_count or len(np.unique(valid_values)) > 12


def _try_cast_to_float(column: pa.Array) -> np.ndarray | None:
    try:
        # A cast that fails still reads the whole column, so the first cells are tried alone.
        column[:50].cast(pa.float64(), safe=False)
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _has_dot_grouping(table: Table, column: pa.Array) -> bool:
    if table.likely_decimal_mark == "." or not pa.types.is_string(column.type):
        return False
    cells = column[:_SAMPLE_SIZE]
    may_be_grouped = pc.all(pc.match_substring_regex(cells, _MAYBE_GROUPED)).as_py()
    return bool(may_be_grouped and pc.any(pc.match_substring(column, ".")).as_py())


def _normalize_number_strings(cells: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
        cells = pc.replace_substring(cells, "’", "'")
    # Accounting formats write -5 as (5) or 5-.
    cells = pc.replace_substring_regex(cells, r"^\((.*\d.*)\)$|^(.*\d)-$", r"-\1\2")
    return pc.replace_substring_regex(cells, rf"^(-)[$€£¥]|{_UNIT_SYMBOL}", r"\1")


def _match_numbers(cells: pa.Array) -> dict[str, np.ndarray]:
    """Return, for each decimal mark, which `cells` are valid numbers."""
    return {
        key: to_numpy_mask(pc.match_substring_regex(cells, pattern))
        for key, pattern in _NUMBER_PATTERNS.items()
    }


def _vote_decimal_mark(matches: dict[str, np.ndarray]) -> str | None:
    dot_count, comma_count = matches["."].sum(), matches[","].sum()
    return None if dot_count == comma_count else "." if dot_count > comma_count else ","


def _infer_decimal_mark(table: Table) -> str | None:
    texts = [column[:_SAMPLE_SIZE] for column in table.columns.values() if pa.types.is_string(column.type)]
    cells = _normalize_number_strings(
        pc.utf8_trim_whitespace(pa.concat_arrays([pc.unique(column) for column in texts]))
    )
    return _vote_decimal_mark(_match_numbers(cells)) or table.likely_decimal_mark


def take_rows(table: Table, rows: np.ndarray) -> Table:
    """Return a copy of `rows` that keeps the whole table's decimal mark."""
    has_text = any(pa.types.is_string(column.type) for column in table.columns.values())
    decimal_mark = (
        _infer_decimal_mark(table)
        if has_text and table.likely_decimal_mark != "."
        else table.likely_decimal_mark
    )
    columns = {name: _take_column_rows(column, rows) for name, column in table.columns.items()}
    return replace(
        table,
        columns=columns,
        row_numbers=table.row_numbers[rows],
        likely_decimal_mark=decimal_mark,
        damaged_rows=[],
    )


def _take_column_rows(column: pa.Array, rows: np.ndarray) -> pa.Array:
    # Arrow's own take would first join all the chunks of a large column.
    return pa.array([column[row].as_py() for row in rows.tolist()], column.type)
