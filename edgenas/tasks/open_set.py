"""Classification with a last label for the inputs that belong to no class.

The last logit is a constant. Training raises a sample's own logit above it, and lowers all logits of
synthetic outliers below it. Validation then moves it to the threshold, so detection adds no operator.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from edgenas.tasks.base import OutputStep, Predictions, Strata, Threshold
from edgenas.tasks.classification import Classification, compute_logits
from edgenas.tasks.false_alarms import fit_alarm_threshold
from edgenas.tasks.metrics import compute_rank_areas, register_metric

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_FALSE_ALARM_RATE = 0.01
# Gross outliers are trained this far below the constant, so that they also lie below the threshold.
_GROSS_MARGIN = 12.0
# Validation rows that score like gross outliers, such as those of a loose sensor, must not hide all outliers.
_MAX_THRESHOLD = _GROSS_MARGIN - 2


@dataclass(frozen=True)
class OpenSetClassification(Classification):
    """A synthetic training row has the target `outlier_index` if it is subtle, and one more if gross.

    `threshold` is an anomaly score. It is None in a model, whose last logit holds it.
    """

    outlier_label: ClassVar[str] = "unknown"
    # The name of the AUROC of the anomaly score.
    detection_metric: ClassVar[str] = "unknown-auroc"
    detects_outliers = True
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    # For sensors: the mean and the standard deviation of each channel's descriptors in the training rows.
    channel_profile: tuple[tuple[tuple[float, ...], ...], ...] = ()

    @property
    def outlier_index(self) -> int:
        return self.outputs - 1

    @property
    def metric_kinds(self) -> tuple[str, ...]:
        return ("classification", "detection")

    def fit_defaults(self, targets: np.ndarray) -> Self:
        return super().fit_defaults(targets[targets != self.outlier_index])

    def describe_targets(self, targets: np.ndarray) -> dict[str, list[str]]:
        return super().describe_targets(targets) | self._describe_rate()

    def summarize_targets(self, targets: np.ndarray, training_count: int) -> Strata:
        """Outliers are a class of the splits only if the training data has some."""
        has_outliers = (targets[:training_count] == self.outlier_index).any()
        return Strata(targets, self.labels if has_outliers else self.labels[:-1])

    def convert_labels(self) -> tuple[Any, ...]:
        known = Classification(self.metric, labels=self.labels[:-1], label_type=self.label_type)
        return (*known.convert_labels(), self.outlier_label)

    def decode_outputs(self, outputs: np.ndarray, as_text: bool) -> np.ndarray:
        return np.array(self.labels if as_text else self.convert_labels(), object)[self.decide(outputs)]

    def list_output_steps(self) -> list[OutputStep]:
        return Classification(self.metric).list_output_steps()

    def compute_training_losses(self, logits: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        import torch

        constant = logits[:, -1:].detach() - _GROSS_MARGIN * (targets[:, None] > self.outlier_index)
        logits, targets = torch.cat([logits[:, :-1], constant], 1), targets.clamp(max=self.outlier_index)
        return super().compute_training_losses(logits, targets, smoothing)

    def compute_anomaly_scores(self, outputs: np.ndarray) -> np.ndarray:
        """Return the last logit less the largest other one. In a model, a positive score is flagged."""
        return compute_logits(outputs[:, -1]) - compute_logits(outputs[:, :-1].max(axis=1))

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return outputs.argmax(axis=1)
        is_flagged = self.compute_anomaly_scores(outputs) > self.threshold
        return np.where(is_flagged, self.outlier_index, outputs[:, :-1].argmax(axis=1))

    def compute_scores(self, p: Predictions) -> dict[str, float]:
        return super().compute_scores(p) | self._compute_detection_scores(p)

    @property
    def has_tuned_threshold(self) -> bool:
        return False

    @property
    def max_threshold(self) -> float:
        return _MAX_THRESHOLD

    def fit_threshold(self, p: Predictions) -> float:
        """`p` must not be calibrated yet, since `max_threshold` is in the units of the training."""
        is_normal = p.targets != self.outlier_index
        scores = self.compute_anomaly_scores(p.outputs[is_normal])
        return min(fit_alarm_threshold(scores, self.false_alarm_rate), self.max_threshold)

    def scale_threshold(self, threshold: Threshold, factor: float) -> float:
        return float(np.multiply(threshold, factor))

    def fit_logit_factor(self, predictions: Predictions) -> float:
        """Calibrate the probabilities among the known classes."""
        known = predictions.select(predictions.targets != self.outlier_index)
        return super().fit_logit_factor(replace(known, outputs=known.outputs[:, :-1]))

    def _describe_rate(self) -> dict[str, list[str]]:
        return {"false alarm rate": [f"at most {100 * self.false_alarm_rate:g}% of normal samples"]}

    def _compute_detection_scores(self, p: Predictions) -> dict[str, float]:
        """Return only the scores that these rows can measure."""
        is_outlier = p.targets == self.outlier_index
        scores = {} if is_outlier.all() else {"false-alarm-rate": false_alarm_rate(p)}
        scores |= {"detection-rate": detection_rate(p)} if is_outlier.any() else {}
        return scores | ({self.detection_metric: detection_auroc(p)} if len(scores) == 2 else {})


def _compute_flagged_fraction(p: Predictions, of_outliers: bool) -> float:
    index = p.task.outputs - 1
    rows = p.select((p.targets == index) == of_outliers)
    return rows.mean(rows.predicted == index) if len(rows.targets) else 0.0


@register_metric("false-alarm-rate", "detection", False)
def false_alarm_rate(p: Predictions) -> float:
    return _compute_flagged_fraction(p, False)


@register_metric("detection-rate", "detection")
def detection_rate(p: Predictions) -> float:
    return _compute_flagged_fraction(p, True)


@register_metric("unknown-auroc", "detection")
def detection_auroc(p: Predictions) -> float:
    assert isinstance(p.task, OpenSetClassification)
    scores, is_outlier = p.task.compute_anomaly_scores(p.outputs), p.targets == p.task.outlier_index
    return float(np.nan_to_num(compute_rank_areas(scores, is_outlier, p.weights).roc, nan=0.5))
