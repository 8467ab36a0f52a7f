"""How much more alike related samples are than random ones."""

import numpy as np


def measure_disagreement(
    labels: np.ndarray, first: np.ndarray, second: np.ndarray, are_classes: bool
) -> float:
    """Return the mean difference in label of the pairs of rows (`first`, `second`)."""
    if are_classes:
        return float(np.mean(labels[first] != labels[second]))
    return float(np.abs(labels[first].astype(np.float64) - labels[second]).mean())


def measure_label_correlation(labels: np.ndarray, are_classes: bool, lag: int = 1) -> float:
    """Return 1 if rows that are `lag` apart have equal labels, and 0 if they are like random rows."""
    rows = np.arange(0, len(labels) - lag, max(1, len(labels) // 5000))
    random_rows = np.random.default_rng(0).integers(len(labels), size=(2, 5000))
    chance = measure_disagreement(labels, random_rows[0], random_rows[1], are_classes)
    return 1 - measure_disagreement(labels, rows, rows + lag, are_classes) / chance if chance else 0.0


def to_ranks(values: np.ndarray) -> np.ndarray:
    """Return each column's mid-ranks at unit variance, so that no outlier dominates. NaN ranks last."""
    ranks = np.empty(values.shape)
    for index, column in enumerate(values.T):
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks[:, index] = (counts.cumsum() - counts / 2)[codes]
    ranks = ranks[:, np.ptp(ranks, axis=0) > 0]
    return (ranks - ranks.mean(axis=0)) / ranks.std(axis=0)


def compute_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the mean row of each code. `codes` holds every integer from 0 to its maximum."""
    sizes = np.bincount(codes)
    sums = np.add.reduceat(values[np.argsort(codes, kind="stable")], sizes.cumsum() - sizes)
    return sums / sizes[:, None]


def remove_class_means(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    codes = np.unique(classes, return_inverse=True)[1]
    return values - compute_means(values, codes)[codes]


def compute_intraclass_correlation(
    values: np.ndarray, keys: np.ndarray, is_ordinal: bool = False
) -> np.ndarray:
    """Return the fraction of each column's variance that rows with the same key share.

    With `is_ordinal`, a trend that is smooth in the key does not count: an age has one, and an ID has none.
    """
    _, codes, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(keys):
        return np.zeros(values.shape[1])
    means, total = compute_means(values, codes), values.var(axis=0, ddof=1) + 1e-12
    within = np.square(values - means[codes]).sum(axis=0) / (len(keys) - len(sizes))
    if not is_ordinal:
        return 1 - within / total
    weights = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    between = (weights @ np.square(np.diff(means, axis=0)) - len(weights) * within) / (2 * weights.sum())
    return np.minimum(between / total, 1 - within / total)
