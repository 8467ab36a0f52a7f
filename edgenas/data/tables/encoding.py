"""From a table's cells to a model's float32 columns, and the statistics behind them."""

import logging
from dataclasses import replace
from typing import Literal

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.outliers import OUTLIER_FACTOR, find_outliers
from edgenas.data.tables.cells import EncodedStrings, encode_strings, parse_finite_numbers, parse_numbers
from edgenas.data.tables.dates import ParsedDates, extract_date_part, parse_dates
from edgenas.data.tables.table import Table
from edgenas.data.text import format_truncated_list, make_value_key, normalize_text
from edgenas.errors import InputError, make_unknown_name_error
from edgenas.specs import Column, TableSpec

_log = logging.getLogger(__name__)

MAX_CATEGORIES = 64
_MAX_STATISTICS_ROWS = 200_000
# Further than this many scales from zero, float32 has steps of over a hundredth of a scale.
_MAX_FLOAT32_OFFSET = 100_000
# The soft limit hardly tells values apart beyond this many scales. A tail has this fraction of rows there.
_TAIL_SCALES, _MIN_TAIL_FRACTION = 8, 0.002
# Spellings of the two Boolean values.
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), 0.0),
}


def read_values(table: Table, columns: tuple[Column, ...]) -> np.ndarray:
    """float64 rows x columns, with the table's columns matched by name."""
    values = np.empty((len(table), len(columns)))
    dates: dict[str, ParsedDates] = {}
    for index, column in enumerate(columns):
        name = table.find(column.name)
        if name is None:
            raise InputError(
                f"{table.title} lacks a needed column. "
                f"{make_unknown_name_error('column', column.name, table.columns)}"
            )
        if column.date_part:
            if name not in dates:
                dates[name] = parse_dates(table, name, encode_strings(table.columns[name]), column.day_first)
            values[:, index] = extract_date_part(dates[name].timestamps, column.date_part)
        elif column.categories:
            values[:, index] = encode_categories(encode_strings(table.columns[name]), column.categories)
        else:
            values[:, index] = read_numbers(table, name)
    return values


def check_known_values(table: Table, columns: tuple[Column, ...], values: np.ndarray) -> None:
    """Name each column in which the model knows no value. Several unknown categories are an error."""
    for column, is_unknown in zip(columns, np.isnan(values).all(axis=0), strict=True):
        if not is_unknown:
            continue
        found = (
            encode_strings(table.columns[table.require(column.name)]).distinct.to_pylist()
            if column.categories
            else []
        )
        problem = f"{table.title}, column {column.name!r}: the model knows none of its values"
        if len(found) > 1:
            raise InputError(
                f"{problem} ({format_truncated_list(found, 3)}), "
                f"only {format_truncated_list(column.categories)}. "
                "Rename them, or leave the cells empty"
            )
        if found or not column.has_missing:
            _log.warning("%s (%s)", problem, format_truncated_list(found) or "all cells are empty")


def encode_categories(texts: EncodedStrings, categories: tuple[str, ...]) -> np.ndarray:
    return texts.expand_to_rows(_find_category_indices(texts.distinct.to_pylist(), categories), np.nan)


def narrow_columns(values: np.ndarray, read_as: TableSpec, fitted: TableSpec) -> np.ndarray:
    """Convert `values` from the columns of `read_as` to those of `fitted`."""
    inputs = np.empty(values.shape, fitted.dtype)
    for index, (before, after) in enumerate(zip(read_as.columns, fitted.columns, strict=True)):
        column = values[:, index]
        if before.categories != after.categories:
            positions = np.append(_find_category_indices(list(before.categories), after.categories), np.nan)
            column = positions[np.nan_to_num(column, nan=-1).astype(np.int64)]
        inputs[:, index] = column - after.offset if after.offset and fitted.dtype == "float32" else column
    return inputs


def fit_columns(
    draft: TableSpec, values: np.ndarray, training: np.ndarray, has_tails: bool
) -> tuple[TableSpec, dict[str, np.ndarray]]:
    """Also return the training rows with an outlier, by column."""
    fitted = [
        _fit_column(column, values[training, index], has_tails) for index, column in enumerate(draft.columns)
    ]
    columns = tuple(column for column, _ in fitted)
    outliers = {column.name: training[rows] for column, rows in fitted if len(rows)}
    dtype: Literal["float32", "float64"] = "float64" if any(each.offset for each in columns) else "float32"
    return replace(draft, columns=columns, dtype=dtype), outliers


