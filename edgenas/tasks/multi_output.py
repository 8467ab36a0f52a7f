"""Several numbers for each sample, each standardized on its own so that all are learnt."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from edgenas.tasks.base import MultiOutputTask, OutputStep, Predictions, Strata
from edgenas.tasks.regression import Regression, compute_scaled_errors

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class MultiOutputRegression(MultiOutputTask):
    """Targets are N x outputs. `scale`, which normalizes a score, is the root mean square of `scales`."""

    kind = "multi-output"
    output_type = Regression
    loss_name = "squared error of each standardized output"
    is_continuous = True
    centers: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()

    def fit_defaults(self, targets: np.ndarray) -> Self:
        """R² counts every output equally, whatever its scale."""
        return replace(self, metric=self.metric or "r2")

    def fit_statistics(self, targets: np.ndarray) -> Self:
        tasks = [Regression(self.metric).fit_statistics(column) for column in targets.T]
        scales = tuple(task.scale for task in tasks)
        return replace(
            self,
            centers=tuple(task.center for task in tasks),
            scales=scales,
            scale=float(np.mean(np.square(scales)) ** 0.5),
            output_dtype=max(task.output_dtype for task in tasks),
        )

    def describe_targets(self, targets: np.ndarray) -> dict[str, list[str]]:
        ranges = zip(self.labels, targets.min(axis=0), targets.max(axis=0), strict=True)
        return {"outputs": [f"{name} ({low:.6g} to {high:.6g})" for name, low, high in ranges]}

    def summarize_targets(self, targets: np.ndarray, training_count: int) -> Strata:
        """The sum of the outputs' ranks, with the signs of their first principal component."""
        ranks = np.stack([np.sort(column[:training_count]).searchsorted(column) for column in targets.T])
        component = np.linalg.eigh(np.cov(ranks[:, :training_count]))[1][:, -1]
        return Strata(np.where(component * component[np.abs(component).argmax()] < 0, -1.0, 1.0) @ ranks)

    def list_output_steps(self) -> list[OutputStep]:
        return [OutputStep("values", "affine", self.scales, self.centers)]

    def encode_targets(self, targets: np.ndarray) -> np.ndarray:
        return ((targets - self.centers) / self.scales).astype(np.float32)

    def compute_training_losses(self, logits: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        return (logits - targets).square().mean(dim=1)

    def compute_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.square((outputs - targets) / self.scales).mean(axis=1)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def split_predictions(self, p: Predictions) -> dict[str, Predictions]:
        tasks = (Regression(self.metric, scale=scale) for scale in self.scales)
        return {
            name: Predictions(task, targets, outputs[:, None], p.weights)
            for name, task, targets, outputs in zip(self.labels, tasks, p.targets.T, p.outputs.T, strict=True)
        }

    def list_constant_outputs(self, p: Predictions) -> list[np.ndarray]:
        constants = [each.task.list_constant_outputs(each) for each in self.split_predictions(p).values()]
        return list(np.concatenate(constants, axis=1))

    def compute_output_errors(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        return compute_scaled_errors(outputs, expected, self.scales)
