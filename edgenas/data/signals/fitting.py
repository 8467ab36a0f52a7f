"""Adds to a signal's spec what the training rows and the classes show: its level, and its background."""

from dataclasses import replace

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.options import DataOptions
from edgenas.data.samples import TRAIN, Reading
from edgenas.data.signals.background import check_background_labels, find_background_labels
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, InputSpec, SignalSpec
from edgenas.tasks.base import Task

_MAX_MEASURED_CLIPS = 500
# A candidate's file holds this until validation rows choose one, which then takes no more bytes.
_PLACEHOLDER_THRESHOLD = 0.625


def fit_signal(
    spec: InputSpec, reading: Reading, training: np.ndarray, task: Task, options: DataOptions
) -> InputSpec:
    """Return `spec` unchanged unless it is of audio or sensor windows."""
    has_events = isinstance(spec, SignalSpec) and not (task.is_continuous or task.is_multi_output)
    if options.background and not has_events:
        raise InputError("--background needs classes of audio or sensor data")
    if not isinstance(spec, SignalSpec) or options.is_format_1:
        return spec
    if isinstance(spec, AudioSpec) and not options.input_spec:
        clips = reading.parts[TRAIN].inputs[training[:: -(-len(training) // _MAX_MEASURED_CLIPS)]]
        levels = clips.std(axis=1)
        spec = replace(
            spec, level=float(f"{np.quantile(levels[levels > 0], 0.75):.2g}") if levels.any() else 1.0
        )
    background = (options.background or find_background_labels(task.labels)) if has_events else ()
    if background:
        check_background_labels(background, task.labels)
        reading.notes.append(InferredOption("background", format_truncated_list(background), "--background"))
    # A detector has a threshold of its own, for its rate of false alarms.
    is_tuned = background and not task.detects_outliers
    return replace(spec, background=background, event_threshold=_PLACEHOLDER_THRESHOLD if is_tuned else None)