def describe_fitted(draft: TableSpec, fitted: TableSpec) -> list[InferredOption]:
    notes = {
        f"cut to their {MAX_CATEGORIES} commonest categories": [
            column.name for column in draft.columns if len(column.categories) > MAX_CATEGORIES
        ],
        "the input is float64 for": [column.name for column in fitted.columns if column.offset],
        "dates": list(dict.fromkeys(column.name for column in fitted.columns if column.date_part)),
    }
    return [
        InferredOption(what, format_truncated_list(names, 12), "--ignore")
        for what, names in notes.items()
        if names
    ]


def _find_category_indices(spellings: list[str], categories: tuple[str, ...]) -> np.ndarray:
    by_key = {make_value_key(category): index for index, category in enumerate(categories)}
    by_truth = {_BOOLEANS.get(key.lower()): index for key, index in by_key.items()}
    if by_truth.keys() == {0, 1} and len(categories) == 2:
        by_key |= {
            each: by_truth[truth] for word, truth in _BOOLEANS.items() for each in (word, word.upper())
        }
    exact = {category: index for index, category in enumerate(categories)}
    return np.array(
        [exact.get(normalize_text(each), by_key.get(make_value_key(each), np.nan)) for each in spellings],
        np.float64,
    )


def read_numbers(table: Table, name: str, advice: str = "") -> np.ndarray:
    """Boolean words, such as yes and no, are 1 and 0."""
    numbers = parse_numbers(table, name)
    if numbers.is_text.any():
        texts = encode_strings(table.columns[name])
        truths = np.array([_BOOLEANS.get(text.lower(), np.nan) for text in texts.distinct.to_pylist()])
        if not np.isnan(truths).any():
            return texts.expand_to_rows(truths, np.nan)
    return parse_finite_numbers(table, name, numbers, advice)


def _fit_column(column: Column, values: np.ndarray, has_tails: bool) -> tuple[Column, np.ndarray]:
    is_known, outliers = ~np.isnan(values), np.empty(0, np.int64)
    known = values[is_known]
    if column.categories:
        counts = np.bincount(known.astype(np.int64), minlength=len(column.categories))
        most_frequent = np.argsort(-counts, kind="stable")[
            : max(1, min(MAX_CATEGORIES, np.count_nonzero(counts)))
        ]
        kept = tuple(column.categories[index] for index in sorted(most_frequent))
        return replace(
            column, categories=kept, has_missing=bool(counts[most_frequent].sum() < len(values))
        ), outliers
    center, scale = _estimate_center_and_scale(known) if len(known) else (0.0, 1.0)
    offset = center if abs(center) > _MAX_FLOAT32_OFFSET * scale else 0.0
    column = replace(
        column, center=center - offset, scale=scale, offset=offset, has_missing=len(known) < len(values)
    )
    if len(known) and (reach := max(known.max() - center, center - known.min())) > _TAIL_SCALES * scale:
        outliers = np.flatnonzero(is_known)[find_outliers(known)]
        tail_count = np.count_nonzero(np.abs(known - center) > _TAIL_SCALES * scale)
        if has_tails and not len(outliers) and tail_count >= max(3, _MIN_TAIL_FRACTION * len(known)):
            tail_scale = max(float(known.std()), scale)
            column = replace(
                column, tail_scale=tail_scale, tail_limit=float(OUTLIER_FACTOR * reach / tail_scale)
            )
    return column, outliers


def _estimate_center_and_scale(values: np.ndarray) -> tuple[float, float]:
    """Return the median, and a robust scale that equals the standard deviation for normal data."""
    sample = values[:: -(-len(values) // _MAX_STATISTICS_ROWS)]
    low, lower, median, upper, high = np.quantile(sample, (0.05, 0.25, 0.5, 0.75, 0.95))
    scale = max((upper - lower) / 1.349, (high - low) / 3.29)
    if scale == 0:
        # Nearly every value is the median: put the typical other value three scales away.
        others = np.abs(values[values != median] - median)
        scale = np.median(others) / 3 if len(others) else max(abs(median), 1.0)
    return float(median), max(float(scale), 1e-30)
