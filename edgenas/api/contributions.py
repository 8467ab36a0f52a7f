"""Which columns of a table, or channels of a sensor, contributed most to each flagged sample."""

from collections import Counter, deque

import numpy as np

from edgenas.backends.base import Predictor
from edgenas.data.channel_profile import measure_channel_deviations
from edgenas.data.storage import iterate_chunks
from edgenas.specs import SensorSpec, TableSpec
from edgenas.tasks.open_set import OpenSetClassification

_MAX_CONTRIBUTORS = 3
# A column or channel is named if it contributes at least this fraction of what the first one does.
_MIN_FRACTION = 0.25


def find_contributors(predictor: Predictor, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray | None:
    """Return a tuple of names for each row, the largest contribution first. It is empty unless flagged."""
    spec, task = predictor.model_spec.input, predictor.model_spec.task
    contributors = _make_empty_contributors(predictor, len(inputs))
    if contributors is None or not len(flagged := np.flatnonzero(task.decide(outputs) == task.outputs - 1)):
        return contributors
    assert isinstance(task, OpenSetClassification) and isinstance(spec, TableSpec | SensorSpec)
    if isinstance(spec, TableSpec):
        names = list(dict.fromkeys(column.name for column in spec.columns))
        scores = task.compute_anomaly_scores(outputs[flagged])
        amounts = scores[:, None] - _score_without_columns(predictor, task, spec, names, inputs[flagged])
    else:
        names = list(spec.columns) or [f"channel {index}" for index in range(spec.channels)]
        amounts = measure_channel_deviations(spec, inputs[flagged], task.channel_profile)
    for row, each in zip(flagged, amounts, strict=True):
        order = np.argsort(-each, kind="stable")[:_MAX_CONTRIBUTORS]
        contributors[row] = tuple(
            names[index] for index in order if each[index] > max(0, _MIN_FRACTION * each.max())
        )
    return contributors


def _score_without_columns(
    predictor: Predictor, task: OpenSetClassification, spec: TableSpec, names: list[str], rows: np.ndarray
) -> np.ndarray:
    """Return rows x names: the anomaly score once that column holds its typical value."""
    typical = np.array([column.center + column.offset for column in spec.columns], rows.dtype)
    is_replaced = np.array(names)[:, None] == np.array([column.name for column in spec.columns])
    scores = np.empty((len(rows), len(names)), np.float32)
    for chunk in iterate_chunks(len(rows), is_replaced.size):
        variants = np.where(is_replaced, typical, rows[chunk, None]).reshape(-1, len(typical))
        scores[chunk] = task.compute_anomaly_scores(predictor(variants)).reshape(-1, len(names))
    return scores


class ContributorLog:
    """Keeps the contributors of a stream's flagged windows until their rows or events are reported."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._entries = predictor, deque[tuple[float, tuple[str, ...]]]()

    def clear(self) -> None:
        self._entries.clear()

    def add_windows(self, times: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> None:
        if (contributors := find_contributors(self._predictor, inputs, outputs)) is not None:
            self._entries.extend(
                entry for entry in zip(times.tolist(), contributors, strict=True) if entry[1]
            )

    def pop_contributors(self, times: np.ndarray, durations: np.ndarray | None) -> np.ndarray | None:
        """Return the names that most windows around each of the rising `times` had."""
        if (contributors := _make_empty_contributors(self._predictor, len(times))) is None:
            return None
        for row, time in enumerate(times.tolist()):
            counts, radius = Counter[str](), 0 if durations is None else durations[row] / 2
            while self._entries and self._entries[0][0] <= time + radius:
                window_time, names = self._entries.popleft()
                counts.update(names if window_time >= time - radius else ())
            ranked = counts.most_common(_MAX_CONTRIBUTORS)
            contributors[row] = tuple(name for name, count in ranked if 2 * count >= ranked[0][1])
        return contributors


def _make_empty_contributors(predictor: Predictor, count: int) -> np.ndarray | None:
    if not predictor.model_spec.task.detects_outliers or predictor.model_spec.input.kind not in (
        "table",
        "sensor",
    ):
        return None
    contributors = np.empty(count, object)
    contributors.fill(())
    return contributors
