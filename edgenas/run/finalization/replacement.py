"""Whether a newly trained model replaces the one that a finished run has, which is then kept beside it."""

from collections.abc import Sequence
from typing import NamedTuple

from edgenas.architecture.architecture import Architecture
from edgenas.backends.base import Predictor
from edgenas.data.dataset import Rows
from edgenas.data.tables.encoding import narrow_columns
from edgenas.records import Result
from edgenas.reporting.formatting import format_score
from edgenas.run.context import RunContext
from edgenas.run.evaluator import resize_rows
from edgenas.run.finalization.training import TrainedModel
from edgenas.specs import TableSpec
from edgenas.storage.events import RunFinished
from edgenas.storage.run_directory import RunDirectory
from edgenas.storage.weights import load_network
from edgenas.tasks.base import Predictions
from edgenas.tasks.metrics import Metric


class Comparison(NamedTuple):
    replaces: bool
    # Which model is current, and why.
    note: str


def compare_with_current(
    context: RunContext, trained: TrainedModel, predictor: Predictor
) -> Comparison | None:
    """Return None if the run had no model when this round began."""
    backup, metric = _get_backup(context.directory, context.journal.round), context.evaluator.metric
    # A backup exists only if the process was killed while it replaced the model.
    current = backup if backup.path.exists() else context.directory
    has_finished = any(isinstance(each, RunFinished) for each in context.journal.decisions)
    if not has_finished or not (result := current.read_result()):
        return None
    if fold := context.planner.final_fold:
        backend, rows = context.checker.backend, context.planner.dataset.rows.select(fold.validation)
        old_predictor = backend.load_predictor(backend.export(load_network(current.weights)))
        (old_score, old_loss), (new_score, new_loss) = (
            _validate(each, rows, metric) for each in (old_predictor, predictor)
        )
        has_evidence, reason = new_loss <= old_loss, "a higher loss"
    else:
        old_score, new_score = result.validation_score, trained.validation_score
        has_evidence, reason = (
            _is_trained_as_fully(trained, result),
            "a shorter training or a smaller ensemble",
        )
    is_no_worse = new_score >= old_score if metric.higher_is_better else new_score <= old_score
    new, old = (format_score(score, result.metric) for score in (new_score, old_score))
    if is_no_worse and has_evidence:
        location = backup.path.relative_to(context.directory.path).as_posix()
        return Comparison(
            True, f"the new model, which validates at {new} against {old}; the previous one is in {location}"
        )
    with_reason = f", but with {reason}" if is_no_worse else ""
    return Comparison(False, f"the previous model: the new one validates at {new} against {old}{with_reason}")


def back_up_model(directory: RunDirectory, round_number: int, exported_names: Sequence[str]) -> None:
    """Copy the files that `predict`, `verify`, `export` and `report` need."""
    if (backup := _get_backup(directory, round_number).path).exists():
        return
    partial = RunDirectory(backup.with_name(f".{backup.name}.partial"))
    stored = (
        directory.config,
        directory.result,
        directory.weights,
        directory.test_vectors,
        directory.predictions,
    )
    partial.write_files(directory.read_files([*(path.name for path in stored), *exported_names]))
    partial.path.replace(backup)


def _get_backup(directory: RunDirectory, round_number: int) -> RunDirectory:
    return RunDirectory(directory.path / "previous" / str(round_number))


def _validate(predictor: Predictor, rows: Rows, metric: Metric) -> tuple[float, float]:
    """Return the model's score and loss."""
    rows = resize_rows(rows, predictor.model_spec)
    inputs, spec = rows.inputs, predictor.model_spec.input
    if isinstance(spec, TableSpec):
        inputs = narrow_columns(inputs, spec, spec)  # A model in format 1 takes its offsets subtracted.
    predictions = Predictions(predictor.model_spec.task, rows.targets, predictor(inputs), rows.weights)
    return metric.score(predictions), predictions.mean(predictions.losses)


def _is_trained_as_fully(trained: TrainedModel, result: Result) -> bool:
    """Under cross-validation only trials have scores, which say nothing of a shortened training."""
    new, old = (
        Architecture.parse(text).member_count for text in (trained.trial.architecture, result.architecture)
    )
    return new >= old and (trained.is_complete or trained.epochs >= result.final_epochs)
