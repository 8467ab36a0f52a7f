"""Turns the outputs for consecutive windows into events, each reported once."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgenas.specs import ModelSpec, SignalSpec

# Unless a hop is given, events are detected with this many hops in a window's length.
_HOPS_PER_WINDOW = 8
# In window lengths: the span of the moving average, and the distance within which a weaker event is dropped.
_SMOOTHING_SPAN, _SUPPRESSION_DISTANCE = 0.375, 0.5
# In window lengths: the longest interruption of one event. A word can be repeated sooner than a movement.
_MAX_GAPS = {"audio": 0.25, "sensor": 1.0}

# The times of consecutive windows, and the model's outputs for them.
type ScoredWindows = tuple[np.ndarray, np.ndarray]


def get_default_hop(spec: SignalSpec) -> int:
    return max(1, spec.shape[-1] // _HOPS_PER_WINDOW)


@dataclass
class Event:
    label_index: int
    # The windows' indices and times at both ends.
    first_index: int
    last_index: int
    start_time: float
    end_time: float
    # The class's probability, summed over the windows.
    strength: float
    # The smoothed outputs at the window where that probability is highest.
    peak_outputs: np.ndarray

    @property
    def time(self) -> float:
        return (self.start_time + self.end_time) / 2

    def extend(self, later: "Event") -> None:
        self.last_index, self.end_time = later.last_index, later.end_time
        self.strength += later.strength
        if later.peak_outputs[self.label_index] > self.peak_outputs[self.label_index]:
            self.peak_outputs = later.peak_outputs

    def measure_distance(self, other: "Event") -> float:
        """Return the number of hops from this event's nearer end to the middle of `other`."""
        middle = (other.first_index + other.last_index) / 2
        return max(self.first_index - middle, middle - self.last_index)


@dataclass(frozen=True)
class EventDetector:
    model_spec: ModelSpec
    # In samples.
    hop: int
    background_labels: tuple[str, ...]
    # The least smoothed probability of an event. None: the task's own decision.
    threshold: float | None

    def detect_events(self, batches: Iterable[ScoredWindows]) -> Iterator[list[Event]]:
        """Yield the events that are complete after each batch of one segment."""
        hops_per_window = self.model_spec.input.shape[-1] / self.hop
        merger = _EventMerger(
            max_step=1 + _MAX_GAPS[self.model_spec.input.kind] * hops_per_window,
            max_distance=_SUPPRESSION_DISTANCE * hops_per_window,
        )
        window_count = 0
        for times, outputs in _smooth_outputs(batches, int(_SMOOTHING_SPAN * hops_per_window / 2)):
            labels, is_active = self._decide(outputs)
            for row in np.flatnonzero(is_active).tolist():
                label, index, time = int(labels[row]), window_count + row, float(times[row])
                merger.add_window(
                    Event(label, index, index, time, time, float(outputs[row, label]), outputs[row])
                )
            window_count += len(times)
            yield merger.pop_completed(window_count)
        yield merger.pop_completed(math.inf)

    def _decide(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each window's class, and whether it is part of an event."""
        task = self.model_spec.task
        is_event = ~np.isin(task.labels, self.background_labels)
        if self.threshold is None:
            labels = task.decide(outputs)
            return labels, is_event[labels]
        probabilities = outputs[:, : len(is_event)] * is_event
        return probabilities.argmax(axis=1), probabilities.max(axis=1) >= self.threshold


class _EventMerger:
    """Joins windows of one class up to `max_step` hops apart, and suppresses the weaker of close events."""

    def __init__(self, max_step: float, max_distance: float) -> None:
        self._max_step, self._max_distance = max_step, max_distance
        # `_current` may still grow, and `_previous` may still be suppressed or continued.
        self._previous: Event | None = None
        self._current: Event | None = None
        self._completed: list[Event] = []
        # The last window of the latest closed event, even if that event was suppressed.
        self._closed_index = 0

    def add_window(self, window: Event) -> None:
        if self._current and self._continues(self._current, self._current.last_index, window):
            self._current.extend(window)
        else:
            self._close_current()
            self._current = window

    def pop_completed(self, next_index: float) -> list[Event]:
        """Return the events that no window from `next_index` on can change."""
        if self._current and next_index - self._current.last_index > self._max_step:
            self._close_current()
        is_final = next_index - self._closed_index > max(self._max_step, self._max_distance)
        if self._previous and not self._current and is_final:
            self._completed.append(self._previous)
            self._previous = None
        completed, self._completed = self._completed, []
        return completed

    def _continues(self, event: Event, last_index: int, later: Event) -> bool:
        return event.label_index == later.label_index and later.first_index - last_index <= self._max_step

    def _close_current(self) -> None:
        previous, event, self._current = self._previous, self._current, None
        if not event:
            return
        if previous and self._continues(previous, self._closed_index, event):
            previous.extend(event)
        elif previous:
            weaker, stronger = sorted((event, previous), key=lambda each: each.strength)
            is_suppressed = stronger.measure_distance(weaker) <= self._max_distance
            self._completed += [] if is_suppressed else [previous]
            self._previous = stronger if is_suppressed else event
        else:
            self._previous = event
        self._closed_index = event.last_index


def _smooth_outputs(batches: Iterable[ScoredWindows], radius: int) -> Iterator[ScoredWindows]:
    """Average each window with `radius` windows on each side. The first and last are repeated."""
    times, outputs = np.empty(0), None

    def append(new_times: np.ndarray, new_outputs: np.ndarray) -> Iterator[ScoredWindows]:
        nonlocal times, outputs
        earlier = new_outputs[:1].repeat(radius, axis=0) if outputs is None else outputs
        times, outputs = np.concatenate([times, new_times]), np.concatenate([earlier, new_outputs])
        if (count := len(outputs) - 2 * radius) > 0:
            yield times[:count], sliding_window_view(outputs, 2 * radius + 1, axis=0).mean(axis=2)
            times, outputs = times[count:], outputs[count:]

    for batch in batches:
        yield from append(*batch)
    if outputs is not None:
        yield from append(np.empty(0), outputs[-1:].repeat(radius, axis=0))
