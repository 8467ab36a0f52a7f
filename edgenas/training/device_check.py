"""Checks that a GPU trains, since torch also lists GPUs that its build or the driver cannot use."""

import warnings
from functools import cache

import numpy as np
import torch

from edgenas.architecture.architecture import Architecture
from edgenas.data.dataset import Rows
from edgenas.specs import ImageSpec, ModelSpec
from edgenas.tasks.classification import Classification
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import fork_seeded_rng
from edgenas.training.network import DynamicNet
from edgenas.training.recipe import Recipe
from edgenas.training.trainer import Trainer

_ARCHITECTURE = "conv(8,pool=max) sep(8) avgpool(k=3,s=1) gap"
_DESCRIPTION = ModelSpec(
    ImageSpec(8, 8, 1, (128,), (64,), (8, 8)), Classification("accuracy", labels=("a", "b"))
)
_ROW_COUNT = 32
# Rounding, TF32 included, leaves the cosine with the CPU's weight update close to 1.
_MIN_COSINE = 0.9


@cache
def find_device_fault(device: str) -> str | None:
    """Return why `device` cannot train, or None if one step on it matches the same step on the CPU."""
    try:
        # torch also warns of an unsupported GPU; the caller reports it once, with the remedy.
        with warnings.catch_warnings(action="ignore"):
            update = _compute_weight_update(device)
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    cosine = float(torch.cosine_similarity(update, _compute_weight_update("cpu"), dim=0))
    return None if cosine >= _MIN_COSINE else f"its gradients differ from the CPU's (cosine {cosine:.2f})"


def _compute_weight_update(device: str) -> torch.Tensor:
    indices = np.arange(_ROW_COUNT)
    images = np.random.default_rng(0).integers(0, 256, (_ROW_COUNT, *_DESCRIPTION.input.shape), np.uint8)
    with fork_seeded_rng(0, torch.device(device)):
        net = DynamicNet(Architecture.parse(_ARCHITECTURE).lower(_DESCRIPTION), _DESCRIPTION)
        before = _flatten_parameters(net)
        data = DeviceDataset(Rows(images, indices % 2), _DESCRIPTION, device)
        Trainer(net, data, indices, Recipe(optimizer="sgd", rate=1), 0).run(_ROW_COUNT)
    return _flatten_parameters(net) - before


def _flatten_parameters(net: DynamicNet) -> torch.Tensor:
    return torch.cat([parameter.detach().cpu().flatten() for parameter in net.parameters()])
