"""One class for each sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import batched
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from edgenas.tasks.base import OutputStep, Predictions, Task, Threshold
from edgenas.tasks.metrics import RankAreas, compute_rank_areas, register_metric, sum_weights_above

if TYPE_CHECKING:
    from torch import Tensor

_MIN_FACTOR, _MAX_FACTOR, _BISECTIONS = 0.05, 20.0, 14
_MAX_VALUES = 500_000
_CALIBRATION_BINS = 15
_MAX_BALANCED_RATIO = 10


@dataclass(frozen=True)
class Classification(Task):
    kind = report_section = "classification"
    loss_name = "cross-entropy"
    threshold: float | None = None

    def fit_defaults(self, targets: np.ndarray) -> Self:
        sizes, is_binary = np.bincount(targets), self.outputs == 2
        metric = "accuracy" if not is_skewed(sizes) else "auprc" if is_binary else "balanced-accuracy"
        # Of two classes that are about as common, the second is positive, whatever the sampling noise.
        positive = 0 if is_binary and sizes[0] < 0.45 * sizes.sum() else 1
        return replace(self, metric=self.metric or metric, positive=positive)

    def describe_targets(self, targets: np.ndarray) -> dict[str, list[str]]:
        first, *rest = (
            f"{name} ({size:,})"
            for name, size in zip(self.labels, np.bincount(targets, minlength=self.outputs), strict=True)
        )
        positive = {"positive class": [self.labels[self.positive]]} if self.outputs == 2 else {}
        return {"classes": [f"{self.outputs}: {first}", *rest]} | positive

    def convert_labels(self) -> tuple[Any, ...]:
        if self.label_type == "bool":
            return tuple(label.lower() == "true" for label in self.labels)
        return tuple(map({"str": str, "int": int, "float": float}[self.label_type], self.labels))

    def decode_outputs(self, outputs: np.ndarray, as_text: bool) -> np.ndarray:
        is_text = as_text or self.label_type == "str"
        classes = np.array(self.labels, object) if is_text else np.array(self.convert_labels())
        return classes[self.decide(outputs)]

    def list_output_steps(self) -> list[OutputStep]:
        """In "scores" the positive class keeps its probability and the other class gets the threshold."""
        steps = [OutputStep("probabilities", "softmax")]
        if self.threshold is None:
            return steps
        mask, threshold = np.float32(np.arange(2) == self.positive), np.float32(self.threshold)
        # argmax takes the first of equal values, and a probability equal to the threshold is positive.
        offset = np.nextafter(threshold, np.float32(-1)) if self.positive else threshold
        return [*steps, OutputStep("scores", "affine", mask, (1 - mask) * offset)]

    def compute_training_losses(self, logits: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)

    def compute_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(outputs[np.arange(len(targets)), targets], 1e-7))

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return outputs.argmax(axis=1)
        return np.where(outputs[:, self.positive] >= self.threshold, self.positive, 1 - self.positive)

    def compute_scores(self, p: Predictions) -> dict[str, float]:
        scores = {
            "accuracy": accuracy(p),
            "balanced-accuracy": balanced_accuracy(p),
            "f1": f1(p),
            "precision": _compute_hit_rate(p, p.confusion.sum(axis=0)),
            "recall": _compute_hit_rate(p, p.confusion.sum(axis=1)),
        }
        return scores | ({"auprc": auprc(p), "auroc": auroc(p)} if self.outputs == 2 else {})

    def list_constant_outputs(self, predictions: Predictions) -> list[np.ndarray]:
        commonest = np.argsort(-np.bincount(predictions.targets, predictions.weights, self.outputs))[:2]
        return [(np.arange(self.outputs) == label).astype(np.float32) for label in commonest]

    @property
    def has_tuned_threshold(self) -> bool:
        return self.outputs == 2 and self.metric in ("f1", "auprc", "balanced-accuracy")

    def fit_threshold(self, p: Predictions) -> float | None:
        """Return the threshold with the best F1, or balanced accuracy, on these rows."""
        if not self.has_tuned_threshold:
            return None
        values, is_positive = p.outputs[:, self.positive], p.targets == self.positive
        thresholds = np.unique(values)[::-1]
        true, false = (
            sum_weights_above(values[side], None if p.weights is None else p.weights[side], thresholds)[0]
            for side in (is_positive, ~is_positive)
        )
        if not true[-1] or not false[-1]:
            return None
        balanced = self.metric == "balanced-accuracy"
        merit = true / true[-1] - false / false[-1] if balanced else 2 * true / (true + false + true[-1])
        best = int(merit.argmax())
        return float(f"{thresholds[best : best + 2].mean():.6g}")

    def scale_threshold(self, threshold: Threshold, factor: float) -> float:
        probabilities = np.array([[1 - np.array(threshold), threshold]])
        return float(f"{self.scale_logits(probabilities, factor)[0, 1]:.6g}")

    def fit_logit_factor(self, predictions: Predictions) -> float:
        """Return the inverse temperature with the least cross-entropy."""
        p = thin_rows(predictions)
        logits = compute_logits(p.outputs)
        # Platt's smoothing: rows without a single error must not drive the probabilities to 1.
        smoothing = 1 / (len(logits) + 2)
        expected = (1 - smoothing) * logits[np.arange(len(logits)), p.targets] + smoothing * logits.mean(
            axis=1
        )
        return solve_logit_factor(
            lambda factor: p.mean((_softmax(factor * logits) * logits).sum(axis=1) - expected)
        )

    def scale_logits(self, outputs: np.ndarray, factor: float) -> np.ndarray:
        return _softmax(factor * compute_logits(outputs))

    def compute_calibration_error(self, predictions: Predictions) -> float:
        """Return the expected calibration error of the most probable class."""
        confidences = predictions.outputs.max(axis=1)
        errors = confidences - (predictions.outputs.argmax(axis=1) == predictions.targets)
        weights = np.ones(len(errors)) if predictions.weights is None else predictions.weights
        bins = np.minimum(confidences * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.int64)
        return float(np.abs(np.bincount(bins, errors * weights)).sum() / weights.sum())

    def find_changed_decisions(self, first_output: np.ndarray, scored: np.ndarray, tie: float) -> np.ndarray:
        second, first = np.sort(scored, axis=1)[:, -2:].T
        lead = first - second if self.threshold is None else np.abs(scored[:, self.positive] - self.threshold)
        return (first_output.argmax(axis=1) != self.decide(scored)) & (lead > tie)


@register_metric("accuracy")
def accuracy(p: Predictions) -> float:
    return p.mean(p.predicted == p.targets)


@register_metric("balanced-accuracy")
def balanced_accuracy(p: Predictions) -> float:
    support = p.confusion.sum(axis=1)
    return float(np.mean(p.confusion.diagonal()[support > 0] / support[support > 0]))


def _compute_hit_rate(p: Predictions, totals: np.ndarray) -> float:
    """Of the positive class, or the mean over the classes that occur."""
    rates = p.confusion.diagonal() / np.maximum(totals, 1e-30)
    occurs = p.confusion.sum(axis=0) + p.confusion.sum(axis=1) > 0
    # False alarms count against their own classes, not as a class that has no rows.
    occurs[-1] &= not p.task.detects_outliers or p.confusion[-1].any()
    return float(rates[p.task.positive] if len(rates) == 2 else rates[occurs].mean())


@register_metric("f1")
def f1(p: Predictions) -> float:
    return _compute_hit_rate(p, (p.confusion.sum(axis=0) + p.confusion.sum(axis=1)) / 2)


def _average_rank_areas(p: Predictions) -> RankAreas:
    labels = [p.task.positive] if p.task.outputs == 2 else np.unique(p.targets).tolist()
    # Columns are copied a few at a time: reading one alone would miss the cache on every row.
    areas = [
        compute_rank_areas(values, p.targets == label, p.weights)
        for block in batched(labels, 32)
        for label, values in zip(block, np.ascontiguousarray(p.outputs.take(block, axis=1).T), strict=True)
    ]
    return RankAreas(
        *np.mean([each for each in areas if not np.isnan(each.roc)] or [RankAreas(0.0, 0.0)], axis=0).tolist()
    )


@register_metric("auprc")
def auprc(p: Predictions) -> float:
    return _average_rank_areas(p).precision_recall


@register_metric("auroc")
def auroc(p: Predictions) -> float:
    return _average_rank_areas(p).roc


def thin_rows(predictions: Predictions) -> Predictions:
    return predictions.select(
        np.arange(0, len(predictions.targets), -(-predictions.outputs.size // _MAX_VALUES))
    )


def solve_logit_factor(compute_slope: Callable[[float], float]) -> float:
    """Return the factor at which the slope of the loss is 0, by bisection."""
    low, high = _MIN_FACTOR, _MAX_FACTOR
    for _ in range(_BISECTIONS):
        factor = (low * high) ** 0.5
        low, high = (low, factor) if compute_slope(factor) > 0 else (factor, high)
    return float(f"{(low * high) ** 0.5:.4g}")


def is_skewed(class_sizes: np.ndarray) -> bool:
    reference_size = class_sizes.sum() if len(class_sizes) == 2 else class_sizes.max()
    return bool(class_sizes.min() * _MAX_BALANCED_RATIO < reference_size)


def compute_logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, 1e-30, dtype=np.float32))


def _softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)
