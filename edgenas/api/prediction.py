"""Predictions for raw files, without torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgenas.api.contributions import ContributorLog, find_contributors
from edgenas.backends.onnx.predictor import OnnxPredictor
from edgenas.data.inputs import read_inputs
from edgenas.errors import InputError


@dataclass(frozen=True)
class Predicted:
    # A file or a row for each prediction.
    inputs: list[str]
    # Classes, in the type that the training labels had, or values in the label's own units.
    # With several outputs, a column for each of `labels`.
    predictions: np.ndarray
    # The classes or the outputs, in the order of the columns. A single value has none.
    labels: tuple[Any, ...]
    # For an event: the smoothed probabilities at its peak.
    probabilities: np.ndarray | None
    # With `hop` or `events`: the seconds from the recording's start to the middle of each window or event.
    times: np.ndarray | None = None
    # With `events`: the seconds for which each event was detected.
    durations: np.ndarray | None = None
    # For a model that flags anomalies or unknown inputs: above 0 if the sample is flagged.
    anomaly_scores: np.ndarray | None = None
    # And for tables and sensors: a tuple of the columns or channels that contributed most to each flag.
    contributors: np.ndarray | None = None


def predict_batches(
    model: str | Path,
    *inputs: Any,
    hop: str | float | None = None,
    events: bool = False,
    threshold: float | None = None,
    background: str | Sequence[Any] | None = None,
    sample_rate: float | None = None,
    as_text: bool = False,
) -> Iterator[Predicted]:
    """Yield the predictions of `model` as they are made, without keeping them.

    With `hop` or `events`, each input is one recording of any length, and may be an iterator of arrays.
    `hop` gives a prediction for each window. `events` gives one for each detection of a class that is not
    in `background`, with a smoothed probability of at least `threshold`. `sample_rate` is the rate of
    arrays and sensor logs, in Hz.
    """
    if not events and (threshold is not None or background is not None):
        raise InputError("--threshold and --background apply only with --events")
    if not events and hop is None and sample_rate is not None:
        raise InputError("--sample-rate applies only with --hop or --events")
    path = Path(model)
    predictor = OnnxPredictor(path / "model.onnx" if path.is_dir() else path)
    task = predictor.model_spec.task
    labels = task.labels if as_text else task.convert_labels()

    def decode_batch(names: list[str], outputs: np.ndarray) -> Predicted:
        predictions, probabilities = (
            task.decode_outputs(outputs, as_text),
            None if task.is_continuous else outputs,
        )
        return Predicted(
            names, predictions, labels, probabilities, anomaly_scores=task.compute_anomaly_scores(outputs)
        )

    if hop is None and not events:
        for names, batch in read_inputs(inputs, predictor.model_spec):
            outputs = predictor(batch)
            yield replace(
                decode_batch(names, outputs), contributors=find_contributors(predictor, batch, outputs)
            )
        return
    from edgenas.api.streaming import StreamOptions, run_streams

    options = StreamOptions(hop, events, threshold, background, sample_rate)
    log = ContributorLog(predictor)
    for name, times, outputs, label_indices, durations in run_streams(predictor, inputs, options, log):
        predicted = replace(decode_batch([name] * len(times), outputs), times=times, durations=durations)
        predicted = replace(predicted, contributors=log.pop_contributors(times, durations))
        if label_indices is not None:
            classes = np.array(labels, predicted.predictions.dtype)
            predicted = replace(predicted, predictions=classes[label_indices])
        yield predicted


def predict(model: str | Path, *inputs: Any, **options: Any) -> Predicted:
    """Return the predictions of `model` for files, directories, tables, arrays or DataFrames.

    `options` are those of `predict_batches`, such as `hop="100ms"` or `events=True`.
    """
    batches = list(predict_batches(model, *inputs, **options)) if inputs else []
    if not batches:
        raise InputError("There is nothing to predict")
    arrays: dict[str, Any] = {
        field.name: np.concatenate([getattr(batch, field.name) for batch in batches])
        for field in fields(Predicted)
        if isinstance(getattr(batches[0], field.name), np.ndarray)
    }
    return replace(batches[0], inputs=[name for batch in batches for name in batch.inputs], **arrays)
