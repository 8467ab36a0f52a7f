"""Runs the host build of an exported model.c."""

import ctypes
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from edgenas.backends.base import Files
from edgenas.backends.c.toolchain import build_host_library
from edgenas.errors import InputError
from edgenas.specs import ModelSpec

_ROWS_PER_BATCH = 256


class Stages(NamedTuple):
    """The order is that of the arguments of run_stages in host.c."""

    # The input and output of model.tflite.
    features: np.ndarray
    logits: np.ndarray
    scored: np.ndarray
    first_output: np.ndarray


class CPredictor:
    def __init__(self, files: Files, model_spec: ModelSpec) -> None:
        self.model_spec = model_spec
        # The loader identifies a library by its file, so the file must exist for as long as it is in use.
        self._directory = TemporaryDirectory(ignore_cleanup_errors=True)
        self._library = ctypes.CDLL(str(build_host_library(files, Path(self._directory.name))))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.concatenate([self.run_stages(batch).scored for batch in _split_batches(inputs)])

    def compute_first_output(self, inputs: np.ndarray) -> np.ndarray:
        return np.concatenate([self.run_stages(batch).first_output for batch in _split_batches(inputs)])

    def run_stages(self, inputs: np.ndarray) -> Stages:
        input_spec, task = self.model_spec.input, self.model_spec.task
        if inputs.shape[1:] != input_spec.shape:
            raise InputError(f"The model takes inputs of shape {input_spec.shape}, not {inputs.shape[1:]}")
        inputs, shape = np.ascontiguousarray(inputs, input_spec.dtype), (len(inputs), task.outputs)
        stages = Stages(
            np.empty((len(inputs), self._library.get_feature_size()), np.int8),
            *(np.empty(shape, dtype) for dtype in ("int16", task.output_dtype, task.output_dtype)),
        )
        self._library.run_stages(inputs.ctypes, len(inputs), *(stage.ctypes for stage in stages))
        return stages


def _split_batches(inputs: np.ndarray) -> list[np.ndarray]:
    return [inputs[start : start + _ROWS_PER_BATCH] for start in range(0, len(inputs), _ROWS_PER_BATCH)]
