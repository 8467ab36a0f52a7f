"""How a model of audio or sensor windows does in the field: under noise, and over a long recording."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgenas.architecture.frontend import to_sensor_spec
from edgenas.architecture.network import Network
from edgenas.backends.base import Backend, Predictor
from edgenas.data.dataset import Rows
from edgenas.data.signals.background import mask_classes
from edgenas.data.signals.detection import EventDetector, get_default_hop
from edgenas.data.signals.streams import Block, cut_segment
from edgenas.data.signals.timing import find_clock_unit
from edgenas.records import EventRate, EventTest, NoiseScore
from edgenas.specs import AudioSpec, ModelSpec, SignalSpec
from edgenas.tasks.base import Predictions
from edgenas.tasks.metrics import Metric
from edgenas.training.noise import synthesize_noise

_SNRS_DB = (20, 10, 5, 0)
_THRESHOLDS = (0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.96, 0.98, 0.99)
# Training's noise has the seed 0.
_NOISE_SEED, _NOISE_CLIP_COUNT = 1, 64
# Of the inputs that one test is made from.
_MAX_VALUES, _MIN_ROWS, _MAX_ROWS = 6_400_000, 40, 2000
_MAX_EVENT_COUNT = 200
# Sensor events that are closer would be merged into one.
_BACKGROUND_ROWS_BETWEEN = {"audio": 1, "sensor": 3}
# The steady noise in a joined recording of audio, relative to the model's level.
_RECORDING_NOISE_LEVEL = 0.1
# In windows: how far a detection may be from the middle of its event.
_MAX_TIME_ERROR = 0.75
# Against one miss. A joined recording has far more events for its background than a real one.
_FALSE_ALARM_COST = 4


def measure_noise_scores(predictor: Predictor, rows: Rows, metric: Metric) -> list[NoiseScore]:
    """Score a sample of `rows` as they are, and with synthetic noise that training has not seen."""
    spec = predictor.model_spec.input
    if not isinstance(spec, SignalSpec):
        return []
    rows = rows.select(
        np.sort(np.random.default_rng(0).permutation(len(rows))[: _count_affordable_rows(spec)])
    )
    noise = _take_noise(spec, len(rows)) * rows.inputs.std(axis=-1, keepdims=True)
    scores = []
    for snr_db in (None, *_SNRS_DB):
        inputs = rows.inputs if snr_db is None else rows.inputs + noise * np.float32(10 ** (-snr_db / 20))
        predictions = Predictions(predictor.model_spec.task, rows.targets, predictor(inputs), rows.weights)
        scores.append(NoiseScore(snr_db=snr_db, score=metric.score(predictions)))
    return scores if all(math.isfinite(each.score) for each in scores) else []


def fit_event_threshold(
    backend: Backend, network: Network, rows: Rows, validation_rows: np.ndarray
) -> Network:
    """Return `network` with the threshold that errs least on a recording joined from `validation_rows`."""
    spec = network.model_spec.input
    if not isinstance(spec, SignalSpec) or not spec.event_threshold:
        return network
    threshold = None
    if test := measure_events(backend.load_predictor(backend.export(network)), rows.select(validation_rows)):
        costs = np.array(
            [each.miss_count + _FALSE_ALARM_COST * each.false_alarm_count for each in test.rates]
        )
        # Neighboring thresholds count too, since a few errors more or less are chance.
        costs = np.convolve(np.pad(costs, 1, "edge"), [1, 2, 1], "valid")
        best = np.flatnonzero(costs == costs.min())
        threshold = _THRESHOLDS[best[len(best) // 2]]
    model_spec = replace(network.model_spec, input=replace(spec, event_threshold=threshold))
    return replace(network, model_spec=model_spec)


def measure_events(predictor: Predictor, rows: Rows) -> EventTest | None:
    """Detect events in a recording in which rows of the background and of the other classes alternate."""
    model_spec, spec = predictor.model_spec, predictor.model_spec.input
    if not isinstance(spec, SignalSpec) or not spec.event_threshold:
        return None
    is_background, random = (
        mask_classes(rows.targets, model_spec.task.labels, spec.background),
        np.random.default_rng(0),
    )
    if is_background.all() or not is_background.any():
        return None
    event_count = min(_MAX_EVENT_COUNT, _count_affordable_rows(spec) // 2)
    event_rows = random.permutation(np.flatnonzero(~is_background))[:event_count]
    gap = _BACKGROUND_ROWS_BETWEEN[spec.kind]
    order = np.insert(
        np.resize(random.permutation(np.flatnonzero(is_background)), gap * (len(event_rows) + 1)),
        gap * np.arange(1, len(event_rows) + 1),
        event_rows,
    )
    inputs, hop = rows.inputs[order], get_default_hop(spec)
    if isinstance(spec, AudioSpec):
        # One noise runs through each 16 clips, and hides the joins.
        noise = _take_noise(spec, -(-len(order) // 16)).repeat(16, axis=0)[: len(order)]
        inputs = inputs + noise * np.float32(_RECORDING_NOISE_LEVEL * (spec.level or 0))
    values = np.moveaxis(inputs.reshape(len(order), -1, spec.shape[-1]), 1, 2).reshape(
        len(order) * spec.shape[-1], -1
    )
    block = Block(values, np.arange(len(values)) / spec.shape[-1])
    scored = [(batch.times, predictor(batch.inputs)) for batch in cut_segment([block], spec, hop)]
    rate = _get_sample_rate(spec)
    return EventTest(
        background=list(spec.background),
        threshold=spec.event_threshold,
        event_count=len(event_rows),
        input_count=len(order),
        seconds=rate and len(values) / rate,
        rates=[
            _count_errors(model_spec, spec, scored, rows.targets[event_rows], each) for each in _THRESHOLDS
        ],
    )


def _count_errors(
    model_spec: ModelSpec,
    spec: SignalSpec,
    scored: Sequence[tuple[np.ndarray, np.ndarray]],
    labels: np.ndarray,
    threshold: float,
) -> EventRate:
    """Times are in windows, and the event with index i ends at (i + 1) * period."""
    period = _BACKGROUND_ROWS_BETWEEN[spec.kind] + 1
    detector = EventDetector(model_spec, get_default_hop(spec), spec.background, threshold)
    detections = [event for events in detector.detect_events(scored) for event in events]
    found = set()
    for event in detections:
        index = min(max(round((event.time + 0.5) / period) - 1, 0), len(labels) - 1)
        if (
            labels[index] == event.label_index
            and abs(event.time + 0.5 - (index + 1) * period) <= _MAX_TIME_ERROR
        ):
            found.add(index)
    return EventRate(
        threshold=threshold,
        miss_count=len(labels) - len(found),
        false_alarm_count=len(detections) - len(found),
    )


def _count_affordable_rows(spec: SignalSpec) -> int:
    return min(max(_MAX_VALUES // math.prod(spec.shape), _MIN_ROWS), _MAX_ROWS)


def _take_noise(spec: SignalSpec, count: int) -> np.ndarray:
    noise = synthesize_noise(*to_sensor_spec(spec).shape, _NOISE_SEED, _NOISE_CLIP_COUNT).numpy()
    return noise[np.arange(count) % len(noise)].reshape(count, *spec.shape)


def _get_sample_rate(spec: SignalSpec) -> float | None:
    if isinstance(spec, AudioSpec):
        return spec.sample_rate
    if not (spec.clock_column and spec.sample_period):
        return None
    unit = find_clock_unit(spec.clock_column, spec.sample_period)
    return unit and 1 / (unit * spec.sample_period)
