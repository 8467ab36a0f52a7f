"""Which rows train, validate and test, so that nothing leaks from one side to another."""

from dataclasses import dataclass, replace

import numpy as np

from edgenas.data.dataset import Fold, InferredOption
from edgenas.data.options import DataOptions
from edgenas.data.outliers import find_outliers
from edgenas.data.samples import TEST, TRAIN, VALIDATION, Reading
from edgenas.data.splits.chronological import ChronologicalSplitter
from edgenas.data.splits.earlier_roles import EarlierRoleSplitter
from edgenas.data.splits.grouping import Grouping, find_grouping
from edgenas.data.splits.stratified import StratifiedGroupSplitter
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError
from edgenas.tasks.base import Strata
from edgenas.tasks.classification import is_skewed
from edgenas.tasks.open_set import DEFAULT_FALSE_ALARM_RATE

_MIN_ROWS = 10
_LARGE_ROW_COUNT = 50_000
_CROSS_VALIDATE_TABLES_UNDER = 5000
_CROSS_VALIDATE_OTHERS_UNDER = 600
_RARE_VALIDATION_ROWS = 150
# The final training leaves out this many of the validation rows, to calibrate and score the model on.
_HOLDOUT_FRACTION, _MIN_HOLDOUT_ROWS = 0.08, 100
# A confidence interval requires at least this many groups, or blocks of time.
_MIN_TEST_GROUPS = 3
# A detector's validation rows should hold this many false alarms.
_EXPECTED_FALSE_ALARMS, _MIN_THRESHOLD_ROWS, _MAX_THRESHOLD_FRACTION = 30, 2000, 0.25

type Splitter = StratifiedGroupSplitter | ChronologicalSplitter


@dataclass(frozen=True)
class Split:
    """Rows index all parts, joined in the order of the reading. Folds index `rows`."""

    rows: np.ndarray
    folds: tuple[Fold, ...]
    final_fold: Fold | None
    test_rows: np.ndarray
    # Equal for test rows that are not independent.
    test_groups: np.ndarray
    method: str
    notes: list[InferredOption]


