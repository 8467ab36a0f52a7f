"""The parity test: a back end's files against the torch network, and against raw inputs."""

from dataclasses import replace

import numpy as np
import torch

from edgenas.architecture.network import Network
from edgenas.backends.base import Backend, Files, Parity, Predictor
from edgenas.backends.parity import INT8_DEVICE_TOLERANCE, TOLERANCE, check_decisions
from edgenas.data.dataset import TestSet
from edgenas.tasks.base import Predictions
from edgenas.training.network import DynamicNet

_THRESHOLD_ROWS = 64


def check_network_parity(
    backend: Backend, network: Network, files: Files, inputs: np.ndarray, on_device: bool = False
) -> Parity:
    with torch.no_grad():
        expected = DynamicNet.from_network(network)(torch.tensor(inputs)).numpy()
    return backend.check_parity(network, files, inputs, expected, on_device)


def check_raw_parity(predictor: Predictor, scored: Predictions, test_set: TestSet, is_int8: bool) -> None:
    """Feed the model as firmware does: with raw values, and with the rows that its threshold decides."""
    tolerance, raw = INT8_DEVICE_TOLERANCE if is_int8 else 10 * TOLERANCE, test_set.raw
    checks = [(raw.rows, raw.read(predictor.model_spec))] if raw else []
    if scored.task.threshold is not None:
        differs = scored.predicted != replace(scored.task, threshold=None).decide(scored.outputs)
        rows = np.unique(differs.nonzero()[0])[:_THRESHOLD_ROWS]
        checks += [(rows, test_set.rows.inputs[rows])] if len(rows) else []
    for rows, inputs in checks:
        check_decisions(predictor.compute_first_output(inputs), scored.outputs[rows], scored.task, tolerance)
