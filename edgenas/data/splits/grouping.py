"""Gathers the evidence of dependence into groups: sets of rows that stay on one side of every split."""

from dataclasses import dataclass, field

import numpy as np

from edgenas.data.options import DataOptions
from edgenas.data.samples import TRAIN, Reading
from edgenas.data.splits.chronological import ChronologicalSplitter
from edgenas.data.splits.clocks import estimate_gap
from edgenas.data.splits.duplicates import DuplicateFinder, merge_groups
from edgenas.data.splits.embeddings import Embedding, embed_samples
from edgenas.data.splits.groups import can_split_by
from edgenas.data.splits.name_groups import find_name_groups
from edgenas.data.splits.overlap import Recordings, cut_blocks, find_part_recordings, find_recordings
from edgenas.specs import SensorSpec

_MIN_RECORDINGS = 5
_MAX_GAP_FRACTION = 0.02
_MIN_MERGED_FRACTION = 0.2
# A row that fills this fraction of a table is a common reading, such as all zeros, not a copy.
_COMMON_ROW_FRACTION, _MIN_COMMON_ROWS = 0.02, 50


@dataclass
class Grouping:
    """Each array has a key for each row of all parts, with the training part first."""

    # Equal for exact and near duplicates.
    copies: np.ndarray
    # Equal for rows that stay together. Copies in different groups are not merged, but dropped.
    keys: np.ndarray
    # The training rows that can be used.
    rows: np.ndarray
    # What the groups are called, and what was kept together and why.
    name: str = "different rows"
    reasons: list[str] = field(default_factory=list)
    # Set if the rows are split by time instead.
    chronology: ChronologicalSplitter | None = None


def find_grouping(
    reading: Reading,
    hashes: np.ndarray,
    targets: np.ndarray,
    strata: np.ndarray,
    are_classes: bool,
    options: DataOptions,
    is_usable: np.ndarray,
) -> Grouping:
    """The arrays cover all parts. `is_usable` is False for a row that may only be tested on."""
    samples, is_automatic = reading.parts[TRAIN], options.split != "random"
    size, classes = len(samples), strata[: len(samples)] if are_classes else None
    copies = _find_exact_copies(reading, hashes, targets, options.is_format_1)
    grouping = Grouping(copies, copies, np.arange(size))
    groups, times, min_gap = _pool_groups(reading), samples.times, 0
    embedding = None
    if is_automatic and (times is None or len(reading.parts) > 1):
        embedding = embed_samples([each.inputs for each in reading.parts.values()], reading.input)
    if groups is None and embedding and samples.names:
        names = [name for each in reading.parts.values() for name in each.names or ()]
        shared = [
            name
            for name in samples.attributes
            if all(name in each.attributes for each in reading.parts.values())
        ]
        attributes = {
            name: np.concatenate([each.attributes[name] for each in reading.parts.values()])
            for name in shared
        }
        groups, reading.group_source, caveat = find_name_groups(
            names, embedding.traits, strata, size, attributes
        )
        grouping.reasons += [caveat] * bool(caveat)

    if groups is not None and options.split != "time":
        grouping.keys, grouping.name = groups, "groups"
        origin = f"by {reading.group_source}, whose samples are alike" if reading.group_source else "as given"
        grouping.reasons.append(f"{len(np.unique(groups[:size])):,} groups {origin}")
    elif isinstance(reading.input, SensorSpec) and (recordings := find_recordings(reading, reading.input)):
        times, min_gap = _use_recordings(grouping, recordings, strata[:size], is_usable[:size], options)
        reading.time_source = "the order of the windows"
    elif samples.recordings is not None and is_automatic and can_split_by(samples.recordings, classes):
        grouping.keys, grouping.name = (
            np.append(samples.recordings, size + np.arange(size, len(copies))),
            "recordings",
        )
        grouping.reasons.append("the clips of each long recording")
    if options.split == "time" and times is None:
        times, reading.time_source = np.arange(size), "row order"

    if embedding and grouping.chronology is None:
        finder = DuplicateFinder(embedding, targets, are_classes, reading.input.kind == "table")
        if _add_near_duplicates(grouping, finder, embedding, classes, times is None):
            times, reading.time_source = np.arange(size), "file order, since consecutive files are alike"
    if times is not None and grouping.name != "groups":
        grouping.chronology = _make_chronology(times, min_gap, targets[:size], classes)
        grouping.name = "rows"
        grouping.reasons.insert(
            0, f"by time ({reading.time_source}), with gaps of {grouping.chronology.gap:,} samples"
        )
    if (count := size - len(np.unique(grouping.copies[:size]))) and (is_automatic or grouping.keys is copies):
        kind = "exact duplicates" if grouping.copies is copies else "duplicates and near-duplicates"
        grouping.reasons.append(f"{count:,} {kind} with their originals")
    return grouping


def _pool_groups(reading: Reading) -> np.ndarray | None:
    """Return a row of a part without groups is a group of its own, or with the rest of its recording."""
    given = [each.groups for each in reading.parts.values() if each.groups is not None]
    if reading.parts[TRAIN].groups is None:
        return None
    if len({groups.dtype.kind == "U" for groups in given}) > 1:
        given = [groups.astype(str) for groups in given]
    has_groups = np.concatenate(
        [np.full(len(each), each.groups is not None) for each in reading.parts.values()]
    )
    keys = len(has_groups) + np.arange(len(has_groups))
    for part, rows in reading.get_part_rows().items():
        if reading.parts[part].groups is None and isinstance(reading.input, SensorSpec):
            keys[rows] = keys[rows[0]] + find_part_recordings(reading.parts[part], reading.input)[0]
    keys[has_groups] = np.unique(np.concatenate(given), return_inverse=True)[1]
    return keys


