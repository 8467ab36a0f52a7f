"""Detection from normal samples alone: open-set classification with the one class `normal`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from edgenas.tasks.base import Predictions
from edgenas.tasks.classification import Classification
from edgenas.tasks.metrics import register_metric
from edgenas.tasks.open_set import OpenSetClassification, detection_auroc

if TYPE_CHECKING:
    from torch import Tensor

LABELS = ("normal", "anomaly")
# The target of a table's synthetic row is its distance, as a multiple of the mean normal one, times this.
DISTANCE_STEPS = 1024
_SYNTHETIC_METRIC = "synthetic-auroc"
# A distance's error is taken relative to the distance plus this.
_DISTANCE_FLOOR = 0.5


@dataclass(frozen=True)
class AnomalyDetection(OpenSetClassification):
    """The validation rows' anomalies are synthetic. Labelled ones are all in the test set."""

    kind = "anomaly"
    outlier_label = LABELS[1]
    detection_metric = "auroc"
    # The user's classes that are normal. Every other one is an anomaly.
    normal_labels: tuple[str, ...] = ()
    # For tables: the network learns each row's distance to the training rows.
    learns_distance: bool = False

    @property
    def loss_name(self) -> str:  # type: ignore[override]
        if self.learns_distance:
            return "error of the distance to the normal rows"
        return "cross-entropy against synthetic anomalies"

    @property
    def metric_kinds(self) -> tuple[str, ...]:
        return (self.kind, *super().metric_kinds)

    @property
    def max_threshold(self) -> float:
        return np.inf if self.learns_distance else super().max_threshold

    def fit_defaults(self, targets: np.ndarray) -> Self:
        return replace(self, metric=self.metric or _SYNTHETIC_METRIC)

    def describe_targets(self, targets: np.ndarray) -> dict[str, list[str]]:
        normal_count, anomaly_count = np.bincount(targets, minlength=2)
        first, *rest = self.normal_labels
        anomalies = {"anomalies": [f"{anomaly_count:,}, never trained on"]} if anomaly_count else {}
        return {"normal": [f"{normal_count:,} samples: {first}", *rest]} | anomalies | self._describe_rate()

    def select_test_metric(self, targets: np.ndarray) -> str:
        if not np.ptp(targets):
            return "detection-rate" if targets[0] else "false-alarm-rate"
        return self.detection_metric if self.metric == _SYNTHETIC_METRIC else self.metric

    def compute_training_losses(self, logits: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        if not self.learns_distance:
            return super().compute_training_losses(logits, targets, smoothing)
        distances = targets / DISTANCE_STEPS
        return ((logits[:, 1].detach() - logits[:, 0] - distances) / (distances + _DISTANCE_FLOOR)).square()

    def compute_scores(self, p: Predictions) -> dict[str, float]:
        scores = Classification.compute_scores(self, p) if np.ptp(p.targets) else {}
        return scores | self._compute_detection_scores(p)

    def fit_logit_factor(self, predictions: Predictions) -> float:
        return 1.0

    def compute_calibration_error(self, predictions: Predictions) -> None:  # type: ignore[override]
        """The outputs are no probabilities, since the frequency of anomalies is unknown."""
        return


register_metric(_SYNTHETIC_METRIC, AnomalyDetection.kind)(detection_auroc)
