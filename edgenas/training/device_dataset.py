"""The rows as tensors, on the training device if they fit, from which batches are taken by index."""

import warnings
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from edgenas.architecture.frontend import get_feature_shape
from edgenas.data.dataset import Rows
from edgenas.specs import ModelSpec, TableSpec
from edgenas.training.devices import get_available_bytes
from edgenas.training.frontend import make_frontend

_MAX_PRECOMPUTED_BYTES = 1e9
_MAX_GPU_FRACTION = 0.2
_CHUNK_VALUES = 250_000


def share_as_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the array's own memory, which may be a read-only map and is never written."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(np.ascontiguousarray(array))


def _apply_in_chunks(module: nn.Module, inputs: Tensor) -> Tensor:
    chunks = inputs.split(max(1, _CHUNK_VALUES // inputs[0].numel()))
    return torch.cat([module(chunk) for chunk in chunks])


class DeviceDataset:
    def __init__(self, rows: Rows, model_spec: ModelSpec, device: str) -> None:
        self.rows, self.model_spec, self.device = rows, model_spec, torch.device(device)
        input_spec, task = model_spec.input, model_spec.task
        inputs, self.frontend = share_as_tensor(rows.inputs), make_frontend(input_spec)
        feature_bytes = 4 * len(rows) * prod(get_feature_shape(input_spec))
        # Images stay uint8, a quarter of the size; spectrograms and encodings are worth computing once.
        is_small = feature_bytes < _MAX_PRECOMPUTED_BYTES
        if input_spec.dtype == "float64" or (isinstance(input_spec, TableSpec) and is_small):
            inputs, self.frontend = _apply_in_chunks(self.frontend, inputs), nn.Identity()
        elif isinstance(self.frontend, nn.Sequential) and is_small:
            inputs, self.frontend[0] = _apply_in_chunks(self.frontend[0], inputs), nn.Identity()
        fits = inputs.nbytes < _MAX_GPU_FRACTION * get_available_bytes(self.device)
        self.inputs = inputs.to(device) if fits else inputs
        self.frontend.to(device)
        self.targets = torch.tensor(task.encode_targets(rows.targets), device=device)
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights / rows.weights.mean()
        self.weights = torch.tensor(weights, dtype=torch.float32, device=device)
        # For each row, if a training is distilled.
        self.teacher_features: Tensor | None = None

    def take(self, indices: Tensor) -> Tensor:
        return self.inputs.index_select(0, indices.to(self.inputs.device)).to(self.device)

    def features(self, indices: np.ndarray) -> Tensor:
        return self.frontend(self.take(torch.tensor(indices)))