def _find_exact_copies(
    reading: Reading, hashes: np.ndarray, targets: np.ndarray, is_format_1: bool
) -> np.ndarray:
    """Return the index of the first row with the same input, unless equal rows are separate observations."""
    _, first, codes, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    originals, rows, inputs = first[codes], np.arange(len(hashes)), reading.parts[TRAIN].inputs
    is_table = reading.input.kind == "table"
    if is_table and _has_few_possible_rows(inputs, int((first < len(inputs)).sum())):
        return rows
    is_common = counts >= max(_MIN_COMMON_ROWS, _COMMON_ROW_FRACTION * len(rows))
    if is_format_1 or not is_common.any():
        return originals
    has_conflict = np.bincount(codes, targets != targets[originals]) > 0
    return np.where((is_common & (has_conflict | is_table))[codes], rows, originals)


def _has_few_possible_rows(table: np.ndarray, distinct_count: int) -> bool:
    """If equal rows of such a table were kept together, only unseen cases would be tested."""
    if 2 * distinct_count > len(table):
        return False
    levels = np.array([len(np.unique(column)) for column in table.T])
    few_possible = levels.max() <= 32 and np.log(levels).sum() <= np.log(len(table))
    return bool(few_possible or 20 * distinct_count <= len(table))


def _use_recordings(
    grouping: Grouping,
    recordings: Recordings,
    strata: np.ndarray,
    is_usable: np.ndarray,
    options: DataOptions,
) -> tuple[np.ndarray | None, int]:
    """Make the recordings the groups if there are enough. Otherwise return the windows' times and overlap."""
    size = len(strata)
    keys, positions = recordings.keys[:size], recordings.positions[:size]
    grouping.keys = recordings.keys
    min_recording_count = min(
        len(np.unique(keys[is_usable & (strata == stratum)])) for stratum in np.unique(strata)
    )
    if min_recording_count >= _MIN_RECORDINGS and options.split != "time":
        grouping.name = "recordings"
        grouping.reasons.append(f"{len(np.unique(keys)):,} whole recordings")
    elif options.split == "random":
        blocks, grouping.rows = cut_blocks(keys, positions, recordings.span, strata)
        grouping.keys, grouping.name = (
            np.append(blocks, blocks.max() + 1 + recordings.keys[size:]),
            "contiguous blocks",
        )
        grouping.reasons.append(f"{len(np.unique(blocks)):,} contiguous blocks, with gaps between them")
    else:
        return keys * (positions.max() + 1) + positions, recordings.span - 1
    return None, 0


def _add_near_duplicates(
    grouping: Grouping,
    finder: DuplicateFinder,
    embedding: Embedding,
    classes: np.ndarray | None,
    can_merge: bool,
) -> bool:
    """Merge near-duplicates into `grouping`. Return whether the files are a sequence to split by time."""
    size, total = len(grouping.rows), len(grouping.keys)
    levels = finder.find_pairs(np.arange(size)) if can_merge else [np.empty((2, 0), np.int64)]
    if total > size:
        levels[0] = np.hstack([levels[0], finder.find_pairs(np.arange(size, total))[0]])
    consecutive = finder.find_consecutive_pairs(size) if embedding.dct_side and can_merge else None
    for pairs in (*levels, *([] if consecutive is None else [consecutive])):
        pairs = _select_crossing_pairs(pairs, grouping.copies)
        if not pairs.size:
            continue
        copies = merge_groups(total, [grouping.copies], [pairs])
        # Links that join most of a class mean that it is uniform, not that it is one object.
        if can_split_by(copies[:size], classes):
            own_pairs = pairs[:, (pairs < size).all(axis=0)]
            crossing = np.unique(_select_crossing_pairs(own_pairs, grouping.keys))
            if grouping.keys is grouping.copies:
                grouping.keys = copies
            elif len(crossing):
                keys = merge_groups(total, [grouping.keys], [own_pairs])
                largest, before = (np.bincount(each[:size]).max() for each in (keys, grouping.keys))
                # A few copies must not chain large groups together. Those are dropped from the test side.
                is_harmless = largest <= max(1.2 * before, 0.05 * size)
                is_widespread = len(crossing) > _MIN_MERGED_FRACTION * size
                if (is_harmless or is_widespread) and can_split_by(keys[:size], classes):
                    grouping.keys = keys
                elif len(crossing) > size / 2:
                    # Separate groups that nearly all resemble each other show a uniform class, too.
                    continue
            grouping.copies = copies
        elif consecutive is not None and pairs.shape[1] > size / 2 and grouping.name != "groups":
            return True
    return False


def _select_crossing_pairs(pairs: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the columns of 2 x N `pairs` whose two rows have different `keys`."""
    first, second = keys[pairs]
    return pairs[:, first != second]


def _make_chronology(
    times: np.ndarray, min_gap: int, targets: np.ndarray, classes: np.ndarray | None
) -> ChronologicalSplitter:
    # Rows with equal times stay in the direction of the file.
    rows = np.arange(len(times))[:: -1 if times[0] > times[-1] else 1]
    order = rows[np.argsort(times[rows], kind="stable")]
    positions = np.empty(len(order), np.int64)
    positions[order] = np.arange(len(order))
    max_gap = int(
        _MAX_GAP_FRACTION * len(order) / max(1, (len(np.unique(classes)) if classes is not None else 1) / 2)
    )
    rows_per_time = len(times) // (1 + int(np.count_nonzero(np.diff(times[order]))))
    gap = max(
        min_gap, min(rows_per_time, max_gap), estimate_gap(targets[order], classes is not None, max_gap)
    )
    return ChronologicalSplitter(positions, gap, classes)
