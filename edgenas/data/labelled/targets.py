"""From the user's labels to the targets of an existing model's task."""

import numpy as np

from edgenas.data.labels import encode_detection_targets, to_class_indices, to_indicators, to_numbers
from edgenas.tasks.base import Task
from edgenas.tasks.open_set import OpenSetClassification


def encode_targets(task: Task, labels: np.ndarray, class_names: tuple[str, ...]) -> np.ndarray:
    """A class that `task` cannot score gets -1."""
    if task.is_continuous:
        return to_numbers(labels, task.label_name)
    if task.is_multi_output:
        return to_indicators(labels, task.label_name).astype(np.int8)
    if isinstance(task, OpenSetClassification):
        return encode_detection_targets(task, labels, class_names)
    return match_classes(labels, task.labels, class_names)


def match_classes(labels: np.ndarray, classes: tuple[str, ...], class_names: tuple[str, ...]) -> np.ndarray:
    """Return each label's index in `classes`, or -1."""
    return to_class_indices(labels, classes, class_names, "", -1)
