"""From raw labels to the task, its metric and the targets."""

from dataclasses import replace
from typing import Any

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.normal_labels import ANOMALY_ADVICE, UNLABELLED, find_normal_labels, match_normal_labels
from edgenas.data.options import DataOptions
from edgenas.data.samples import TRAIN, Reading, Samples
from edgenas.data.text import (
    format_number,
    format_truncated_list,
    list_canonical_values,
    make_value_key,
    normalize_text,
)
from edgenas.errors import InputError
from edgenas.tasks import TASKS
from edgenas.tasks.anomaly import LABELS, AnomalyDetection
from edgenas.tasks.base import LabelType, Strata, Task
from edgenas.tasks.classification import Classification
from edgenas.tasks.open_set import OpenSetClassification

MAX_CLASSES = 2000
_FEW_VALUES = 20
_SMOOTH, _ROUGH = 0.25, 0.6
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 10_000, 64
_HEADING_OPTIONS = {"normal": "--normal", "false alarm rate": "--false-alarm-rate"}


def infer_task(reading: Reading, options: DataOptions) -> tuple[Task, dict[str, np.ndarray]]:
    """Return the task, without the statistics of the training rows, and the targets of each part."""
    training, name = reading.parts[TRAIN].labels, reading.label_name
    task_type, labels = _choose_task_type(reading, options), reading.output_names
    _check_detection_options(task_type, options)
    if options.is_anomaly_task or options.detect_unknown:
        return _infer_detection_task(reading, options)
    label_type: LabelType = "str" if task_type.is_continuous else reading.label_type or "int"
    if task_type.is_continuous or task_type.is_multi_output:
        dtype = "int8" if not task_type.is_continuous else "float32" if options.is_format_1 else "float64"
        convert = to_numbers if task_type.is_continuous else to_indicators
        targets = {part: convert(each.labels, name).astype(dtype) for part, each in reading.parts.items()}
        if (training == training[0]).all():
            raise InputError(f"{name!r} is {training[0]} in every row, so there is nothing to learn")
    else:
        labels = _require_several(_find_classes(reading, options))
        label_type = _infer_label_type(reading, labels)
        targets = {
            part: to_class_indices(samples.labels, labels, reading.class_names, part)
            for part, samples in reading.parts.items()
        }
    task = task_type(options.metric or "", name, labels, label_type=label_type)
    return task.fit_defaults(targets[TRAIN]), targets


def encode_detection_targets(
    task: OpenSetClassification, labels: np.ndarray, class_names: tuple[str, ...]
) -> np.ndarray:
    """Return the index of each of the user's `labels`. One that the task does not know is an outlier."""
    if not isinstance(task, AnomalyDetection):
        return to_class_indices(labels, task.labels, class_names, "", task.outlier_index)
    values, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    names = _get_class_names(values, class_names)
    normal = match_normal_labels(dict(zip(names, counts.tolist(), strict=True)), task.normal_labels)
    return np.array([name not in normal for name in names], np.int64)[codes]


def summarize_strata(reading: Reading, task: Task, targets: np.ndarray) -> Strata:
    """For anomalies, the normal classes are the strata, so that each side of a split has every mode."""
    if not isinstance(task, AnomalyDetection):
        return task.summarize_targets(targets, len(reading.parts[TRAIN]))
    modes = task.normal_labels[:1] if task.normal_labels[0] == UNLABELLED else task.normal_labels
    indices = [
        to_class_indices(each.labels, modes, reading.class_names, "", 0) for each in reading.parts.values()
    ]
    return Strata(np.concatenate(indices), modes, targets == task.outlier_index)


def _check_detection_options(task_type: type[Task], options: DataOptions) -> None:
    if options.detect_unknown and task_type is not Classification:
        raise InputError(f"--detect-unknown needs the task classification, not {task_type.kind}; see --task")
    if options.false_alarm_rate and not (options.detect_unknown or options.is_anomaly_task):
        raise InputError("--false-alarm-rate applies only with --task anomaly or --detect-unknown")
    if options.normal and not options.is_anomaly_task:
        raise InputError("--normal applies only with --task anomaly")


