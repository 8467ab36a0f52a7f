"""Reads CSV, TSV and other delimited text files."""

import csv
import io
import lzma
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv

from edgenas.data.limits import get_expansion_limit, get_memory_limit
from edgenas.data.sources import COMPRESSED
from edgenas.data.tables.layout import HEAD_ROW_COUNT, Layout, find_layout
from edgenas.data.tables.table import Body
from edgenas.errors import InputError

_DELIMITERS = ",;\t|"
# A few accents do not identify a code page. The others are listed so that they are not detected as cp1252.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "gb18030", "cp949", "big5hkscs"),
)
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_BLOCK_BYTES = 1 << 22
_HEAD_CHARACTER_COUNT = 1 << 21
_SNIFF_LINE_COUNT = 40
_SNIFF_CHARACTER_COUNT = 10_000
# A malformed row has the wrong field count. A few are skipped and reported; more are an error.
_MIN_ROWS_PER_MALFORMED_ROW = 1000
_MAX_MALFORMED_ROWS = 1000


def read_delimited(
    path: Path, expected_names: Sequence[str], chunk: bytes | None = None
) -> tuple[Layout, Body, str]:
    """Return the layout, the data rows as strings, and the delimiter. `chunk` replaces the file's content."""
    text = _read_text(path, chunk)
    delimiter = _sniff_delimiter(text)
    if delimiter == " ":
        text, delimiter = _convert_spaces_to_tabs(text), "\t"
    text = _strip_comments(text, delimiter)
    lines = _get_head_lines(text)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    head_rows = [(row, reader.line_num) for row in islice(reader, HEAD_ROW_COUNT)]
    if not any(cell.strip() for row, _ in head_rows for cell in row):
        raise InputError(f"{path} is empty")
    layout = find_layout([row for row, _ in head_rows], expected_names)
    if layout.first_data_row == len(head_rows):
        raise InputError(f"{path} has no rows of data")
    header_line_count = head_rows[layout.first_data_row - 1][1] if layout.first_data_row else 0

    # Arrow recognizes a quote only directly after the delimiter.
    text = re.sub(f'{re.escape(delimiter)} +"(?!")', f'{delimiter}"', text) if ' "' in text else text
    content = pa.py_buffer(text.encode())
    del text
    return layout, _parse_body(content, delimiter, layout, header_line_count, path), delimiter


def open_decompressed(path: Path) -> IO[bytes]:
    suffix = path.suffix.lower()
    return lzma.open(path) if suffix == ".xz" else pa.input_stream(str(path), _CODECS.get(suffix))


def _read_text(path: Path, content: bytes | None) -> str:
    if content is None:
        content = _decompress_file(path) if path.suffix.lower() in COMPRESSED else path.read_bytes()
    encoding = (
        chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
        or "utf-8"
    )
    with suppress(UnicodeDecodeError):
        text = content.decode(encoding)
        if encoding.lower().startswith("utf"):
            return text
        # Western text has no three non-ASCII characters in a row; other scripts decoded as cp1252 do.
        if text == content.decode("cp1252") and (
            content.isascii() or not re.search(rb"[\x80-\xff]{3}", content)
        ):
            return text
    raise InputError(
        f"{path} is not in UTF-8, and its code page cannot be detected reliably: save it as CSV UTF-8"
    )


