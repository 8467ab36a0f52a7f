"""Activation ranges for int8, and fine-tuning with the rounding in place."""

from collections import defaultdict

import numpy as np
import torch

from edgenas.architecture.primitives import Node
from edgenas.architecture.quantization import QuantizationConfig, Ranges, compute_quantization_params
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import fork_seeded_rng
from edgenas.training.network import DynamicNet
from edgenas.training.recipe import Recipe
from edgenas.training.trainer import Trainer

_CALIBRATION_ROWS, _BATCH_ROWS = 1024, 64
_MIN_NORM_SCALE, _MAX_NORM_SCALE = 0.5, 1.5


def measure_ranges(net: DynamicNet, data: DeviceDataset, rows: np.ndarray) -> Ranges:
    """The extremes of a typical group of rows, so that a lone outlier does not coarsen the grid."""
    extremes = defaultdict(list)

    def record_extremes(node: Node, x: torch.Tensor) -> None:
        extremes[node.id].append([float(x.min()), float(x.max())])

    sample = data.rows.sample_epoch(rows, 0)[:_CALIBRATION_ROWS]
    with torch.no_grad():
        for start in range(0, len(sample), _BATCH_ROWS):
            net.eval().body(data.features(sample[start : start + _BATCH_ROWS]), record_extremes)
    return {
        node: (float(np.percentile(seen, 25, axis=0)[0]), float(np.percentile(seen, 75, axis=0)[1]))
        for node, seen in extremes.items()
    }


def fine_tune(
    net: DynamicNet,
    data: DeviceDataset,
    rows: np.ndarray,
    ranges: Ranges,
    config: QuantizationConfig,
    recipe: Recipe,
    samples: float,
    seconds: float,
) -> None:
    fine_tuning_recipe = recipe.model_copy(
        update={"optimizer": "adam", "rate": 1e-3, "schedule": "linear", "final_rate": 0}
    )
    net.grids, net.max_weight_level = (
        compute_quantization_params(net.graph, ranges, config),
        config.max_weight_level,
    )
    with fork_seeded_rng(0, data.device):
        Trainer(net, data, rows, fine_tuning_recipe, 0).run(samples, seconds)
    net.grids = {}


@torch.no_grad()
def equalize_channels(net: DynamicNet) -> None:
    """Bring each activation's channels to a similar scale. The norms' statistics must be measured again.

    An activation has one int8 range, and in pretrained networks its channels differ by a factor of 300.
    """
    graph = net.graph
    for node in graph.nodes:
        readers = [each for each in graph.nodes if node.id in each.inputs]
        if node.operator != "activation" or (norm := graph.source(node)).function != "scale":
            continue
        if len(readers) != 1 or readers[0].operator != "conv":
            continue
        gamma, beta = net.layer(norm).parameters()
        factors = gamma.abs().clamp(_MIN_NORM_SCALE, _MAX_NORM_SCALE) / gamma.abs().clamp(min=1e-3)
        gamma.mul_(factors)
        # A smooth activation is nearly ReLU on a large signal, and nearly linear on a small one.
        beta.mul_(factors if node.function == "relu" else factors.clamp(max=1))
        # A depthwise convolution's own norm undoes the change.
        if readers[0].groups == 1:
            next(net.layer(readers[0]).parameters()).div_(factors.view(1, -1, 1, 1))