def _infer_detection_task(reading: Reading, options: DataOptions) -> tuple[Task, dict[str, np.ndarray]]:
    classes, training = _find_classes(reading, options), reading.parts[TRAIN].labels
    task: OpenSetClassification
    if options.is_anomaly_task:
        sizes = np.bincount(to_class_indices(training, classes, reading.class_names, TRAIN)).tolist()
        # Without training labels, --normal names classes of the test data.
        normal = (
            (*classes, *options.normal)
            if classes == (UNLABELLED,)
            else find_normal_labels(dict(zip(classes, sizes, strict=True)), options.normal)
        )
        if classes == (UNLABELLED,):
            reading.notes = [note for note in reading.notes if note.what != "label"]
        is_table = reading.input.kind == "table"
        task = AnomalyDetection("", labels=LABELS, normal_labels=normal, learns_distance=is_table)
    else:
        # A class of that name gives real examples of what is unknown.
        outlier_label = OpenSetClassification.outlier_label
        known = tuple(label for label in _require_several(classes) if label.lower() != outlier_label)
        task = OpenSetClassification(
            "", labels=(*known, outlier_label), label_type=_infer_label_type(reading, known)
        )
    rate = options.false_alarm_rate or task.false_alarm_rate
    task = replace(task, metric=options.metric or "", label_name=reading.label_name, false_alarm_rate=rate)
    targets = {
        part: encode_detection_targets(task, each.labels, reading.class_names)
        for part, each in reading.parts.items()
    }
    if options.is_anomaly_task:
        # Only --normal and the training data's own classes decide what is trained on.
        targets[TRAIN] = (to_class_indices(training, normal, reading.class_names, TRAIN, -1) < 0).astype(
            np.int64
        )
    return task.fit_defaults(targets[TRAIN]), targets


def _choose_task_type(reading: Reading, options: DataOptions) -> type[Task]:
    """With several label columns, --task classification or regression applies to each of them."""
    labels, requested = reading.parts[TRAIN].labels, TASKS.get(options.task or "")
    is_multi_output = labels.ndim == 2
    if len(reading.output_names) > MAX_CLASSES:
        raise InputError(f"The labels have {labels.shape[1]:,} columns; the limit is {MAX_CLASSES:,}")
    if requested and requested.is_multi_output == is_multi_output:
        return requested
    if options.is_anomaly_task:
        raise InputError(f"--task anomaly takes one label for each sample, not {labels.shape[1]}")
    if requested and requested.is_multi_output:
        raise InputError(
            f"--task {requested.kind} needs several label columns: repeat --label, or give a 2-D y"
        )
    is_continuous = requested.is_continuous if requested else not _are_classes(reading, options)
    return next(
        task
        for task in TASKS.values()
        if (task.is_continuous, task.is_multi_output) == (is_continuous, is_multi_output)
    )


def _find_classes(reading: Reading, options: DataOptions) -> tuple[str, ...]:
    values, counts = np.unique(reading.parts[TRAIN].labels, return_counts=True)
    if len(values) > MAX_CLASSES or (len(values) > _FEW_VALUES and 2 * len(values) > counts.sum()):
        raise InputError(
            f"{reading.label_name!r} has {len(values):,} different values in {counts.sum():,} rows: "
            f"too many for classes (at most {MAX_CLASSES:,}, with several rows each). "
            "Check --label and --task"
        )
    names = _get_class_names(values, reading.class_names)
    is_text = values.dtype.kind == "U"
    return tuple(
        list_canonical_values(names, counts, not options.is_format_1) if is_text else dict.fromkeys(names)
    )


def _require_several(classes: tuple[str, ...]) -> tuple[str, ...]:
    if len(classes) == 1:
        raise InputError(
            f"There is only one class, {classes[0]!r}; at least two are needed. {ANOMALY_ADVICE}"
        )
    return classes


def get_label_type(values: Any) -> LabelType:
    """Return the type of the first element of an array or a Series."""
    kind = np.asarray(list(np.asarray(values[:1]).reshape(-1)[:1])).dtype.kind
    return "bool" if kind == "b" else "int" if kind in "iu" else "float" if kind == "f" else "str"


def describe_task(task: Task, targets: np.ndarray) -> list[InferredOption]:
    return [
        InferredOption("task", task.kind, "--task"),
        *(
            InferredOption(heading, format_truncated_list(items, 12), _HEADING_OPTIONS.get(heading, ""))
            for heading, items in task.describe_targets(targets).items()
        ),
        InferredOption("loss", task.loss_name, "--task"),
        InferredOption("metric", task.metric, "--metric"),
    ]


def _infer_label_type(reading: Reading, classes: tuple[str, ...]) -> LabelType:
    """For a text file, return the type that pandas would read."""
    if reading.class_names:
        return "str"
    if reading.label_type:
        return reading.label_type
    if (values := reading.parts[TRAIN].labels).dtype.kind != "U":
        return "float" if (values % 1).any() else "int"
    return "bool" if sorted(map(str.lower, classes)) == ["false", "true"] else "str"