def _decompress_file(path: Path) -> bytes:
    max_bytes = int(min(get_expansion_limit(path), get_memory_limit()))
    try:
        with open_decompressed(path) as file:
            blocks = list(islice(iter(lambda: file.read(_BLOCK_BYTES), b""), max_bytes // _BLOCK_BYTES + 1))
    except (EOFError, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if len(blocks) > max_bytes // _BLOCK_BYTES:
        raise InputError(f"{path} expands past the limit of {max_bytes / 1e9:.1f} GB: extract it first")
    return b"".join(blocks)


def _get_head_lines(text: str) -> list[str]:
    return list(islice(io.StringIO(text[:_HEAD_CHARACTER_COUNT], newline=""), 2 * HEAD_ROW_COUNT))


def _sniff_delimiter(text: str) -> str:
    """Return the delimiter, or a space for any run of white space."""
    nonempty = [
        line.strip(" \r\n") for line in _get_head_lines(text) if line.strip() and not line.startswith("# ")
    ]
    # Sample the second half, which is data even if the file has a preamble.
    tail_lines = nonempty[len(nonempty) // 2 :][:_SNIFF_LINE_COUNT]
    sample = "\n".join(tail_lines[: max(3, _SNIFF_CHARACTER_COUNT // max(map(len, tail_lines), default=1))])
    delimiters_found = [delimiter for delimiter in _DELIMITERS if delimiter in sample]
    # Importing CleverCSV takes 0.13 s, so it only decides between several delimiters.
    if len(delimiters_found) > 1:
        from clevercsv import Detector

        dialect = Detector().detect(sample, delimiters=delimiters_found)
        delimiters_found = [dialect.delimiter] if dialect and dialect.delimiter else delimiters_found
    # Space-separated numbers with decimal commas have no comma in the header.
    if not delimiters_found or (
        delimiters_found == [","]
        and "," not in nonempty[0]
        and re.fullmatch(r"[-\d\s,]+", re.sub(r"[^\W\d]", "", sample))
        and re.search(r"\d +-?\d", sample)
    ):
        return " " if all(" " in line for line in tail_lines) else ","
    return delimiters_found[0]


def _convert_spaces_to_tabs(text: str) -> str:
    """Split on runs of spaces, or on two or more if single spaces give unequal field counts."""
    lines = [line.strip() for line in _get_head_lines(text) if line.strip() and not line.startswith("#")]
    field_counts = [
        {len(re.split(separator, re.sub('"[^"]*"', "q", line))) for line in lines[len(lines) // 2 :]}
        for separator in (" +", "  +")
    ]
    separator = (
        "  +"
        if len(field_counts[1]) == 1
        and field_counts[1] != {1}
        and (len(field_counts[0]) > 1 or len(lines[0].split()) not in field_counts[0])
        else " +"
    )
    text = re.sub(r"(?m)^(#?) +| +(?=\r?$)", r"\1", text) if re.search(r"(?m)^#? | \r?$", text) else text
    return (
        re.sub(f'("[^"\n]*")|{separator}', lambda match: match[1] or "\t", text)
        if '"' in text
        else re.sub(separator, "\t", text)
    )


def _strip_comments(text: str, delimiter: str) -> str:
    """Replace comments by empty lines, to keep row numbers. Uncomment a header that numpy wrote."""
    if not (text.startswith("#") or "\n#" in text):
        return text
    lines = [line for line in _get_head_lines(text) if line.strip()]
    first_index = next((index for index, line in enumerate(lines) if not line.startswith("#")), None)
    delimiter_count = lines[-1 if first_index is None else first_index].count(delimiter)
    has_number = first_index and re.search(rf"(^|{re.escape(delimiter)})\s*[-+]?[.,]?\d", lines[first_index])
    header = lines[first_index - 1].rstrip("\r\n") if first_index and has_number else None

    def replace_line(match: re.Match[str]) -> str:
        if match[0].count(delimiter) != delimiter_count:
            return ""
        if match[0] == header and match[0][1:2] != delimiter:
            return match[0][1:].lstrip(" ")
        # Without a following space, as in #FF0000 or #N/A, the # starts a cell.
        return "" if match[0][1:2] in " #" else match[0]

    return re.sub(r"(?m)^#[^\r\n]*", replace_line, text)


def _parse_body(
    content: pa.Buffer, delimiter: str, layout: Layout, header_line_count: int, path: Path
) -> Body:
    blank_row_numbers: list[int] = []
    malformed_rows: list[pa.csv.InvalidRow] = []

    def handle_invalid_row(row: pa.csv.InvalidRow) -> str:
        if not row.text.strip(f"{delimiter} \t\xa0\x1a"):
            blank_row_numbers.append(row.number)
            return "skip"
        malformed_rows.append(row)
        # An unclosed quote merges the following rows, which must not be skipped as a single row.
        if len(malformed_rows) > _MAX_MALFORMED_ROWS or len(row.text.splitlines()) > 1:
            return "error"
        return "skip"

    def make_row_error(row: pa.csv.InvalidRow) -> InputError:
        return InputError(
            f"{path}, row {row.number}: {row.actual_columns} fields where the table has {layout.width}. "
            f"Look for a note, or a missing or stray {delimiter!r} or quote, in {row.text[:50]!r}"
        )

    names = [str(index) for index in range(layout.width)]
    try:
        parsed = pa.csv.read_csv(
            content,
            pa.csv.ReadOptions(
                use_threads=False, skip_rows=header_line_count, column_names=names, block_size=1 << 22
            ),
            pa.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid as error:
        if malformed_rows:
            raise make_row_error(
                malformed_rows[-1] if len(malformed_rows) <= _MAX_MALFORMED_ROWS else malformed_rows[0]
            ) from error
        raise
    if len(malformed_rows) * _MIN_ROWS_PER_MALFORMED_ROW > parsed.num_rows:
        raise make_row_error(malformed_rows[0])
    skipped_row_numbers = blank_row_numbers + [row.number for row in malformed_rows]
    row_numbers = np.arange(parsed.num_rows + len(skipped_row_numbers)) + header_line_count + 1
    descriptions = [
        f"row {row.number} ({row.actual_columns} fields, not {layout.width})" for row in malformed_rows
    ]
    return Body(parsed.columns, row_numbers[~np.isin(row_numbers, skipped_row_numbers)], descriptions)