def split_rows(
    reading: Reading,
    summary: Strata,
    targets: np.ndarray,
    hashes: np.ndarray,
    options: DataOptions,
    earlier_roles: np.ndarray | None = None,
) -> Split:
    """`summary`, `targets` and `hashes` cover all parts."""
    (labels, classes, is_test_only), parts, are_classes = (
        summary,
        reading.get_part_rows(),
        bool(summary.classes),
    )
    is_usable = np.ones(len(labels), bool) if is_test_only is None else ~is_test_only
    if (count := is_usable[parts[TRAIN]].sum()) < _MIN_ROWS:
        kind = "normal" if options.is_anomaly_task else "labelled"
        raise InputError(f"There are only {count} {kind} rows; at least {_MIN_ROWS} are needed")
    strata = labels if are_classes else _assign_deciles(labels, parts[TRAIN])
    grouping = find_grouping(reading, hashes, labels, strata, are_classes, options, is_usable)
    by_group = StratifiedGroupSplitter(
        grouping.keys, strata, are_classes, np.random.default_rng(options.seed)
    )
    splitter: Splitter = grouping.chronology or by_group
    notes: list[InferredOption] = []
    dropped: set[int] = set()
    by_role = None if earlier_roles is None else EarlierRoleSplitter(earlier_roles, grouping, by_group, notes)

    def drop_copies(fold: Fold) -> Fold:
        held = fold.validation[~np.isin(grouping.copies[fold.validation], grouping.copies[fold.train])]
        if len(held) < len(fold.validation):
            dropped.update(np.setdiff1d(fold.validation, held).tolist())
        _check_sizes(Fold(fold.train, held), labels, classes, grouping.name)
        return Fold(fold.train, held)

    rows, anomalies = grouping.rows[is_usable[grouping.rows]], np.flatnonzero(~is_usable[parts[TRAIN]])
    for part in sorted(parts.keys() - {TRAIN}):
        rows = _drop_leaking_rows(rows, parts[part], part, grouping, reading, labels, classes, notes)
    if TEST in parts:
        test_rows = by_role.filter_given_test(parts[TEST]) if by_role else parts[TEST]
        if len(anomalies):
            notes.append(
                InferredOption("not used", f"{len(anomalies):,} anomalies outside the test set", "--test")
            )
    else:
        hold_out = by_role.hold_out_test if by_role else splitter.hold_out
        rows, test_rows = drop_copies(hold_out(rows, _get_test_fraction(rows, grouping, options)))
        test_rows = np.union1d(test_rows, anomalies)

    if not (are_classes or options.is_format_1):
        values = targets[rows].reshape(len(rows), -1)
        is_outlier = np.apply_along_axis(find_outliers, 0, values)
        if (is_dropped := is_outlier.any(axis=1)).any():
            outliers, named = (
                [f"{each:g}" for each in values[is_outlier]],
                reading.name_rows(rows[is_dropped]),
            )
            notes.append(
                InferredOption(
                    "outlier labels, not trained on", f"{format_truncated_list(outliers)} in {named}"
                )
            )
            rows = rows[~is_dropped]

    validation = parts.get(VALIDATION, rows[:0])
    separation = replace(grouping, keys=grouping.copies) if options.is_format_1 else grouping
    validation = validation[~_find_shared(validation, test_rows, separation) & is_usable[validation]]
    has_threshold = options.is_anomaly_task or options.detect_unknown
    if len(validation):
        folds, rows = [Fold(rows, validation)], np.concatenate([rows, validation])
    else:
        if VALIDATION in parts:
            # One set given as both would let the search tune on the test rows.
            notes.append(
                InferredOption("validation", "drawn from the training rows: the given set is the test set")
            )
        is_table = reading.input.kind == "table"
        folds = by_role.make_validation_folds(rows) if by_role else []
        if has_threshold and not folds:
            folds = [splitter.hold_out(rows, _get_threshold_fraction(len(rows), options))]
        folds = folds or _make_validation_folds(splitter, by_group, rows, classes, is_table)
        folds = [drop_copies(fold) for fold in folds]
    final_fold = _make_final_fold(by_group if len(validation) else splitter, folds, grouping, labels, classes)
    if has_threshold:
        folds = [final_fold := Fold(folds[0].train, _order_by_dependence(folds[0].validation, grouping))]
    if options.is_format_1 and final_fold:
        final_fold = folds[0] if len(folds[0].validation) <= _HOLDOUT_FRACTION * len(rows) else None

    def to_indices(fold: Fold) -> Fold:
        return Fold(np.searchsorted(rows, fold.train), np.searchsorted(rows, fold.validation))

    method = "; ".join(grouping.reasons)
    sizes = _describe_sizes(folds, len(rows), bool(len(validation)), len(test_rows), TEST in parts)
    notes[:0] = [
        InferredOption("split", sizes, "--test, --seed"),
        *[InferredOption("grouping", method, "--group, --split")] * bool(method),
    ]
    if dropped:
        notes.append(
            InferredOption("duplicates", f"{len(dropped):,} rows not used: the other side has their copy")
        )
    if classes and (untested := np.setdiff1d(labels[rows], labels[test_rows])).size:
        notes.append(
            InferredOption(
                "not in the test set", format_truncated_list([classes[index] for index in untested]), "--test"
            )
        )
    return Split(
        rows,
        tuple(map(to_indices, folds)),
        final_fold and to_indices(final_fold),
        test_rows,
        _group_test_rows(test_rows, grouping, TEST in parts),
        "; ".join(
            [
                method or "none found: samples are independent",
                *(note.value for note in notes if note.what == "leak"),
            ]
        ),
        notes,
    )