def _are_classes(reading: Reading, options: DataOptions) -> bool:
    values, counts = np.unique(reading.parts[TRAIN].labels, return_counts=True)
    if reading.output_names:
        return bool(np.isin(values, (0, 1)).all())
    if values.dtype.kind == "U" or reading.class_names or len(values) <= 2:
        return True
    if (values % 1).any() or 3 * len(values) > counts.sum():
        return False
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    evenly_filled = numbered and 3 * counts.min() >= counts.max()
    is_table = reading.input.kind == "table"
    if len(values) <= _FEW_VALUES or options.is_format_1:
        return bool(not is_table or len(values) <= _FEW_VALUES or evenly_filled)
    roughness = _measure_roughness(reading.parts[TRAIN])
    if roughness is None:
        reading.notes.append(InferredOption("task", "a guess from the labels' values alone", "--task"))
        return bool(not is_table or evenly_filled)
    if is_table and _SMOOTH < roughness < _ROUGH and (evenly_filled or values[0] in (0, 1)):
        raise InputError(
            f"The {len(values):,} whole numbers of {reading.label_name!r} may be classes or amounts: "
            "give --task classification or --task regression"
        )
    return roughness >= _ROUGH if is_table else roughness > _SMOOTH / 2


def _measure_roughness(samples: Samples) -> float | None:
    """Return 0 if the inputs change smoothly with the label, as with an amount, and 1 if as with a code."""
    from edgenas.data.splits.similarity import compute_intraclass_correlation, to_ranks

    rows = np.random.default_rng(0).permutation(len(samples))[:_SAMPLED_ROWS]
    columns = samples.inputs.reshape(len(samples), -1)[:, :: -(-samples.inputs[0].size // _SAMPLED_COLUMNS)]
    ranks, labels = to_ranks(columns[np.sort(rows)]), samples.labels[np.sort(rows)]
    total, rough = (compute_intraclass_correlation(ranks, labels, is_ordinal) for is_ordinal in (False, True))
    is_related = total > 5 * (2 * len(np.unique(labels))) ** 0.5 / len(labels) + 0.02
    return float(rough[is_related].sum() / total[is_related].sum()) if is_related.any() else None


def to_indicators(labels: np.ndarray, name: str) -> np.ndarray:
    if (is_other := ~np.isin(labels, (0, 1))).any():
        raise InputError(
            f"Several labels must each be 0 or 1, but {name!r} holds {labels[is_other][0]:g}. "
            "For numbers, give --task regression"
        )
    return labels


def to_numbers(labels: np.ndarray, name: str) -> np.ndarray:
    try:
        numbers = labels.astype(np.float64)
    except ValueError:
        examples = format_truncated_list(np.unique(labels).tolist(), 3)
        raise InputError(f"Regression needs numbers, but {name!r} holds text: {examples}") from None
    if (is_huge := ~(np.abs(numbers) <= np.finfo(np.float32).max)).any():
        raise InputError(f"{name!r} holds {labels[is_huge][0]}, which is not a finite float32")
    return numbers


def _get_class_names(values: np.ndarray, class_names: tuple[str, ...]) -> list[str]:
    if values.dtype.kind == "U":
        return values.tolist()
    if not class_names:
        return [format_number(value) for value in values.tolist()]
    unnamed = values[~np.isin(values, np.arange(len(class_names)))]
    if len(unnamed):
        raise InputError(
            f"The label {format_number(unnamed[0])} has no name: 'classes' names 0 to {len(class_names) - 1}"
        )
    return [class_names[int(value)] for value in values]


def to_class_indices(
    labels: np.ndarray,
    classes: tuple[str, ...],
    class_names: tuple[str, ...],
    part: str,
    default: int | None = None,
) -> np.ndarray:
    """`default` is the index for a label that is none of `classes`. Without it, such a label is an error."""
    values, codes = np.unique(labels, return_inverse=True)
    names = _get_class_names(values, class_names)
    by_key = {make_value_key(name): index for index, name in enumerate(classes)}
    exact = {name: index for index, name in enumerate(classes)}
    indices = [exact.get(normalize_text(name), by_key.get(make_value_key(name), default)) for name in names]
    if unknown_classes := [repr(name) for name, index in zip(names, indices, strict=True) if index is None]:
        raise InputError(
            f"The {part} data has a class that the training data lacks: "
            f"{format_truncated_list(unknown_classes)}. To detect such classes, give --detect-unknown"
        )
    return np.array(indices, np.int64)[codes]
