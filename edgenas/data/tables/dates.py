"""Detects and parses date columns, and extracts numeric features from them."""

import warnings
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgenas.data.tables.cells import EncodedStrings, to_numpy_mask
from edgenas.data.tables.table import Table

DATE_PARTS = ("days since 1970", "month", "weekday", "hour")

# pandas parses, but cannot detect: its `guess_datetime_format` accepts 2024, rejects 31/01/24 and
# 31-Jan-24, and does not report an ambiguous order. Its import would also slow down tables without dates.
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
_NAMED_MONTH = rf"\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}}"
_DATE = rf"(?i)^({_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED_MONTH})($|,?[ T]+\d\d?:\d\d)"
_ABOVE_12 = r"(1[3-9]|2\d|3[01])"


class ParsedDates(NamedTuple):
    # datetime64[s], in UTC where a zone is given.
    timestamps: np.ndarray
    day_first: bool | None


def is_date_column(texts: EncodedStrings) -> bool:
    sample = texts.distinct[:1000]
    return bool(len(sample) and to_numpy_mask(pc.match_substring_regex(sample, _DATE)).mean() >= 0.8)


def parse_dates(table: Table, name: str, texts: EncodedStrings, day_first: bool | None = None) -> ParsedDates:
    """Parse a column. `day_first` applies only if its values leave the order ambiguous."""

    def match_pattern(pattern: str) -> np.ndarray:
        return to_numpy_mask(pc.match_substring_regex(texts.distinct, pattern))

    def reject_invalid(is_invalid: np.ndarray, message: str) -> None:
        if is_invalid.any():
            raise table.make_cell_error(name, int(texts.expand_to_rows(is_invalid, False).argmax()), message)

    reject_invalid(~match_pattern(_DATE), "is not a date: correct it, or exclude the column with --ignore")
    is_year_last = match_pattern(rf"^({_YEAR_LAST})")
    is_month_first = match_pattern(rf"^\d\d?[-/.]{_ABOVE_12}[-/.]")
    if match_pattern(rf"^{_ABOVE_12}[-/.]\d").any():
        reject_invalid(is_month_first, "has the month first, and other dates there have the day first")
        day_first = True
    elif is_month_first.any():
        day_first = False
    elif day_first is None and match_pattern(r"^\d\d?\.").any():
        day_first = True
    elif day_first is None:
        reject_invalid(is_year_last, "may have the day or the month first: write dates as 2024-01-31")

    timestamps = np.empty(len(texts.distinct), "datetime64[s]")
    for mask, parse_day_first in ((is_year_last, bool(day_first)), (~is_year_last, False)):
        if mask.any():
            timestamps[mask] = _parse_timestamps(texts.distinct.filter(mask), parse_day_first)
    reject_invalid(np.isnat(timestamps), "is not a valid date")
    return ParsedDates(texts.expand_to_rows(timestamps, np.datetime64("NaT", "s")), day_first)


def extract_date_part(timestamps: np.ndarray, part: str) -> np.ndarray:
    """Return one of DATE_PARTS, or NaN for NaT. Monday is weekday 0."""
    if extract := {"month": pc.month, "weekday": pc.day_of_week}.get(part):
        return (
            extract(pa.array(timestamps, from_pandas=True)).cast(pa.float64()).to_numpy(zero_copy_only=False)
        )
    seconds = timestamps.astype(np.int64)
    return np.where(
        np.isnat(timestamps), np.nan, seconds % 86400 / 3600 if part == "hour" else seconds / 86400
    )


def _parse_timestamps(cells: pa.Array, day_first: bool) -> np.ndarray:
    import pandas as pd

    timestamps = np.full(len(cells), np.datetime64("NaT", "s"))
    # "mixed" is 30 times slower, so it parses only the cells that differ in format from the first.
    for date_format in (None, "mixed"):
        is_unparsed = np.isnat(timestamps)
        # pandas warns when it falls back to parsing the cells one by one.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            strings = cells.filter(is_unparsed).to_pandas()
            parsed = pd.to_datetime(strings, "coerce", dayfirst=day_first, utc=True, format=date_format)
        timestamps[is_unparsed] = parsed.dt.tz_localize(None).to_numpy()
    return timestamps
