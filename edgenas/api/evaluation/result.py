"""The result of `evaluate`, and how it follows from the predictions."""

from typing import Any

import numpy as np

from edgenas.data.sample_sources import SampleSources
from edgenas.records import Record
from edgenas.tasks.base import Predictions

WORST_ERROR_COUNT = 10


class ClassScores(Record):
    row_count: int
    # None if the class was never predicted, or has no rows.
    precision: float | None
    recall: float | None
    f1: float | None


class UnknownClass(Record):
    row_count: int
    # The class that the model most often gives its rows.
    predicted: str


class WorstError(Record):
    source: str
    # A class or a value. With several outputs, a list in the order of `labels`.
    expected: Any
    predicted: Any
    # Of the predicted class.
    probability: float | None = None


class Evaluation(Record):
    model: str
    data: str
    task: str
    labels: list[str]
    metric: str
    higher_is_better: bool
    score: float
    # The 95% confidence interval.
    interval: tuple[float, float]
    # The score of the best constant prediction. None for a rate that a constant makes perfect.
    baseline_score: float | None
    row_count: int
    group_count: int | None
    # Further scores of the same predictions.
    scores: dict[str, float]
    classes: dict[str, ClassScores]
    # For a task with several outputs: the scores of each.
    output_scores: dict[str, dict[str, float]]
    # The data's classes that the model lacks. Their rows are not scored, unless the model detects outliers.
    unknown_classes: dict[str, UnknownClass]
    worst_errors: list[WorstError]
    # The rows that the model's run trained or validated on, and the score of the others. None: not known.
    used_row_count: int | None = None
    unused_score: float | None = None
    # What was inferred or skipped while reading.
    notes: list[str]


def has_classes(predictions: Predictions) -> bool:
    return bool(predictions.task.labels) and not predictions.task.is_multi_output


def compute_class_scores(predictions: Predictions) -> dict[str, ClassScores]:
    if not has_classes(predictions):
        return {}
    confusion, labels = predictions.confusion, predictions.task.labels
    counts = np.bincount(predictions.targets, minlength=len(labels))
    columns = zip(
        labels, counts, confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1), strict=True
    )
    return {
        label: ClassScores(
            row_count=int(count),
            precision=correct / predicted if predicted else None,
            recall=correct / actual if actual else None,
            f1=2 * correct / (predicted + actual) if predicted + actual else None,
        )
        for label, count, correct, predicted, actual in columns
    }


def list_worst_errors(predictions: Predictions, sources: SampleSources) -> list[WorstError]:
    """Return the wrong predictions with the highest loss."""
    is_wrong = (
        (predictions.predicted != predictions.targets).reshape(len(predictions.targets), -1).any(axis=1)
    )
    rows = np.flatnonzero(is_wrong)
    rows = rows[np.argsort(-predictions.losses[rows], kind="stable")[:WORST_ERROR_COUNT]]

    def describe_error(row: int) -> WorstError:
        expected, predicted = predictions.targets[row], predictions.predicted[row]
        source, labels = sources.describe_sample(row), predictions.task.labels
        if not has_classes(predictions):
            return WorstError(
                source=source, expected=expected.tolist(), predicted=predicted.astype(expected.dtype).tolist()
            )
        probability = float(predictions.outputs[row, predicted])
        return WorstError(
            source=source, expected=labels[expected], predicted=labels[predicted], probability=probability
        )

    return list(map(describe_error, rows.tolist()))
