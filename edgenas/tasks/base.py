"""What every task defines. Nothing here imports torch, so that `predict` starts quickly."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from torch import Tensor

LabelType = Literal["str", "int", "float", "bool"]
Threshold = float | tuple[float, ...]


class OutputStep(NamedTuple):
    """A primitive of the output layer, and the name of the model output that it gives."""

    name: str
    function: Literal["softmax", "sigmoid", "affine"]
    # For "affine": the input times `scale`, converted to the task's `output_dtype`, plus `offset`.
    # For "sigmoid": `offset` is added to the input.
    scale: ArrayLike = 1.0
    offset: ArrayLike = 0.0


class Strata(NamedTuple):
    """What rows are stratified and compared by: for each, an index into `classes`, or else a number."""

    values: np.ndarray
    classes: tuple[str, ...] = ()
    # A mask of the rows that may only be tested on.
    is_test_only: np.ndarray | None = None


@dataclass(frozen=True)
class Task(ABC):
    """The fields are stored in each model's metadata. A subclass may add its own."""

    kind: ClassVar[str]
    metric: str
    label_name: str = "label"
    # The name of each column of the outputs. Empty for a single value.
    labels: tuple[str, ...] = ()
    # Two classes: the index of the class that F1, AUPRC and the threshold are about (the rarer one).
    positive: int = 1
    # That class is predicted when its probability is at least this. None: the most probable class.
    threshold: Threshold | None = None
    # The network learns (label - center) / scale, and the output layer undoes that.
    center: float = 0.0
    scale: float = 1.0
    # float64 if float32 could not hold the values finely enough.
    output_dtype: Literal["float32", "float64"] = "float32"
    # The type that the user's labels had, which `predict` returns.
    label_type: LabelType = "str"

    # Whether the outputs are values in the labels' units, which need float32 and allow a least-squares fit.
    is_continuous: ClassVar[bool] = False
    # Whether the targets have a column for each of `labels`.
    is_multi_output: ClassVar[bool] = False
    # Whether the last label is for outliers. Its logit is a constant, which ends as the threshold.
    detects_outliers: ClassVar[bool] = False
    loss_name: ClassVar[str]
    # The template that shows the errors on the test rows. "outputs" is a table of `compute_output_scores`.
    report_section: ClassVar[str] = "outputs"

    @property
    def outputs(self) -> int:
        """The number of logits."""
        return len(self.labels) or 1

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The columns of the training table that hold the targets."""
        return self.labels if self.is_multi_output else (self.label_name,)

    @property
    def metric_kinds(self) -> tuple[str, ...]:
        """The tasks whose metrics apply."""
        return (self.kind,)

    @abstractmethod
    def fit_defaults(self, targets: np.ndarray) -> Self:
        """Return the task with what `targets` suggest before the split, such as `metric` if it is empty."""

    def fit_statistics(self, targets: np.ndarray) -> Self:
        """Return the task with the statistics of the training rows' `targets`."""
        return self

    @abstractmethod
    def describe_targets(self, targets: np.ndarray) -> dict[str, list[str]]:
        """Return the items to list under each heading at the start of a run."""

    def summarize_targets(self, targets: np.ndarray, training_count: int) -> Strata:
        """Only the first `training_count` rows may set the values' order or scale."""
        return Strata(targets, self.labels)

    def select_test_metric(self, targets: np.ndarray) -> str:
        """Return the metric for test rows with these `targets`."""
        return self.metric

    @abstractmethod
    def list_output_steps(self) -> list[OutputStep]:
        """Each step reads the one before it. The first is scored; the last is the model's first output."""

    def encode_targets(self, targets: np.ndarray) -> np.ndarray:
        """Return `targets` as `compute_training_losses` takes them."""
        return targets

    @abstractmethod
    def compute_training_losses(self, logits: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        """Return one loss for each row."""

    @abstractmethod
    def compute_losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return one loss for each row."""

    @abstractmethod
    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """Return predictions in the form of the targets."""

    def compute_anomaly_scores(self, outputs: np.ndarray) -> np.ndarray | None:
        return None

    def convert_labels(self) -> tuple[Any, ...]:
        """Return `labels` in the type that `predict` gives."""
        return self.labels

    def decode_outputs(self, outputs: np.ndarray, as_text: bool) -> np.ndarray:
        """Return predictions in the form of the user's labels. `as_text` is for printing."""
        return self.decide(outputs)

    def split_predictions(self, predictions: "Predictions") -> dict[str, "Predictions"]:
        """Return each output, by its name, as the predictions of a task with one target for each row."""
        return {self.label_name: predictions}

    @abstractmethod
    def compute_scores(self, predictions: "Predictions") -> dict[str, float]:
        """Return the usual scores, which are shown beside the chosen metric."""

    @abstractmethod
    def list_constant_outputs(self, predictions: "Predictions") -> list[np.ndarray]:
        """Return candidates for the best output that ignores the input."""

    def compute_output_scores(self, predictions: "Predictions") -> dict[str, dict[str, float]]:
        """For a task with several outputs, return the scores of each by its name."""
        return {}

    @property
    def has_tuned_threshold(self) -> bool:
        return False

    def fit_threshold(self, predictions: "Predictions") -> Threshold | None:
        return None

    def make_placeholder_threshold(self) -> Threshold:
        """Return a threshold with the longest text, for the size of an untrained model."""
        return 1.23456e-10

    def scale_threshold(self, threshold: Threshold, factor: float) -> Threshold:
        """Return the threshold that gives the same decisions once the logits are multiplied by `factor`."""
        return threshold

    def fit_logit_factor(self, predictions: "Predictions") -> float:
        """Return the factor on the logits that calibrates the probabilities."""
        return 1.0

    def scale_logits(self, outputs: np.ndarray, factor: float) -> np.ndarray:
        """Return `outputs` as they are once the logits are multiplied by `factor`."""
        return outputs

    def compute_calibration_error(self, predictions: "Predictions") -> float | None:
        return None

    def compute_output_errors(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Return the differences that the parity test bounds."""
        return np.abs(outputs - expected)

    def find_changed_decisions(self, first_output: np.ndarray, scored: np.ndarray, tie: float) -> np.ndarray:
        """Return a mask of the rows where the model's `first_output` contradicts the `scored` outputs."""
        return self.compute_output_errors(first_output, scored).max(axis=1) > tie


@dataclass(frozen=True)
class MultiOutputTask(Task):
    """Each output is scored as a task of `output_type`, and a score of the whole is the outputs' mean."""

    is_multi_output = True
    output_type: ClassVar[type[Task]]

    @property
    def metric_kinds(self) -> tuple[str, ...]:
        return (self.kind, self.output_type.kind)

    def compute_scores(self, predictions: "Predictions") -> dict[str, float]:
        scores = list(self.compute_output_scores(predictions).values())
        return {name: float(np.mean([each[name] for each in scores])) for name in scores[0]}

    def compute_output_scores(self, predictions: "Predictions") -> dict[str, dict[str, float]]:
        return {name: each.task.compute_scores(each) for name, each in predictions.scored_outputs.items()}


@dataclass(frozen=True)
class Predictions:
    """`outputs` holds N x `task.outputs` probabilities or values; `weights` has one for each row."""

    task: Task
    targets: np.ndarray
    outputs: np.ndarray
    weights: np.ndarray | None = None

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.task.decide(self.outputs)

    @cached_property
    def losses(self) -> np.ndarray:
        return self.task.compute_losses(self.outputs, self.targets)

    @cached_property
    def scored_outputs(self) -> dict[str, "Predictions"]:
        """The outputs whose targets vary in these rows. A label without a positive row has no recall."""
        outputs = self.task.split_predictions(self)
        return {name: each for name, each in outputs.items() if np.ptp(each.targets)} or outputs

    @cached_property
    def confusion(self) -> np.ndarray:
        """The weight of rows by true class, then predicted class."""
        classes = self.task.outputs
        return np.bincount(self.targets * classes + self.predicted, self.weights, classes**2).reshape(
            classes, -1
        )

    def select(self, rows: np.ndarray) -> "Predictions":
        weights = None if self.weights is None else self.weights[rows]
        return Predictions(self.task, self.targets[rows], self.outputs[rows], weights)

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(np.asarray(values, np.float64), weights=self.weights))
