"""The `evaluate` function."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from edgenas.api.evaluation.result import Evaluation, UnknownClass, compute_class_scores, list_worst_errors
from edgenas.backends.onnx.predictor import OnnxPredictor, open_session
from edgenas.config import validate_values
from edgenas.data.images.resizing import resize_images
from edgenas.data.labelled.data import LabelledData
from edgenas.data.labelled.reading import read_labelled
from edgenas.data.labelled.targets import encode_targets, match_classes
from edgenas.data.labels import _get_class_names as get_class_names
from edgenas.data.options import DataOptions
from edgenas.data.row_roles import hash_inputs, is_used
from edgenas.data.sources import BUILT_IN, get_source_name
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError
from edgenas.run.min_score import check_min_score, validate_min_score
from edgenas.specs import ImageSpec
from edgenas.storage.min_score import parse_min_score
from edgenas.storage.rows import read_rows
from edgenas.storage.run_directory import RunDirectory
from edgenas.tasks.anomaly import AnomalyDetection
from edgenas.tasks.base import Predictions, Task
from edgenas.tasks.metrics import find_metric
from edgenas.tasks.uncertainty import compute_baseline_score, compute_confidence_interval

_DATA_OPTIONS = ("label", "group", "weight", "ignore", "window", "hop", "input_size", "sample_rate")
# The options of a run that say where the labels, groups and weights of its data are.
_RUN_OPTIONS = ("label", "group", "weight")


def evaluate(
    model: str | PathLike[str],
    data: Any,
    *,
    metric: str | None = None,
    min_score: float | str | None = None,
    labels: str | Sequence[object] | None = None,
    mean: str | float | Sequence[float] | None = None,
    std: str | float | Sequence[float] | None = None,
    **options: Any,
) -> Evaluation:
    """Score `model`, an ONNX file or a run, on `data`: anything that `search` reads, or a run's test rows.

    `labels`, `mean` and `std` are for another tool's classifier. `options` say how to read `data`.
    """
    path = Path(model).expanduser()
    path = path / "model.onnx" if path.is_dir() else path
    min_score = None if min_score is None else parse_min_score(min_score)
    metric = metric and metric.lower()
    session, data_run = open_session(path), _find_run(data)
    given = {name: value for name, value in options.items() if value is not None}
    if unknown_options := given.keys() - set(_DATA_OPTIONS):
        raise InputError(f"evaluate has no option {min(unknown_options)!r}")
    is_own = {"kind", "input", "task"} <= session.get_modelmeta().custom_metadata_map.keys()
    if is_own:
        predictor = OnnxPredictor(path, session)
        _refuse_foreign_options(given | {"labels": labels, "mean": mean, "std": std})
        spec, task = predictor.model_spec.input, predictor.model_spec.task
    else:
        from edgenas.api.evaluation.foreign_model import ForeignClassifier

        classifier = ForeignClassifier(session)
    defaults = _read_run_options(data_run or path.parent, is_own) if data_run or is_own else {}
    data_options = validate_values(DataOptions, defaults | given)
    with TemporaryDirectory(prefix="edgenas-", ignore_cleanup_errors=True) as scratch:
        model_input = spec if is_own else classifier.input
        arguments = model_input, task if is_own else None, data_options, Path(scratch)
        if data_run:
            from edgenas.api.evaluation.run_rows import read_test_rows

            labelled, run_task = read_test_rows(data, *arguments)
        else:
            labelled, run_task = read_labelled(data, *arguments), None
        if is_own:
            outputs, is_row_used = _predict_own(predictor, labelled, RunDirectory(path.parent))
        else:
            from edgenas.api.evaluation.foreign import predict_foreign

            (task, outputs), is_row_used = predict_foreign(classifier, labelled, labels, mean, std), None
    if not np.isfinite(outputs).all():
        raise InputError(f"{path} gives outputs that are not finite; check the data for empty cells")
    names = str(path), get_source_name(data_run or data)
    evaluation = _score_outputs(*names, task, run_task, metric, labelled, outputs, is_row_used)
    validate_min_score(min_score, evaluation.metric)
    check_min_score(evaluation, evaluation.score, min_score)
    return evaluation


def _find_run(data: Any) -> Path | None:
    if not isinstance(data, str | PathLike) or (isinstance(data, str) and data in BUILT_IN):
        return None
    directory = RunDirectory(fspath(data))
    return directory.path if directory.config.is_file() and directory.weights.is_file() else None


def _refuse_foreign_options(options: dict[str, Any]) -> None:
    for name in ("labels", "mean", "std", "window", "hop", "input_size", "sample_rate"):
        if options.get(name) is not None:
            raise InputError(
                f"--{name.replace('_', '-')} does not apply: this model describes its input and classes"
            )


def _read_run_options(directory: Path, is_own: bool) -> dict[str, Any]:
    """A model of edgenas knows its label columns, so there --label counts only as a regular expression."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        settings = json.loads(RunDirectory(directory).config.read_bytes())["settings"]
        options = {name: settings[name] for name in (*_RUN_OPTIONS, "ignore") if settings[name]}
        return options | {"label": None} if is_own and "(" not in str(options.get("label")) else options
    return {}


