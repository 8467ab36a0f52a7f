"""Writes a run's report from its directory alone."""

from pathlib import Path

import numpy as np

from edgenas.data.dataset import TestSet
from edgenas.data.sample_sources import SampleSources
from edgenas.errors import InputError
from edgenas.files import write_atomically
from edgenas.reporting.page import render_report
from edgenas.reporting.view import Predictions, RunView
from edgenas.shell import shorten_path
from edgenas.specs import InputSpec, ModelSpec
from edgenas.storage.events import RunStarted
from edgenas.storage.journal import read_events
from edgenas.storage.run_directory import RunDirectory, read_arrays, write_arrays
from edgenas.tasks.base import Predictions as ScoredPredictions
from edgenas.tuning.ranking import select_best_trial

WORST_ROW_COUNT = 24


def write_predictions(
    directory: RunDirectory, predictions: ScoredPredictions, test_set: TestSet, input_spec: InputSpec
) -> None:
    """Store the predictions and sources of the test rows, and the inputs of the worst ones."""
    worst_rows = np.argsort(-predictions.losses, kind="stable")[:WORST_ROW_COUNT]
    arrays = {name: getattr(predictions, name) for name in ("targets", "outputs", "predicted", "weights")}
    arrays |= test_set.sources.to_arrays() if test_set.sources else {}
    if input_spec.kind == "image":
        from edgenas.data.images.pixels import normalize_for_display

        arrays["worst_images"] = np.concatenate(
            [normalize_for_display(test_set.rows.inputs[[row]]) for row in worst_rows]
        )
    elif input_spec.kind != "table":
        arrays["worst_signals"] = test_set.rows.inputs[worst_rows]
    write_arrays(directory.predictions, arrays | {"worst_rows": worst_rows})


def report(run: str | Path) -> Path:
    """Write report.html, also for a run in progress, and return its path."""
    directory = RunDirectory(run)
    config, result, events = directory.read_config(), directory.read_result(), read_events(directory.journal)
    view = RunView(
        directory=shorten_path(directory.path),
        data=config.name,
        metric=config.metric,
        higher_is_better=config.higher_is_better,
        budgets=config.get_budgets(),
        latency_source=next((e.latency_source for e in events if isinstance(e, RunStarted)), None),
        command=config.get_shareable_command(),
        events=events,
        best_trial=select_best_trial(events),
        result=result,
        predictions=_read_predictions(directory) if result else None,
        model_spec=_read_model_spec(directory) if result else None,
    )
    write_atomically(directory.report, render_report(view))
    return directory.report


def _read_model_spec(directory: RunDirectory) -> ModelSpec | None:
    """Return None if the weights were moved or are damaged: the rest of the report does not need them."""
    from edgenas.model_metadata import decode_metadata
    from edgenas.storage.weights import read_metadata

    try:
        return decode_metadata(read_metadata(directory.weights), directory.weights)
    except InputError:
        return None


def _read_predictions(directory: RunDirectory) -> Predictions:
    arrays = read_arrays(directory.predictions)
    return Predictions(
        arrays["targets"],
        arrays["outputs"],
        arrays["predicted"],
        arrays.get("weights"),
        arrays["worst_rows"],
        arrays.get("worst_images"),
        arrays.get("worst_signals"),
        SampleSources.from_arrays(arrays),
    )
