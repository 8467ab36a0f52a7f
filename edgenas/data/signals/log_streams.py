"""Reads a sensor log of any length, one chunk of rows at a time."""

import codecs
import logging
import lzma
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa

from edgenas.data.options import Source
from edgenas.data.signals.channels import assign_column_roles, find_clock_column, read_times
from edgenas.data.signals.streams import BLOCK_VALUES, Block, Stream
from edgenas.data.signals.timing import Timing, analyze_clock, compute_rate_ratio, find_clock_unit
from edgenas.data.signals.windows import read_signals
from edgenas.data.sources import PARQUET, SPREADSHEETS, SUFFIXES, get_path, get_source_name
from edgenas.data.tables.columns import read_groups
from edgenas.data.tables.delimited import open_decompressed
from edgenas.data.tables.opening import open_table, read_table_file
from edgenas.data.tables.table import Table
from edgenas.data.text import format_truncated_list, summarize_error
from edgenas.errors import InputError
from edgenas.specs import SensorSpec

CHUNK_BYTES = 1 << 21
_log = logging.getLogger(__name__)


def open_sensor_log(
    source: Source, spec: SensorSpec, label_columns: Sequence[str], sample_rate: float | None
) -> Stream:
    """The first chunk sets the clock's direction and period. A log in falling order is read whole."""
    chunks = (_name_columns(table, spec, label_columns) for table in _iterate_chunks(source, spec.header))
    first = next(chunks)
    if not spec.columns:
        channels, clock, _ = assign_column_roles([first], list(label_columns), False)
        if len(channels) != spec.channels:
            raise InputError(
                f"This model takes {spec.channels} channels, and {first.title} has {len(channels)}: "
                f"{format_truncated_list(channels)}"
            )
        spec = replace(spec, columns=channels, clock_column=clock)
    clock = find_clock_column(first, spec.clock_column or "time", spec.columns)
    timing = analyze_clock(times := read_times(first, clock)) if clock else None
    tables: Iterable[Table] = chain([first], chunks)
    if not (clock and timing):
        return Stream(first.title, _read_blocks(tables, spec, None, 1 / (sample_rate or 1)), sample_rate)
    tick = 1 / (sample_rate * timing.period) if sample_rate else _infer_tick(clock, times[0], timing.period)
    blocks = _read_blocks(
        list(tables)[::-1] if timing.is_reversed else tables, spec, (clock, timing), tick or 1
    )
    ratio = compute_rate_ratio(timing.period, spec.sample_period) if spec.sample_period else 1
    return Stream(first.title, blocks, tick and 1 / (tick * timing.period), ratio)


def _infer_tick(clock: str, first_time: float, period: float) -> float | None:
    if tick := find_clock_unit(clock, period, first_time):
        return tick
    if period == 1:
        return None
    tick = 1e-3 if period <= 1e3 else 1e-6 if period <= 1e6 else 1e-9
    rate = f"{1 / (tick * period):.4g}"
    _log.warning("Taking %s rows a second from the column %r; --sample-rate overrides it", rate, clock)
    return tick


def _read_blocks(
    tables: Iterable[Table], spec: SensorSpec, clock: tuple[str, Timing] | None, tick: float
) -> Iterator[Block]:
    """`tick` scales the clock's values, or the rows' indices if `clock` is None."""
    step = -1 if clock and clock[1].is_reversed else 1
    origin, last_time, last_group, row_count, segment = None, None, None, 0, 0
    for table in tables:
        values, times = read_signals(table, spec).T[::step], row_count + np.arange(len(table), dtype=float)
        is_break = np.zeros(len(table), bool)
        if clock:
            times = read_times(table, clock[0])
            if (is_empty := np.isnan(times)).any():
                raise table.make_cell_error(clock[0], int(is_empty.argmax()), "is not a time")
            times = times[::step]
            steps = np.diff(times, prepend=times[0] if last_time is None else last_time)
            is_break |= np.abs(steps) > clock[1].max_step
        if spec.group_column and (column := table.find(spec.group_column)):
            groups = read_groups(table, column)[::step]
            is_break |= groups != np.append(groups[0] if last_group is None else last_group, groups[:-1])
            last_group = groups[-1]
        origin = times[0] if origin is None else origin
        for start, end in pairwise(sorted({0, len(table), *np.flatnonzero(is_break).tolist()})):
            segment += int(is_break[start])
            yield Block(values[start:end], (times[start:end] - origin) * tick, segment)
        last_time, row_count = times[-1], row_count + len(table)


