"""Finds text columns of identifiers that do not help, whose values must not be copied into the model."""

import re

import numpy as np

from edgenas.data.splits.groups import encode_labels
from edgenas.data.splits.similarity import compute_intraclass_correlation
from edgenas.data.tables.columns import has_id_name
from edgenas.specs import Column

# Addresses and long numbers identify at any count; names and codes, from a few values; any text, from many.
_ADDRESS = re.compile(r".+@.+|.*\d[\d ()./-]{5,}\d|\w+://.*")
_NAME_OR_CODE = re.compile(r"\w[\w.'-]*,? \w.*|.*\d\d.*")
_MIN_NAMES, _MIN_VALUES = 8, 20
_MAX_ROWS = 100_000


def find_unrelated_identifiers(
    columns: tuple[Column, ...], inputs: np.ndarray, rows: np.ndarray, targets: np.ndarray, are_classes: bool
) -> list[str]:
    """`rows` are the training rows of `inputs` and `targets`."""
    rows, names = rows[:: -(-len(rows) // _MAX_ROWS)], []
    for index, column in enumerate(columns):
        if not _may_identify(column):
            continue
        keys = np.nan_to_num(inputs[rows, index], nan=-1)
        effect = compute_intraclass_correlation(encode_labels(targets[rows], are_classes), keys).mean()
        # Four standard errors of that correlation for a column that says nothing of the label.
        if not effect > 4 * (2 * len(np.unique(keys))) ** 0.5 / len(rows):
            names.append(column.name)
    return names if len(names) < len(columns) else []


def _may_identify(column: Column) -> bool:
    values = column.categories[:50]

    def are_mostly(pattern: re.Pattern[str]) -> bool:
        return 2 * sum(pattern.fullmatch(value) is not None for value in values) > len(values)

    is_named = len(values) >= _MIN_NAMES and (has_id_name(column.name) or are_mostly(_NAME_OR_CODE))
    return len(values) >= _MIN_VALUES or is_named or are_mostly(_ADDRESS)
