"""The registry of metrics, and the areas under the ROC and precision-recall curves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgenas.errors import InputError, make_unknown_name_error
from edgenas.tasks.base import Predictions, Task

Score = Callable[[Predictions], float]


@dataclass(frozen=True)
class Metric:
    function: Score
    task: str
    higher_is_better: bool
    # The score on a scale where 100 is perfect.
    normalize: Callable[[float, Task], float]

    def score(self, predictions: Predictions) -> float:
        """A metric for one output is averaged over the outputs of a task that has several."""
        if self.task == predictions.task.kind or not predictions.task.is_multi_output:
            return self.function(predictions)
        return float(np.mean([self.function(each) for each in predictions.scored_outputs.values()]))


METRICS: dict[str, Metric] = {}


def register_metric(
    name: str,
    task: str = "classification",
    higher_is_better: bool = True,
    points: Callable[[float, Task], float] | None = None,
) -> Callable[[Score], Score]:
    """Adds a metric. Unless `points` says otherwise it is a fraction, or an error in the label's units."""

    def register(score: Score) -> Score:
        default = (
            (lambda value, _: 100 * value)
            if higher_is_better
            else (lambda value, task: 100 * (1 - value / task.scale))
        )
        METRICS[name] = Metric(score, task, higher_is_better, points or default)
        return score

    return register


def find_metric(name: str, task: Task | None = None) -> Metric:
    if name not in METRICS:
        raise make_unknown_name_error("metric", name, METRICS)
    if task and METRICS[name].task not in task.metric_kinds:
        raise InputError(
            f"The metric {name} is for {METRICS[name].task}, but the task is {task.kind}; see --task"
        )
    return METRICS[name]


class RankAreas(NamedTuple):
    roc: float
    precision_recall: float


def sum_weights_above(values: np.ndarray, weights: np.ndarray | None, thresholds: np.ndarray) -> np.ndarray:
    """Return the weight of the `values` that are at least each threshold, and of those above it."""
    order = None if weights is None else np.argsort(values)
    ordered = np.sort(values) if order is None else values[order]
    below = np.stack([ordered.searchsorted(thresholds), ordered.searchsorted(thresholds, "right")])
    if weights is None:
        return len(values) - below
    totals = np.append(0, np.cumsum(weights[order], dtype=np.float64))
    return totals[-1] - totals[below]


def compute_rank_areas(
    values: np.ndarray, is_positive: np.ndarray, weights: np.ndarray | None = None
) -> RankAreas:
    """Return NaN if either side has no weight."""
    positives, own = values[is_positive], None if weights is None else weights[is_positive]
    positive_weight = len(positives) if own is None else own.sum(dtype=np.float64)
    negative_weight = (
        len(values) - len(positives) if weights is None else weights[~is_positive].sum(dtype=np.float64)
    )
    if not positive_weight or not negative_weight:
        return RankAreas(np.nan, np.nan)
    everything, true = (
        sum_weights_above(values, weights, positives),
        sum_weights_above(positives, own, positives),
    )
    fractions = np.full(len(positives), 1 / positive_weight) if own is None else own / positive_weight
    roc = 1 - fractions @ (everything - true).sum(axis=0) / 2 / negative_weight
    return RankAreas(float(roc), float(fractions @ (true[0] / (everything[0] + 1e-30))))
