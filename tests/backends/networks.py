"""Small torch networks whose outputs depend on their inputs, for comparison with exports."""

import numpy as np
import torch

from edgenas.architecture.architecture import Architecture
from edgenas.data.dataset import Rows
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import fork_seeded_rng
from edgenas.training.int8 import measure_ranges
from edgenas.training.network import DynamicNet
from edgenas.training.recipe import make_default_recipe
from edgenas.training.trainer import Trainer
from tests.samples import random_inputs

ROWS = np.arange(24)


def train_net(architecture, model_spec):
    inputs, task = random_inputs(model_spec.input), model_spec.task
    if inputs.ndim == 4:
        # Uniform noise pools to near-constants, whose rounding errors a norm would amplify.
        inputs = (inputs * np.linspace(0.1, 1, len(ROWS)).reshape(-1, 1, 1, 1)).astype(np.uint8)
    targets = ROWS % 3 if task.labels else np.linspace(4e4, 6e4, len(ROWS), dtype=np.float32)
    data = DeviceDataset(Rows(inputs, targets), model_spec, "cpu")
    with fork_seeded_rng(0, data.device):
        net = DynamicNet(architecture.lower(model_spec), model_spec)
        initial = net.weights()
        recipe = make_default_recipe(model_spec, len(ROWS), 1e4, ("flip", "shift", "cutout"), 1)
        Trainer(net, data, ROWS, recipe, 0).run(80)
    assert any((initial[name] != tensor).any() for name, tensor in net.weights().items())
    return net, data


def make_calibrated_net(text, model_spec):
    """Return a trained net, its inputs, and its activation ranges."""
    net, data = train_net(Architecture.parse(text), model_spec)
    return net, data.rows.inputs, measure_ranges(net, data, ROWS)


def compute_outputs(net, inputs):
    return net.eval()(torch.tensor(inputs)).detach().numpy()
