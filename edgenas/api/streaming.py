"""Runs a model over long recordings: one result for each window, or for each event."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from edgenas.api.contributions import ContributorLog
from edgenas.backends.base import Predictor
from edgenas.data.signals.background import check_background_labels, find_background_labels
from edgenas.data.signals.detection import EventDetector, ScoredWindows, get_default_hop
from edgenas.data.signals.stream_sources import open_streams
from edgenas.data.signals.streams import Stream, cut_segment
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, ModelSpec, SignalSpec
from edgenas.units import SECONDS, Quantity

_HOP = Quantity("hop", "100ms", {"ms": 1e-3} | SECONDS.display_units, SECONDS.unit_aliases | {"": 1})
# For audio, a larger number without a unit is more likely a count of samples than of seconds.
_MAX_UNITLESS_SECONDS = 60
_log = logging.getLogger(__name__)


class StreamOptions(NamedTuple):
    hop: str | float | None = None
    events: bool = False
    threshold: float | None = None
    background: str | Sequence[Any] | None = None
    sample_rate: float | None = None


class StreamBatch(NamedTuple):
    name: str
    times: np.ndarray
    outputs: np.ndarray
    # For events: each one's class index and duration.
    label_indices: np.ndarray | None = None
    durations: np.ndarray | None = None


def run_streams(
    predictor: Predictor, sources: Sequence[Any], options: StreamOptions, log: ContributorLog
) -> Iterator[StreamBatch]:
    """Yield at least one batch, which may be empty."""
    spec, task = predictor.model_spec.input, predictor.model_spec.task
    if not isinstance(spec, SignalSpec):
        raise InputError(f"--hop and --events need a model of audio or sensor data, not of {spec.kind} data")
    if options.sample_rate is not None and not 0 < options.sample_rate < 1e9:
        raise InputError(f"--sample-rate must be a positive number, not {options.sample_rate}")
    detector = _create_detector(predictor.model_spec, options) if options.events else None
    empty = StreamBatch("", np.empty(0), predictor(np.zeros((1, *spec.shape), np.float32))[:0])
    empty = empty._replace(label_indices=np.empty(0, int), durations=np.empty(0)) if detector else empty
    is_empty = True
    for stream in open_streams(sources, spec, task.label_columns, options.sample_rate):
        hop = _convert_hop(options.hop, spec, stream)
        if not stream.sample_rate:
            _log.warning(
                "%s has no timestamps, so `time` counts rows; --sample-rate gives seconds", stream.name
            )
        for scored in _score_segments(predictor, spec, stream, hop, log):
            batches = (
                _list_events(replace(detector, hop=hop), scored, stream)
                if detector
                else (StreamBatch(stream.name, *each) for each in scored)
            )
            for batch in batches:
                is_empty = False
                yield batch
    if is_empty:
        yield empty


def _score_segments(
    predictor: Predictor, spec: SignalSpec, stream: Stream, hop: int, log: ContributorLog
) -> Iterator[Iterator[ScoredWindows]]:
    """Each segment must be consumed before the next is taken."""
    window_count = 0

    def score_windows(blocks: Iterable[Any]) -> Iterator[ScoredWindows]:
        nonlocal window_count
        log.clear()
        for batch in cut_segment(blocks, spec, hop, stream.rate_ratio):
            window_count += len(batch.times)
            log.add_windows(batch.times, batch.inputs, outputs := predictor(batch.inputs))
            yield batch.times, outputs

    for _, blocks in groupby(stream.blocks, attrgetter("segment")):
        yield score_windows(blocks)
    if not window_count:
        _log.warning("Skipped %s, as shorter than a window of %d samples", stream.name, spec.shape[-1])


def _list_events(
    detector: EventDetector, scored: Iterable[ScoredWindows], stream: Stream
) -> Iterator[StreamBatch]:
    hop_time = detector.hop / stream.rate_ratio / (stream.sample_rate or 1)
    for events in filter(None, detector.detect_events(scored)):
        yield StreamBatch(
            stream.name,
            np.array([event.time for event in events]),
            np.stack([event.peak_outputs for event in events]),
            np.array([event.label_index for event in events]),
            np.array([event.end_time - event.start_time + hop_time for event in events]),
        )


def _create_detector(model_spec: ModelSpec, options: StreamOptions) -> EventDetector:
    spec, task, threshold = model_spec.input, model_spec.task, options.threshold
    assert isinstance(spec, SignalSpec)
    if task.is_continuous or task.is_multi_output:
        raise InputError(f"--events needs a model that gives one class, not a {task.kind} model; use --hop")
    if threshold is not None and not 0 < threshold <= 1:
        raise InputError(f"--threshold must be a probability above 0 and up to 1, not {threshold}")
    if options.background is None:
        background = spec.background or find_background_labels(task.labels)
    else:
        given = options.background
        background = tuple(map(str, given if isinstance(given, list | tuple) else [given]))
    check_background_labels(background, task.labels)
    # The model's threshold was chosen for its own background classes.
    default_threshold = spec.event_threshold if set(background) == set(spec.background) else None
    return EventDetector(model_spec, 1, background, threshold or default_threshold)


def _convert_hop(hop: str | float | None, spec: SignalSpec, stream: Stream) -> int:
    """Return `hop` in the model's samples. Without a unit it is seconds of audio, or rows of a sensor log."""
    if hop is None:
        return get_default_hop(spec)
    value, has_unit = _HOP.parse(hop), str(hop).strip()[-1].isalpha()
    if isinstance(spec, AudioSpec):
        if value > _MAX_UNITLESS_SECONDS and not has_unit:
            raise InputError(
                f"--hop {hop} needs a unit for audio, as in {1000 * value / spec.sample_rate:g}ms"
            )
    elif not has_unit and value.is_integer():
        return max(1, round(value * stream.rate_ratio))
    if not stream.sample_rate:
        raise InputError(
            f"--hop {hop} is a time, and {stream.name} has no timestamps: give rows, or --sample-rate"
        )
    return max(1, round(value * stream.sample_rate * stream.rate_ratio))