def _get_test_fraction(rows: np.ndarray, grouping: Grouping, options: DataOptions) -> float:
    fraction = 0.1 if len(rows) >= _LARGE_ROW_COUNT else 0.2
    if grouping.name != "groups" or options.is_format_1:
        return fraction
    return max(fraction, min(1 / 3, _MIN_TEST_GROUPS / len(np.unique(grouping.keys[rows]))))


def _get_threshold_fraction(row_count: int, options: DataOptions) -> float:
    """A detector's threshold holds only for the weights that it was measured on, so there is one fold."""
    requested = _EXPECTED_FALSE_ALARMS / (options.false_alarm_rate or DEFAULT_FALSE_ALARM_RATE)
    return min(_MAX_THRESHOLD_FRACTION, max(requested, _MIN_THRESHOLD_ROWS) / row_count)


def _order_by_dependence(rows: np.ndarray, grouping: Grouping) -> np.ndarray:
    """Make the rows of a group or a period consecutive, as `fit_alarm_threshold` expects."""
    if grouping.chronology:
        return rows
    ranks = np.random.default_rng(0).permutation(grouping.keys.max() + 1)
    return rows[np.argsort(ranks[grouping.keys[rows]], kind="stable")]


def _find_shared(rows: np.ndarray, others: np.ndarray, grouping: Grouping) -> np.ndarray:
    return np.isin(grouping.copies[rows], grouping.copies[others]) | np.isin(
        grouping.keys[rows], grouping.keys[others]
    )


def _drop_leaking_rows(
    rows: np.ndarray,
    held: np.ndarray,
    part: str,
    grouping: Grouping,
    reading: Reading,
    labels: np.ndarray,
    classes: tuple[str, ...],
    notes: list[InferredOption],
) -> np.ndarray:
    """Return `rows` without those that share a copy, a group or a period with the user's own `held` rows."""
    is_leaking, is_affected = _find_shared(rows, held, grouping), _find_shared(held, rows, grouping)
    cause = "a group or a copy" if grouping.name == "groups" else "a copy"
    times, held_times = reading.parts[TRAIN].times, reading.parts[part].times
    if times is not None and held_times is not None and grouping.chronology and grouping.chronology.gap > 1:
        # With time, a leak is a neighbour: the rows on both sides of each held-out row.
        order = np.argsort(times[rows])
        ordered = times[rows][order]
        is_inside = (held_times > ordered[0]) & (held_times < ordered[-1])
        slots = np.unique(np.searchsorted(ordered, held_times[is_inside]))
        counts = np.searchsorted(
            slots, np.arange(len(rows)) + np.array([[-1], [1]]) * grouping.chronology.gap
        )
        is_leaking[order[counts[1] > counts[0]]] = True
        is_affected, cause = is_affected | is_inside, "a copy or a neighbour in time"
    if not is_leaking.any():
        return rows
    leak = f"{is_affected.mean():.1%} of the {part} rows share {cause} with the training data"
    kept = rows[~is_leaking]
    if len(kept) < max(_MIN_ROWS, 0.05 * len(rows)) or len(np.unique(labels[kept])) < len(classes):
        source = reading.group_source or reading.time_source
        raise InputError(
            f"The {part} data repeats the training data: {leak}{f' ({source})' if source else ''}. "
            "Too little is left to train on: give all the data as one set, "
            "or --split random if the rows are independent"
        )
    notes.append(
        InferredOption("leak", f"{leak}; {is_leaking.sum():,} rows not used for training", "--split")
    )
    return kept


