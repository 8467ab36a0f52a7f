"""How far a test score can be trusted: its confidence interval, and the score of a constant prediction."""

from dataclasses import replace

import numpy as np

from edgenas.tasks.base import Predictions
from edgenas.tasks.classification import accuracy
from edgenas.tasks.metrics import Metric
from edgenas.tasks.open_set import detection_rate, false_alarm_rate
from edgenas.tasks.regression import r2

_RESAMPLES = 200
_MAX_JACKKNIFE_GROUPS = 30
# The most output values that a resample scores. Its spread is then scaled to the whole test set.
_MAX_RESAMPLED_VALUES = 200_000


def compute_confidence_interval(
    predictions: Predictions, metric: Metric, groups: np.ndarray | None = None
) -> tuple[float, float]:
    """Return the 95% interval. Rows with equal `groups` are not independent, which can only widen it."""
    score = metric.score(predictions)
    low, high = _compute_row_interval(predictions, metric, score)
    if groups is not None and 1 < len(np.unique(groups)) < len(groups):
        margin = _compute_group_margin(predictions, metric, groups)
        low, high = min(low, score - margin), max(high, score + margin)
    is_fraction = not predictions.task.is_continuous and metric.higher_is_better and 0 <= score <= 1
    is_bounded_below = is_fraction or (not metric.higher_is_better and score >= 0)
    return max(low, 0.0) if is_bounded_below else low, min(
        high, 1.0
    ) if is_fraction or metric.function is r2 else high


def compute_baseline_score(predictions: Predictions, metric: Metric) -> float | None:
    """Return the score of the best constant prediction, unless it is perfect by the metric's definition."""
    if metric.function in (false_alarm_rate, detection_rate):
        return None
    task, targets, weights = (
        replace(predictions.task, threshold=None),
        predictions.targets,
        predictions.weights,
    )
    constants = task.list_constant_outputs(predictions)
    outputs = (np.broadcast_to(constant, predictions.outputs.shape) for constant in constants)
    scores = [metric.score(Predictions(task, targets, each, weights)) for each in outputs]
    return max(scores) if metric.higher_is_better else min(scores)


def _compute_row_interval(predictions: Predictions, metric: Metric, score: float) -> tuple[float, float]:
    """Wilson's for a fraction of the rows, which a bootstrap gets wrong near 0 and 1; else a bootstrap."""
    row_count = len(predictions.targets)
    is_rate = metric.function in (false_alarm_rate, detection_rate) and not np.ptp(predictions.targets)
    if (
        (is_rate or metric.function is accuracy)
        and predictions.weights is None
        and predictions.targets.ndim == 1
    ):
        pull = 1.96**2 / row_count
        spread = (pull * score * (1 - score) + pull**2 / 4) ** 0.5
        return (score + pull / 2 - spread) / (1 + pull), (score + pull / 2 + spread) / (1 + pull)
    drawn = min(row_count, max(2000, 40_000 // predictions.task.outputs))
    resamples = int(
        np.clip(100 * _MAX_RESAMPLED_VALUES // (drawn * predictions.task.outputs), 20, _RESAMPLES)
    )
    draws = np.random.default_rng(0).integers(row_count, size=(resamples, drawn))
    scores = np.array([metric.score(predictions.select(rows)) for rows in draws])
    # Few resamples give a standard deviation, but no percentiles.
    bounds = np.percentile(scores, [2.5, 97.5]) - np.median(scores)
    if resamples < _RESAMPLES:
        bounds = np.array([-2.1, 2.1]) * scores.std(ddof=1)
    low, high = score + bounds * (drawn / row_count) ** 0.5
    return float(low), float(high)


def _compute_group_margin(predictions: Predictions, metric: Metric, groups: np.ndarray) -> float:
    """A jackknife over the groups with Student's t, since a bootstrap of a few groups is too narrow."""
    from scipy.special import stdtrit

    codes = np.unique(groups, return_inverse=True)[1]
    count = min(int(codes.max()) + 1, _MAX_JACKKNIFE_GROUPS)
    buckets = np.random.default_rng(0).permutation(codes.max() + 1)[codes] % count
    # Thinning a large test set adds noise within the groups, so the margin errs on the wide side.
    rows = np.arange(0, len(codes), -(-predictions.outputs.size // (10 * _MAX_RESAMPLED_VALUES)))
    scores = [metric.score(predictions.select(rows[buckets[rows] != index])) for index in range(count)]
    return float(stdtrit(count - 1, 0.975) * np.std(scores) * (count - 1) ** 0.5)
