"""Finds what many files share, such as a speaker or a part, in their paths."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from edgenas.data.splits.groups import (
    MAX_SCORED_COLUMNS,
    MIN_GROUPS,
    can_split_by,
    encode_labels,
    sample_blocks,
)
from edgenas.data.splits.similarity import compute_intraclass_correlation, remove_class_means

_MAX_FIELDS = 6
_MIN_SIMILARITY = 0.03
# Fields lie between separators or, as in P12L3, are runs of letters and of digits.
_FIELD_PATTERNS = (re.compile(r"[^\W_]+"), re.compile(r"[^\W\d_]+|\d+"))
# Names that vary more in their number of runs hold a hash, such as 0bac8a71, whose runs mean nothing.
_MAX_RUN_COUNTS = 4
_EXTENSIONS = re.compile(r"(\.[A-Za-z][A-Za-z0-9]{1,3})+$")


class _NamePart(NamedTuple):
    source: str
    # None for a column of a label table.
    pattern: re.Pattern[str] | None
    fields: slice
    # The components of the directory's path that count.
    directories: slice = slice(0)


class NameGroups(NamedTuple):
    """`keys` is None if no part of the paths can be split by. `caveat` names one with too few values."""

    keys: np.ndarray | None
    source: str = ""
    caveat: str = ""


class _Candidate(NamedTuple):
    part: _NamePart
    group_count: int
    # The fraction of the variance within the classes that the files of a group share.
    similarity: float
    is_within_classes: bool
    can_split: bool


def find_name_groups(
    names: Sequence[str],
    traits: np.ndarray,
    classes: np.ndarray,
    training_count: int,
    attributes: Mapping[str, np.ndarray],
) -> NameGroups:
    """Choose the part of the paths whose training files are most alike, or that lies within one class."""
    rows = sample_blocks(training_count)
    candidates = list(
        _score_candidates(
            [names[row] for row in rows],
            traits[rows],
            classes[rows],
            {name: values[rows] for name, values in attributes.items()},
        )
    )
    few = [each for each in candidates if 2 < each.group_count < MIN_GROUPS and not each.is_within_classes]
    shared = max(few, key=lambda each: each.similarity, default=None)
    class_count, caveat = len(np.unique(classes[rows])), ""
    if shared and shared.similarity > 3 * _MIN_SIMILARITY:
        caveat = (
            f"the score is for the {shared.group_count} values of {shared.part.source}, "
            "too few to test on others"
        )
        # One speaker's takes of one word are no group of their own if the speaker explains them.
        candidates = [
            each
            for each in candidates
            if each.group_count > shared.group_count * class_count
            or shared.similarity < (0.15 + 1 / class_count) * each.similarity
        ]
    usable = [
        each
        for each in candidates
        if each.can_split
        and (each.is_within_classes or (each.similarity > _MIN_SIMILARITY and each.group_count >= MIN_GROUPS))
    ]
    if not usable:
        return NameGroups(None, caveat=caveat)
    # A coarser part, such as the speaker, also keeps the finer ones together, such as the speaker's word.
    highest = max(each.similarity for each in usable)
    alike = [each for each in usable if highest <= _MIN_SIMILARITY or each.similarity >= 0.3 * highest]
    part = min(alike, key=lambda each: each.group_count).part
    if part.pattern is None:
        return NameGroups(np.unique(attributes[part.source], return_inverse=True)[1], part.source)
    return NameGroups(_extract_keys(_parse_names(names, part.pattern), part), part.source)


def _score_candidates(
    names: list[str], traits: np.ndarray, classes: np.ndarray, attributes: Mapping[str, np.ndarray]
) -> Iterator[_Candidate]:
    columns = (
        (_NamePart(name, None, slice(0)), np.unique(values, return_inverse=True)[1])
        for name, values in attributes.items()
    )
    residuals, file_count = None, len(set(names))
    for part, keys in chain(columns, _list_name_parts(names)):
        sizes = np.bincount(keys)
        if sizes[sizes > 1].sum() < 0.3 * len(keys) or not 2 < len(sizes) < 0.9 * file_count:
            continue
        if residuals is None:
            values = traits[:, :: max(1, traits.shape[1] // MAX_SCORED_COLUMNS)].astype(np.float64)
            residuals = remove_class_means(
                (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-20), classes
            )
        similarity = compute_intraclass_correlation(residuals, keys).mean() - 1 / np.sqrt(
            len(keys) - len(sizes)
        )
        is_within_classes = compute_intraclass_correlation(encode_labels(classes, True), keys).mean() > 0.9
        # Files that share only their class directory and a running number are within a class by construction.
        # So are those that share the class's name. Without similarity, most files must be in smaller groups.
        is_within_classes &= similarity > _MIN_SIMILARITY or (
            not (part.directories.stop is None and part.fields.stop)
            and sizes[sizes > 1].sum() > len(keys) / 2
            and (sizes > 1).sum() > len(np.unique(classes))
        )
        if is_within_classes or similarity > 0:
            yield _Candidate(part, len(sizes), similarity, is_within_classes, can_split_by(keys, classes))


def _list_name_parts(names: Sequence[str]) -> Iterator[tuple[_NamePart, np.ndarray]]:
    """Yield the directory, each field of the file name from both ends, and each prefix, with their keys."""
    previous_counts = None
    for pattern in _FIELD_PATTERNS:
        probed = _parse_names(names[:: -(-len(names) // 50)], pattern)
        if (counts := [len(fields) for _, _, fields in probed]) == previous_counts:
            continue
        if previous_counts and len(set(np.subtract(counts, previous_counts))) > _MAX_RUN_COUNTS:
            continue
        count = min(_MAX_FIELDS, int(np.quantile(counts, 0.9, method="higher")))
        parts = (
            []
            if previous_counts
            else [
                _NamePart("the directory", pattern, slice(0), each) for each in (slice(None), slice(-1, None))
            ]
        )
        for number in range(1, count + 1) if count > 1 else ():
            parts.append(_NamePart(f"part {number} of the file name", pattern, slice(number - 1, number)))
            if len(set(counts)) > 1:
                source = f"part {number} from the end of the file name"
                parts.append(_NamePart(source, pattern, slice(-number, 1 - number or None)))
            if number < count:
                source = f"the file name up to part {number}"
                parts += [_NamePart(source, pattern, slice(number))] * (number > 1)
                parts.append(_NamePart(f"{source}, in its directory", pattern, slice(number), slice(None)))
        previous_counts, parsed = counts, _parse_names(names, pattern)
        yield from ((part, _extract_keys(parsed, part)) for part in parts)


def _parse_names(names: Sequence[str], pattern: re.Pattern[str]) -> list[tuple[str, str, list[str]]]:
    """Return each name with its directory and the fields of its stem."""
    split = ((name, *name.rpartition("/")[::2]) for name in names)
    return [(name, directory, pattern.findall(_EXTENSIONS.sub("", base))) for name, directory, base in split]


def _extract_keys(parsed: list[tuple[str, str, list[str]]], part: _NamePart) -> np.ndarray:
    """Return a name that lacks the part, or has no other, is a group of its own."""
    codes: dict[object, int] = {}
    keys = []
    for name, directory, fields in parsed:
        has_part = part.fields.stop == 0 or (len(fields) > 1 and fields[part.fields])
        key = (*directory.split("/")[part.directories], *fields[part.fields]) if has_part else name
        keys.append(codes.setdefault(key, len(codes)))
    return np.array(keys)
