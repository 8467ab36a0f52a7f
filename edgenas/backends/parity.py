"""The parity test: a model file against the outputs that it should give."""

from collections.abc import Callable

import numpy as np

from edgenas.errors import CheckFailed
from edgenas.tasks.base import Task

TOLERANCE = 1e-4
# Integer kernels on another processor may round a few activations to the next level.
INT8_DEVICE_TOLERANCE = 0.05
_SINGLE_ROWS = 8


def check_parity(
    run: Callable[[np.ndarray], np.ndarray],
    inputs: np.ndarray,
    expected: np.ndarray,
    task: Task,
    tolerance: float = TOLERANCE,
) -> float:
    """Return the maximum error at batch size 1 and at the full batch; for regression, in label scales."""
    single_outputs = np.concatenate(
        [run(inputs[row : row + 1]) for row in range(min(_SINGLE_ROWS, len(inputs)))]
    )
    max_error = 0.0
    for outputs in (single_outputs, run(inputs)):
        reference = expected[: len(outputs)]
        if outputs.shape != reference.shape:
            raise CheckFailed(
                f"Parity failed: the model gives outputs of shape {outputs.shape}, not {reference.shape}"
            )
        error = float(task.compute_output_errors(outputs, reference).max())
        if not error <= tolerance:
            raise CheckFailed(f"Parity failed: outputs differ by {error:.3g}, and {tolerance:g} is allowed")
        max_error = max(max_error, error)
    return max_error


def check_decisions(first_output: np.ndarray, scored: np.ndarray, task: Task, tolerance: float) -> None:
    """Require that the model's `first_output` for raw values gives the decisions of the `scored` outputs."""
    is_changed = task.find_changed_decisions(first_output, scored, tolerance)
    if is_changed.any():
        raise CheckFailed(
            f"Parity failed: from the raw data, the model's predictions for {is_changed.sum()} of "
            f"{len(is_changed)} test rows differ from the scored ones"
        )
