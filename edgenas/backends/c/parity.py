"""Exact parity: the host build of model.c against the emulated build and model.tflite."""

import numpy as np

from edgenas.backends.c.emulator import Emulator
from edgenas.backends.c.predictor import Stages
from edgenas.backends.c.program import Program
from edgenas.backends.c.tflite import TFLITE_FILE, has_tflite_micro, run_tflite_micro, write_tflite
from edgenas.errors import CheckFailed
from edgenas.tasks.base import Task

# The C code's mean error against fp32 may be this many times that of model.onnx, plus this much.
_MAX_ERROR_RATIO, _ERROR_ALLOWANCE = 3.0, 0.03


def require_equal(actual: np.ndarray, expected: np.ndarray, name: str, reference: str) -> None:
    if actual.shape != expected.shape or actual.tobytes() != expected.tobytes():
        raise CheckFailed(f"Parity failed: {name} gives other bits than {reference}")


def check_emulated(emulator: Emulator, inputs: np.ndarray, host: Stages, task: Task) -> None:
    require_equal(
        emulator.run(inputs, task), host.first_output[: len(inputs)], "the emulated C", "the host build"
    )


def check_tflite(model: bytes, program: Program, host: Stages) -> bool:
    """Return whether TensorFlow Lite Micro ran. A damaged file would crash it, so bytes are compared."""
    if model != write_tflite(program):
        raise CheckFailed(f"Parity failed: {TFLITE_FILE} differs from what the network's weights give")
    if is_installed := has_tflite_micro():
        require_equal(run_tflite_micro(model, host.features), host.logits, TFLITE_FILE, "the C code")
    return is_installed


def describe_onnx_agreement(
    host: Stages, onnx_outputs: np.ndarray, fp32_outputs: np.ndarray, task: Task
) -> str:
    """The two round differently. Raise CheckFailed if the C code's error is more than rounding explains."""
    c_error, onnx_error = (
        task.compute_output_errors(outputs, fp32_outputs).max(axis=1).mean()
        for outputs in (host.first_output, onnx_outputs)
    )
    if not c_error <= _MAX_ERROR_RATIO * onnx_error + _ERROR_ALLOWANCE:
        raise CheckFailed(
            f"Parity failed: the C code differs from the network by {c_error:.3g} on average, "
            f"and model.onnx by {onnx_error:.3g}"
        )
    difference = f"outputs within {task.compute_output_errors(onnx_outputs, host.first_output).max():.2g}"
    if task.is_continuous:
        return f"{difference} of the label's scale"
    equal_count = np.sum(~task.find_changed_decisions(onnx_outputs, host.scored, 0))
    return f"the same decision on {equal_count} of {len(onnx_outputs)} rows, {difference}"
