"""One number for each sample."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from edgenas.tasks.base import OutputStep, Predictions, Task
from edgenas.tasks.metrics import register_metric

if TYPE_CHECKING:
    from torch import Tensor

# Further than this many scales from zero, float32 has steps of over a ten-thousandth of a scale.
_MAX_FLOAT32_OFFSET = 1000


@dataclass(frozen=True)
class Regression(Task):
    kind = report_section = "regression"
    loss_name = "squared error"
    is_continuous = True

    def fit_defaults(self, targets: np.ndarray) -> Self:
        return replace(self, metric=self.metric or "mse")

    def fit_statistics(self, targets: np.ndarray) -> Self:
        values = targets.astype(np.float64)
        center, scale = float(values.mean()), float(values.std()) or 1.0
        is_far = targets.dtype == np.float64 and abs(center) > _MAX_FLOAT32_OFFSET * scale
        return replace(self, center=center, scale=scale, output_dtype="float64" if is_far else "float32")

    def describe_targets(self, targets: np.ndarray) -> dict[str, list[str]]:
        return {"label range": [f"{targets.min():.12g} to {targets.max():.12g}"]}

    def list_output_steps(self) -> list[OutputStep]:
        return [OutputStep("value", "affine", self.scale, self.center)]

    def encode_targets(self, targets: np.ndarray) -> np.ndarray:
        return ((targets - self.center) / self.scale).astype(np.float32)

    def compute_training_losses(self, logits: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        return (logits[:, 0] - targets).square()

    def compute_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return ((outputs[:, 0] - targets) / self.scale) ** 2

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0]

    def compute_scores(self, p: Predictions) -> dict[str, float]:
        return {"mse": mse(p), "mae": mae(p), "r2": r2(p)}

    def list_constant_outputs(self, p: Predictions) -> list[np.ndarray]:
        median = np.quantile(p.targets, 0.5, method="inverted_cdf", weights=p.weights)
        return [np.array([p.mean(p.targets)]), np.array([median])]

    def compute_output_errors(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        return compute_scaled_errors(outputs, expected, self.scale)


def compute_scaled_errors(outputs: np.ndarray, expected: np.ndarray, scale: ArrayLike) -> np.ndarray:
    """Return the errors in units of `scale`. A float cannot hold a value more finely than its own spacing."""
    return np.maximum(np.abs(outputs - expected) - np.spacing(np.abs(expected)), 0) / scale


@register_metric("mse", "regression", False, lambda value, task: 100 * (1 - value / task.scale**2))
def mse(p: Predictions) -> float:
    return p.mean(p.losses) * p.task.scale**2


@register_metric("mae", "regression", False)
def mae(p: Predictions) -> float:
    return p.mean(np.abs(p.predicted - p.targets))


@register_metric("r2", "regression")
def r2(p: Predictions) -> float:
    return 1 - mse(p) / (p.mean((p.targets - p.mean(p.targets)) ** 2) or 1.0)
