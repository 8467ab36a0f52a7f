"""Finds what many samples share, such as a patient or a speaker, in a column of a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgenas.data.splits.similarity import compute_intraclass_correlation, to_ranks

# With fewer values, a test set would hold a single group. Groups that decide the label leak regardless.
MIN_GROUPS, _MIN_NESTED_GROUPS = 8, 6
# An ordinary categorical feature rarely has more values than this.
_MANY_VALUES = 20
_MAX_GROUP_FRACTION = 0.3
_MIN_GROUPS_PER_CLASS = 3
_MAX_SCORED_ROWS, MAX_SCORED_COLUMNS = 6000, 48


class GroupColumn(NamedTuple):
    """A candidate column of a table."""

    name: str
    # Whole numbers, or category indices.
    keys: np.ndarray
    is_text: bool
    # Whether its name or its values, as in P017, are those of an identifier.
    is_identifier: bool
    # Its index among the features, if it is one.
    feature_index: int | None


def can_split_by(keys: np.ndarray, classes: np.ndarray | None) -> bool:
    """Whether there are enough groups, overall and in the classes, to train, validate and test on others."""
    _, codes, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    if len(sizes) < _MIN_NESTED_GROUPS or sizes.max() > max(_MAX_GROUP_FRACTION * len(keys), 1):
        return False
    if classes is None:
        return True
    _, classes, class_sizes = np.unique(classes, return_inverse=True, return_counts=True)
    group_counts = np.bincount(np.unique(classes * len(sizes) + codes) // len(sizes))
    is_short = group_counts < np.minimum(_MIN_GROUPS_PER_CLASS, class_sizes)
    return bool(class_sizes[is_short].sum() <= (0.1 * len(keys) if len(class_sizes) > 2 else 0))


def find_group_column(
    candidates: Sequence[GroupColumn], features: Sequence[np.ndarray], labels: np.ndarray, are_classes: bool
) -> GroupColumn | None:
    """Return the candidate whose rows are most alike, if they are more alike than those of a category."""
    if not candidates:
        return None
    rows = sample_blocks(len(labels))
    columns = [to_ranks(values[rows, None]) for values in features[:MAX_SCORED_COLUMNS]]
    encoded_labels = encode_labels(labels[rows], are_classes)
    scored = []
    for candidate in candidates:
        sample = rows[is_known := ~np.isnan(candidate.keys[rows])]
        keys, is_ordinal = candidate.keys[sample], not (candidate.is_text or candidate.is_identifier)
        sizes = np.unique(keys, return_counts=True)[1]
        if not _MIN_NESTED_GROUPS <= len(sizes) < len(keys) or sizes.max() > _MAX_GROUP_FRACTION * len(keys):
            continue
        others = [ranks for index, ranks in enumerate(columns) if index != candidate.feature_index]
        values = np.hstack([encoded_labels, *others])[is_known]
        correlations = compute_intraclass_correlation(values, keys, is_ordinal)
        label, by_feature = np.split(correlations, [encoded_labels.shape[1]])
        mean, largest = (by_feature.mean(), by_feature.max()) if len(by_feature) else (0.0, 0.0)
        noise = 2 / np.sqrt(len(keys) - len(sizes))
        if _is_group(candidate, keys, mean - noise / 2, largest - noise, label.mean() - noise):
            scored.append((mean + label.mean(), candidate))
    for _, candidate in sorted(scored, key=lambda entry: -entry[0]):
        is_known = ~np.isnan(candidate.keys)
        keys, classes = candidate.keys[is_known], labels[is_known] if are_classes else None
        sizes = np.unique(keys, return_counts=True)[1]
        if sizes[sizes > 1].sum() >= 0.5 * len(keys) and can_split_by(keys, classes):
            return candidate
    return None


def sample_blocks(row_count: int) -> np.ndarray:
    """Return evenly spread blocks of consecutive rows, which hold enough pairs from one group."""
    if row_count <= _MAX_SCORED_ROWS:
        return np.arange(row_count)
    return (
        np.linspace(0, row_count - 100, _MAX_SCORED_ROWS // 100).astype(int)[:, None] + np.arange(100)
    ).ravel()


def _is_group(candidate: GroupColumn, keys: np.ndarray, mean: float, largest: float, label: float) -> bool:
    """Return the last three arguments are intraclass correlations: of the features, and of the label."""
    value_count = len(np.unique(keys))
    is_contiguous = int(np.count_nonzero(np.diff(keys))) < 1.2 * value_count
    if value_count >= _MANY_VALUES:
        if candidate.is_identifier:
            return mean >= 0.03 or largest >= 0.2 or label >= 0.1
        return mean >= 0.3 or (label >= 0.5 and (largest >= 0.3 or value_count >= 100 or is_contiguous))
    if label >= 0.8 and (mean >= 0.3 or (candidate.is_identifier and largest >= 0.3)):
        return True
    return value_count >= MIN_GROUPS and (candidate.is_identifier or is_contiguous) and mean >= 0.15


def encode_labels(labels: np.ndarray, are_classes: bool) -> np.ndarray:
    if not are_classes:
        return to_ranks(labels[:, None])
    classes, codes = np.unique(labels, return_inverse=True)
    return np.random.default_rng(0).normal(size=(len(classes), 8))[codes]