def _predict_own(
    predictor: OnnxPredictor, data: LabelledData, directory: RunDirectory
) -> tuple[np.ndarray, np.ndarray | None]:
    """Also return a mask of the rows that the run in `directory` used, if it stored them."""
    spec, stored = predictor.model_spec.input, read_rows(directory.rows)
    outputs, hashes = [], []
    for inputs in data.iterate_inputs():
        outputs.append(predictor(resize_images(inputs, spec) if isinstance(spec, ImageSpec) else inputs))
        hashes += [hash_inputs(inputs, spec)] if stored else []
    is_row_used = is_used(stored.row_roles.find_roles(np.concatenate(hashes))) if stored else None
    return np.concatenate(outputs), is_row_used


def _score_outputs(
    model_name: str,
    data_name: str,
    task: Task,
    run_task: Task | None,
    metric_name: str | None,
    data: LabelledData,
    outputs: np.ndarray,
    is_row_used: np.ndarray | None,
) -> Evaluation:
    samples = data.samples
    targets = encode_targets(task, samples.labels, data.class_names)
    unknown_classes = _find_unknown_classes(task, data, outputs)
    rows = np.flatnonzero(targets >= 0) if unknown_classes else np.arange(len(targets))
    if not len(rows):
        raise InputError(
            f"The model knows none of the data's classes ({format_truncated_list(list(unknown_classes))}), "
            f"only {format_truncated_list(task.labels, 12)}"
        )
    if not task.metric:
        has_same_classes = run_task and run_task.kind == task.kind and run_task.labels == task.labels
        task = (
            replace(task, metric=run_task.metric, positive=run_task.positive)
            if run_task and has_same_classes
            else task.fit_defaults(targets[rows])
        )
    metric_name = metric_name or task.select_test_metric(targets[rows])
    metric = find_metric(metric_name, task)
    predictions = Predictions(task, targets, outputs, samples.weights).select(rows)
    groups = samples.recordings if samples.groups is None else samples.groups
    groups = None if groups is None else groups[rows]
    is_unused = None if is_row_used is None else ~is_row_used[rows]
    is_mixed = is_unused is not None and 0 < is_unused.sum() < len(rows)
    assert samples.sources
    return Evaluation(
        model=model_name,
        data=data_name,
        task=task.kind,
        labels=list(task.labels),
        metric=metric_name,
        higher_is_better=metric.higher_is_better,
        score=metric.score(predictions),
        interval=compute_confidence_interval(predictions, metric, groups),
        baseline_score=compute_baseline_score(predictions, metric),
        row_count=len(rows),
        group_count=None if groups is None else len(np.unique(groups)),
        scores=task.compute_scores(predictions),
        classes=compute_class_scores(predictions),
        output_scores=task.compute_output_scores(predictions),
        unknown_classes=unknown_classes,
        worst_errors=list_worst_errors(
            predictions, samples.sources.select(rows) if unknown_classes else samples.sources
        ),
        used_row_count=None if is_unused is None else int((~is_unused).sum()),
        unused_score=metric.score(predictions.select(is_unused))
        if is_unused is not None and is_mixed
        else None,
        notes=[f"{what}: {value}" + f" ({option})" * bool(option) for what, value, option in data.notes],
    )


def _find_unknown_classes(task: Task, data: LabelledData, outputs: np.ndarray) -> dict[str, UnknownClass]:
    if task.is_multi_output or not task.labels or isinstance(task, AnomalyDetection):
        return {}
    labels = data.samples.labels
    values = np.unique(labels)
    unknown = values[match_classes(values, task.labels, data.class_names) < 0]
    if len(unknown) > 2000:
        raise InputError(f"The labels have {len(values):,} different values, and the model predicts classes")
    decisions = [task.decide(outputs[labels == value]) for value in unknown]
    return {
        name: UnknownClass(row_count=len(each), predicted=task.labels[np.bincount(each).argmax()])
        for name, each in zip(get_class_names(unknown, data.class_names), decisions, strict=True)
    }
