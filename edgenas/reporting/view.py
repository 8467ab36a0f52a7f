"""What the report is told about a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgenas.data.sample_sources import SampleSources
from edgenas.records import Batch, Event, Result, Trial
from edgenas.specs import ModelSpec


@dataclass(frozen=True)
class Predictions:
    """The exported model on the test rows."""

    targets: np.ndarray
    # N x classes probabilities, or N x 1 values.
    outputs: np.ndarray
    # Class indices with the threshold applied, or values.
    predicted: np.ndarray
    weights: np.ndarray | None
    worst_rows: np.ndarray
    # uint8 K x H x W x C, one image for each of `worst_rows`.
    worst_images: np.ndarray | None
    # The audio clips or sensor windows of `worst_rows`, as the model takes them.
    worst_signals: np.ndarray | None = None
    # None in a run of format 1.
    sources: SampleSources | None = None


@dataclass(frozen=True)
class RunView:
    """`result` and `predictions` are None for a run in progress, or one in which nothing fitted."""

    directory: str
    data: str
    metric: str
    higher_is_better: bool
    budgets: dict[str, float]
    latency_source: str | None
    command: str
    events: Sequence[Event]
    best_trial: Trial | None
    result: Result | None
    predictions: Predictions | None
    # From model.onnx, if it is there.
    model_spec: ModelSpec | None = None

    @cached_property
    def trials(self) -> list[Trial]:
        return [event for event in self.events if isinstance(event, Trial)]

    @cached_property
    def batches(self) -> list[Batch]:
        return [event for event in self.events if isinstance(event, Batch)]