def _assign_deciles(values: np.ndarray, training: np.ndarray) -> np.ndarray:
    bins = min(10, max(1, len(training) // 20))
    return np.searchsorted(np.quantile(values[training], np.arange(1, bins) / bins), values)


def _make_validation_folds(
    splitter: Splitter,
    by_group: StratifiedGroupSplitter,
    rows: np.ndarray,
    classes: tuple[str, ...],
    is_table: bool,
) -> list[Fold]:
    total, strata = len(rows), by_group.strata[rows]
    requested = max(2000, min(0.05 * total, 4000), 50 * len(classes))
    fraction = min(requested / total, 0.2 if total < 2000 or len(classes) > 20 else 0.15)
    is_too_rare = False
    sizes = np.bincount(strata)
    if classes and is_skewed(sizes):
        is_too_rare = 0.2 * int(sizes.min()) < _RARE_VALIDATION_ROWS
        fraction = max(fraction, min(0.2, _RARE_VALIDATION_ROWS / max(1, int(sizes.min()))))
    if is_table and (total < _CROSS_VALIDATE_TABLES_UNDER or is_too_rare):
        count = 5 if total < _CROSS_VALIDATE_TABLES_UNDER / 2 else 3
    elif total < _CROSS_VALIDATE_OTHERS_UNDER:
        count = 3
    else:
        return [splitter.hold_out(rows, fraction)]
    # Every fold needs a group, and of two classes it needs both.
    sides = [rows[strata == side] for side in (0, 1)] if len(classes) == 2 else [rows]
    if splitter is by_group:
        count = min(count, *(len(np.unique(by_group.groups[side])) for side in sides))
    for fold_count in range(count, 1, -1):
        folds = splitter.make_folds(rows, fold_count)
        if all(np.isin(side, fold.validation).any() for fold in folds for side in sides):
            return folds
    return [splitter.hold_out(rows, 0.2)]


def _make_final_fold(
    splitter: Splitter, folds: list[Fold], grouping: Grouping, labels: np.ndarray, classes: tuple[str, ...]
) -> Fold | None:
    """Under cross-validation there is none: too few rows can be held out."""
    if len(folds) > 1:
        return None
    train, validation = folds[0]
    requested = max(_MIN_HOLDOUT_ROWS, _HOLDOUT_FRACTION * (len(train) + len(validation)))
    # A rare class needs all its validation rows, to choose the threshold.
    if requested > 0.8 * len(validation) or (classes and is_skewed(np.bincount(labels[train]))):
        return folds[0]
    added, held = splitter.hold_out(validation, requested / len(validation))
    added = added[~np.isin(grouping.copies[added], grouping.copies[held])]
    covers_classes = not classes or len(np.unique(labels[held])) == len(np.unique(labels[validation]))
    is_enough = len(held) >= 0.7 * requested and covers_classes
    return Fold(np.union1d(train, added), held) if is_enough else folds[0]


def _group_test_rows(test_rows: np.ndarray, grouping: Grouping, is_given: bool) -> np.ndarray:
    if grouping.chronology and not is_given:
        return grouping.chronology.make_blocks(test_rows)
    keys = np.unique(grouping.keys[test_rows], return_inverse=True)[1]
    is_series = grouping.chronology and keys.max() + 1 == len(keys)
    if is_series or (grouping.name != "groups" and keys.max() + 1 < _MIN_TEST_GROUPS):
        return np.arange(len(keys)) * 10 // len(keys)
    return keys


def _check_sizes(fold: Fold, labels: np.ndarray, classes: tuple[str, ...], group_name: str) -> None:
    needed = "to train, validate and test on separate ones: at least 3 are needed"
    if not len(fold.train) or not len(fold.validation):
        raise InputError(f"There are too few {group_name}{' of each class' if classes else ''} {needed}")
    if len(classes) == 2 and (absent := np.setdiff1d([0, 1], labels[fold.validation])).size:
        raise InputError(f"The class {classes[absent[0]]!r} has too few {group_name} {needed}")


def _describe_sizes(
    folds: list[Fold], row_count: int, is_validation_given: bool, test_count: int, is_test_given: bool
) -> str:
    tested = f"{test_count:,} test{' (given)' if is_test_given else ''}"
    if len(folds) > 1:
        return f"{row_count:,} in {len(folds)}-fold cross-validation, {tested}"
    train, validation = folds[0]
    given = " (given)" if is_validation_given else ""
    return f"{len(train):,} train, {len(validation):,} validation{given}, {tested}"