def _name_columns(table: Table, spec: SensorSpec, label_columns: Sequence[str]) -> Table:
    if not len(table):
        raise InputError(f"{table.title} has no rows of data")
    if table.damaged_rows:
        _log.warning("Skipped in %s, as damaged: %s", table.title, format_truncated_list(table.damaged_rows))
    return table.apply_header(spec.header, label_columns) if spec.header else table


def _iterate_chunks(source: Source, header: Sequence[str]) -> Iterator[Table]:
    path = get_path(source) if isinstance(source, str | PurePath) else None
    if path is None or path.suffix.lower() in SPREADSHEETS | SUFFIXES["payload"]:
        yield open_table(source, header, get_source_name(source))
        return
    try:
        yield from (_iterate_parquet if path.suffix.lower() in PARQUET else _iterate_delimited)(path, header)
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {summarize_error(error)}") from error


def _iterate_parquet(path: Path, header: Sequence[str]) -> Iterator[Table]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path, buffer_size=CHUNK_BYTES, pre_buffer=False) as file:
        row_count = 0
        for batch in file.iter_batches(max(1000, BLOCK_VALUES // max(1, file.metadata.num_columns))):
            table = read_table_file(path, header, pa.Table.from_batches([batch]))
            yield replace(table, row_numbers=table.row_numbers + row_count)
            row_count += len(batch)
        if not row_count:
            raise InputError(f"{path} has no rows of data")


def _iterate_delimited(path: Path, header: Sequence[str]) -> Iterator[Table]:
    """Each later chunk is parsed below a copy of the lines that precede the first row of data."""
    head, line_offset = None, 0
    for chunk in _split_at_line_ends(path):
        try:
            table = read_table_file(path, header, (head or b"") + chunk)
        except InputError as error:
            raise InputError(_shift_row_numbers(str(error), line_offset)) from None
        damaged_rows = [_shift_row_numbers(row, line_offset) for row in table.damaged_rows]
        yield replace(table, row_numbers=table.row_numbers + line_offset, damaged_rows=damaged_rows)
        lines = chunk.splitlines(keepends=True)
        if head is None:
            head_count = int(table.row_numbers[0]) - 1
            head, line_offset = b"".join(lines[:head_count]), -head_count
        line_offset += len(lines)


def _shift_row_numbers(message: str, offset: int) -> str:
    return re.sub(r"(?<=\brow )\d+(?=:| \()", lambda number: str(int(number[0]) + offset), message)


def _split_at_line_ends(path: Path) -> Iterator[bytes]:
    """The last chunk is not short, so that its layout is detected from as many rows as the others'."""
    with open_decompressed(path) as file:
        blocks = iter(lambda: file.read(CHUNK_BYTES), b"")
        pending = next(blocks, b"")
        if pending.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            blocks = (text.encode() for text in codecs.iterdecode(chain([pending], blocks), "utf-16"))
            pending = next(blocks, b"")
        following = b""
        for block in blocks:
            if following:
                if not (end := pending.rfind(b"\n") + 1 or pending.rfind(b"\r") + 1):
                    raise InputError(f"{path} has a line of over {len(pending):,} bytes")
                yield pending[:end]
                pending = pending[end:] + following
            following = block
        yield pending + following
