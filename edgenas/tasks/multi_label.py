"""Several yes-or-no labels for each sample, any number of which may apply."""

from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Self

import numpy as np

from edgenas.tasks.base import MultiOutputTask, OutputStep, Predictions, Strata, Threshold
from edgenas.tasks.classification import (
    Classification,
    compute_logits,
    is_skewed,
    solve_logit_factor,
    thin_rows,
)

if TYPE_CHECKING:
    from torch import Tensor, device

# A float32 sigmoid is not accurate closer to 0 or 1 than this.
_MIN_THRESHOLD = 1e-5
# Rarer labels get no more weight than this one, since their few rows would dominate the gradient.
_MIN_FREQUENCY = 0.005
_BINARY = Classification("accuracy", labels=("0", "1"))


@dataclass(frozen=True)
class MultiLabelClassification(MultiOutputTask):
    """Targets are N x labels of 0 and 1. `threshold` has a value for each label; None means 0.5."""

    kind = "multi-label"
    output_type = Classification
    loss_name = "binary cross-entropy"
    # The log-odds of each label in the training rows. They are added to the logits, so that neither the
    # first steps nor weight decay are spent on a rare label's bias.
    priors: tuple[float, ...] = ()

    def fit_defaults(self, targets: np.ndarray) -> Self:
        has_rare_label = any(is_skewed(np.array([count, len(targets) - count])) for count in targets.sum(0))
        return replace(self, metric=self.metric or ("auprc" if has_rare_label else "f1"))

    def fit_statistics(self, targets: np.ndarray) -> Self:
        counts = targets.sum(axis=0)
        priors = np.log((counts + 0.5) / (len(targets) - counts + 0.5))
        return replace(self, priors=tuple(priors.round(2).tolist()))

    def describe_targets(self, targets: np.ndarray) -> dict[str, list[str]]:
        counts = targets.sum(axis=0)
        return {"labels": [f"{name} ({count:,})" for name, count in zip(self.labels, counts, strict=True)]}

    def summarize_targets(self, targets: np.ndarray, training_count: int) -> Strata:
        """A row's class is its rarest label, so that every split gets rows of the rare labels."""
        marks = np.pad(targets.astype(bool), ((0, 0), (0, 1)), constant_values=True)
        order = np.argsort(marks[:training_count].sum(axis=0), kind="stable")
        ranks = marks[:, order].argmax(axis=1)
        present, names = np.unique(ranks[:training_count]), (*self.labels, "no label")
        codes = np.minimum(np.searchsorted(present, ranks), len(present) - 1)
        return Strata(codes, tuple(names[index] for index in order[present]))

    def list_output_steps(self) -> list[OutputStep]:
        """In "scores" each label's threshold is moved to 0.5."""
        steps = [
            OutputStep("probabilities", "sigmoid", offset=self.priors),
            OutputStep("scores", "affine", 1.0, self._offsets),
        ]
        return steps[:1] if self.threshold is None else steps

    @property
    def _offsets(self) -> np.ndarray:
        return (0.5 - np.broadcast_to(self.threshold or 0.5, self.outputs)).astype(np.float32)

    @property
    def _cutoffs(self) -> np.ndarray:
        """The least probabilities whose float32 sums with `_offsets` round to 0.5."""
        return 0.5 - 2**-26 - self._offsets.astype(np.float64)

    def encode_targets(self, targets: np.ndarray) -> np.ndarray:
        return targets.astype(np.float32)

    def compute_training_losses(self, logits: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        """Without `smoothing`, which would outweigh the positive rows of a rare label."""
        from torch.nn.functional import binary_cross_entropy_with_logits

        priors, weights = _get_loss_tensors(self.priors, logits.device)
        return binary_cross_entropy_with_logits(logits + priors, targets, weights, reduction="none").mean(
            dim=1
        )

    def compute_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        losses = -np.log(np.maximum(np.where(targets, outputs, 1 - outputs), 1e-7))
        return (losses * _compute_loss_weights(self.priors)).mean(axis=1)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs >= self._cutoffs).astype(np.int8)

    def decode_outputs(self, outputs: np.ndarray, as_text: bool) -> np.ndarray:
        return self.decide(outputs).astype(bool if self.label_type == "bool" and not as_text else np.int64)

    def split_predictions(self, p: Predictions) -> dict[str, Predictions]:
        tasks = (replace(_BINARY, metric=self.metric, threshold=cutoff) for cutoff in self._cutoffs)
        return {
            name: Predictions(task, targets.astype(np.int64), _to_binary(outputs), p.weights)
            for name, task, targets, outputs in zip(self.labels, tasks, p.targets.T, p.outputs.T, strict=True)
        }

    def list_constant_outputs(self, p: Predictions) -> list[np.ndarray]:
        """Each label's frequency, which decides for its majority, and all labels at once."""
        return [np.average(p.targets, axis=0, weights=p.weights), np.ones(self.outputs)]

    @property
    def has_tuned_threshold(self) -> bool:
        return replace(_BINARY, metric=self.metric).has_tuned_threshold

    def fit_threshold(self, p: Predictions) -> Threshold | None:
        if not self.has_tuned_threshold:
            return None
        thresholds = [each.task.fit_threshold(each) for each in self.split_predictions(p).values()]
        return _round_thresholds(np.array([0.5 if each is None else each for each in thresholds]))

    def make_placeholder_threshold(self) -> Threshold:
        return (1.23456e-5,) * self.outputs

    def scale_threshold(self, threshold: Threshold, factor: float) -> Threshold:
        return _round_thresholds(self.scale_logits(np.array(threshold), factor))

    def fit_logit_factor(self, predictions: Predictions) -> float:
        p = thin_rows(predictions)
        logits = self._to_logits(p.outputs)
        # Platt's smoothing: rows without a single error must not drive the probabilities to 0 and 1.
        smoothing = 1 / (len(logits) + 2)
        expected = (1 - smoothing) * p.targets + smoothing * _sigmoid(np.array(self.priors))
        return solve_logit_factor(
            lambda factor: p.mean(((_sigmoid(factor * logits + self.priors) - expected) * logits).sum(axis=1))
        )

    def scale_logits(self, outputs: np.ndarray, factor: float) -> np.ndarray:
        return _sigmoid(factor * self._to_logits(outputs) + self.priors)

    def _to_logits(self, outputs: np.ndarray) -> np.ndarray:
        return compute_logits(outputs) - compute_logits(np.maximum(1 - outputs, 2**-25)) - self.priors

    def compute_calibration_error(self, p: Predictions) -> float:
        """Each label of each row counts as a row of one binary classification."""
        weights = None if p.weights is None else np.repeat(p.weights, self.outputs)
        return _BINARY.compute_calibration_error(
            Predictions(_BINARY, p.targets.ravel(), _to_binary(p.outputs.ravel()), weights)
        )

    def find_changed_decisions(self, first_output: np.ndarray, scored: np.ndarray, tie: float) -> np.ndarray:
        differs = (first_output >= 0.5) != self.decide(scored)
        return (differs & (np.abs(scored - self._cutoffs) > tie)).any(axis=1)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _compute_loss_weights(priors: tuple[float, ...]) -> np.ndarray:
    """Return weights with a mean of 1, inverse to the entropies, so that every label counts equally."""
    frequencies = _sigmoid(np.array(priors)).clip(_MIN_FREQUENCY, 1 - _MIN_FREQUENCY)
    weights = -1 / (frequencies * np.log(frequencies) + (1 - frequencies) * np.log1p(-frequencies))
    return weights / weights.mean()


@cache
def _get_loss_tensors(priors: tuple[float, ...], destination: "device") -> "Tensor":
    """Cached, since a step that is captured as a CUDA graph cannot copy from the host."""
    import torch

    return torch.tensor(np.array([priors, _compute_loss_weights(priors)], np.float32), device=destination)


def _to_binary(probabilities: np.ndarray) -> np.ndarray:
    return np.stack([1 - probabilities, probabilities], axis=1, dtype=np.float64)


def _round_thresholds(thresholds: np.ndarray) -> Threshold:
    return tuple(float(f"{each:.6g}") for each in thresholds.clip(_MIN_THRESHOLD, 1 - _MIN_THRESHOLD))
