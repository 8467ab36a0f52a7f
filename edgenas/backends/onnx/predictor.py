"""Runs an exported model in ONNX Runtime, without torch."""

from pathlib import Path

import numpy as np
import onnxruntime

from edgenas.errors import InputError
from edgenas.model_metadata import decode_metadata

_VALUES_PER_BATCH = 100_000


def open_session(model: bytes | Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if isinstance(model, Path) and not model.is_file():
        raise InputError(f"There is no model file at {model}")
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        name, cause = model if isinstance(model, Path) else "The model", describe_runtime_error(error)
        raise InputError(f"{name} is not a model that ONNX Runtime can load: {cause}") from None


def describe_runtime_error(error: Exception) -> str:
    return " ".join(str(error).split(" : ", 3)[-1].split())


class OnnxPredictor:
    def __init__(self, model: bytes | Path, session: onnxruntime.InferenceSession | None = None) -> None:
        """`session` is that of `model`, if it is open already."""
        self._session, name = (
            session or open_session(model),
            model if isinstance(model, Path) else "The model",
        )
        self.model_spec = decode_metadata(self._session.get_modelmeta().custom_metadata_map, name)
        self.has_scores = len(self._session.get_outputs()) > 1
        batch = self._session.get_inputs()[0].shape[0]
        self._fixed_batch = batch if isinstance(batch, int) else None

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return the probabilities, or the values."""
        return self._run_batches(inputs, -1)

    def compute_first_output(self, inputs: np.ndarray) -> np.ndarray:
        return self._run_batches(inputs, 0)

    def _run_batches(self, inputs: np.ndarray, output_index: int) -> np.ndarray:
        batch = self._fixed_batch or max(1, _VALUES_PER_BATCH // inputs[0].size)
        starts = range(0, len(inputs), batch)
        return np.concatenate([self._run(inputs[start : start + batch], output_index) for start in starts])

    def _run(self, inputs: np.ndarray, output_index: int) -> np.ndarray:
        padded = np.resize(inputs, (self._fixed_batch, *inputs.shape[1:])) if self._fixed_batch else inputs
        return self._session.run(None, {"input": np.ascontiguousarray(padded)})[output_index][: len(inputs)]
