"""Chooses a table's columns, and their statistics, from the training rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.options import DataOptions
from edgenas.data.samples import TRAIN, Reading
from edgenas.data.tables.dependence import remove_columns
from edgenas.data.tables.encoding import describe_fitted, fit_columns, narrow_columns
from edgenas.data.tables.identifiers import find_unrelated_identifiers
from edgenas.data.tables.screening import find_unrelated_columns
from edgenas.data.text import format_truncated_list
from edgenas.specs import InputSpec, TableSpec
from edgenas.tasks.base import Task


def fit_table(
    reading: Reading, training: np.ndarray, targets: np.ndarray, task: Task, options: DataOptions
) -> tuple[InputSpec, Callable[[np.ndarray], np.ndarray]]:
    """Return a column is left out only if it is unrelated to every output."""
    if not options.is_format_1 and isinstance(spec := reading.input, TableSpec):
        outputs, are_classes = targets.reshape(len(targets), -1).T, not task.is_continuous
        inputs = reading.parts[TRAIN].inputs
        identifiers = _intersect(
            find_unrelated_identifiers(spec.columns, inputs, training, each, are_classes) for each in outputs
        )
        remove_columns(reading, dict.fromkeys(identifiers, "identifiers that say nothing of the label"))
        inputs = reading.parts[TRAIN].inputs
        unrelated = (find_unrelated_columns(inputs, training, each, are_classes).tolist() for each in outputs)
        _drop_unrelated_columns(reading, [] if options.is_anomaly_task else _intersect(unrelated))
    draft = reading.input
    assert isinstance(draft, TableSpec)
    fitted, outliers = fit_columns(draft, reading.parts[TRAIN].inputs, training, not options.is_format_1)
    reading.notes += describe_fitted(draft, fitted)
    if outliers:
        named = [f"{name} ({reading.name_rows(rows)})" for name, rows in outliers.items()]
        reading.notes.append(InferredOption("outliers, limited", format_truncated_list(named)))
    return fitted, lambda values: narrow_columns(values, draft, fitted)


def _intersect[Item](lists: Iterator[list[Item]]) -> list[Item]:
    """Stop computing `lists` once no item is left."""
    common = next(lists)
    while common and (other := next(lists, None)) is not None:
        common = list(filter(set(other).__contains__, common))
    return common


def _drop_unrelated_columns(reading: Reading, unrelated: list[int]) -> None:
    spec = reading.input
    assert isinstance(spec, TableSpec)
    names, reason = (
        {spec.columns[index].name: None for index in unrelated},
        "no relation to the label, in a wide table",
    )
    # The parts of a date share a name, and stay if any of them does.
    for index in np.setdiff1d(np.arange(len(spec.columns)), unrelated):
        names.pop(spec.columns[index].name, None)
    if reading.tables[TRAIN].has_header:
        remove_columns(reading, dict.fromkeys(names, reason))
    elif names:
        # Without names to select by, the model takes the user's rows whole.
        reading.input = replace(
            spec, columns=tuple(replace(each, is_used=each.name not in names) for each in spec.columns)
        )
        reading.notes.append(InferredOption("not used", f"{format_truncated_list(list(names))} ({reason})"))
