"""Recognizes a run's test rows by the outputs that it stored, where nothing else identifies its rows."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from edgenas.backends.onnx.predictor import OnnxPredictor
from edgenas.data.dataset import InferredOption
from edgenas.data.labelled.targets import match_classes
from edgenas.data.row_roles import Role, RowRoles
from edgenas.data.samples import TEST, Reading
from edgenas.errors import InputError
from edgenas.specs import InputSpec
from edgenas.storage.run_directory import RunDirectory, read_arrays
from edgenas.tasks.base import Task

# In log probability, or in standard deviations of the label.
_TOLERANCE = 1e-5
_MIN_MATCHED_FRACTION = 0.8
_MAX_COMPARED_OUTPUTS = 8


def infer_roles_from_outputs(
    directory: RunDirectory,
    reading: Reading,
    hashes: np.ndarray,
    convert_inputs: Callable[[np.ndarray, InputSpec], np.ndarray],
) -> np.ndarray:
    """Any row may have been trained on, unless it is one of the run's test rows or of a new class."""
    roles = np.full(len(hashes), Role.TRAINING, np.int8)
    if TEST in reading.parts:
        roles[reading.get_part_rows()[TEST]] = Role.UNUSED
        caveat = f"not checked against {directory.path}, whose data has changed or is gone"
        reading.notes.append(InferredOption("given test rows", caveat, "--warm-start"))
        return roles
    predictor = OnnxPredictor(directory.model)
    spec, task, parts = predictor.model_spec.input, predictor.model_spec.task, reading.parts.values()
    outputs = np.concatenate([predictor(convert_inputs(each.inputs, spec)) for each in parts])
    distinct_hashes, first_rows = np.unique(hashes, return_index=True)
    stored = _to_coordinates(read_arrays(directory.predictions)["outputs"], task)
    distances, nearest = KDTree(_to_coordinates(outputs[first_rows], task)).query(stored, 2, p=np.inf)
    is_matched = (distances[:, 0] <= _TOLERANCE) & (distances[:, 1] > _TOLERANCE)
    if is_matched.mean() < _MIN_MATCHED_FRACTION:
        raise InputError(
            f"{directory.path} does not record its training rows, its data has changed or is gone, and its "
            "test rows cannot be found in the new data. "
            "Restore that data, or give --test rows that it did not use"
        )
    matched = distinct_hashes[nearest[is_matched, 0]]
    is_test = RowRoles(matched, np.full(len(matched), Role.TEST)).find_roles(hashes) == Role.TEST
    if task.labels and not task.is_multi_output:
        classes = [match_classes(each.labels, task.labels, reading.class_names) for each in parts]
        roles[np.concatenate(classes) < 0] = Role.UNUSED
    roles[is_test] = Role.TEST
    return roles


def _to_coordinates(outputs: np.ndarray, task: Task) -> np.ndarray:
    outputs = outputs[:, :_MAX_COMPARED_OUTPUTS].astype(np.float64)
    return outputs / task.scale if task.is_continuous else np.log(np.maximum(outputs, 1e-30))
