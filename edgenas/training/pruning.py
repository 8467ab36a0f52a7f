"""Prepares a pretrained network for pruning: a fitted output layer, and channels in order of importance."""

from collections import defaultdict

import numpy as np
import torch

from edgenas.architecture.primitives import Graph
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.distillation import compute_losses
from edgenas.training.network import DynamicNet

_BATCH_ROWS = 16
_OUTPUT_LAYER_STEPS = 30
# Their output's channel i depends on channel i of each input alone.
_CHANNELWISE = ("norm", "activation", "max_pool", "avg_pool", "global_pool", "dropout", "add", "scale")


def find_channel_groups(graph: Graph) -> dict[int, int]:
    """Map node IDs to groups whose channels must be permuted together. Fixed channels are left out."""
    parents = list(range(len(graph.nodes)))

    def find_root(node_id: int) -> int:
        return node_id if parents[node_id] == node_id else find_root(parents[node_id])

    for node in graph.nodes[1:]:
        is_depthwise = node.groups == node.channels == graph.source(node).channels > 1
        if node.operator in _CHANNELWISE or is_depthwise:
            tied = node.inputs
        else:
            # Whatever is neither channelwise nor dense joins the input's group, which is fixed.
            tied = () if node.operator in ("conv", "linear") and node.groups == 1 else (0, *node.inputs)
        for other in tied:
            parents[find_root(node.id)] = find_root(other)
    fixed = {find_root(0), find_root(graph.nodes[-1].id)}
    return {node.id: root for node in graph.nodes if (root := find_root(node.id)) not in fixed}


def measure_importance(net: DynamicNet, data: DeviceDataset, rows: np.ndarray) -> dict[int, torch.Tensor]:
    """Return for each group the squared first-order change in loss from removing each channel (Taylor)."""
    groups, importance = (
        find_channel_groups(net.graph),
        defaultdict[int, torch.Tensor](lambda: torch.zeros(())),
    )
    norms = [node for node in net.graph.nodes if node.operator == "norm" and node.id in groups]
    owners = [(groups[node.id], parameter) for node in norms for parameter in net.layer(node).parameters()]
    for start in range(0, len(rows) if owners else 0, _BATCH_ROWS):
        batch = rows[start : start + _BATCH_ROWS]
        logits = net.eval().body(data.features(batch))
        loss = compute_losses(data, logits, torch.tensor(batch, device=data.device), 0.1).mean()
        changes = defaultdict[int, torch.Tensor](lambda: torch.zeros(()))
        for (group, parameter), gradient in zip(
            owners, torch.autograd.grad(loss, [p for _, p in owners]), strict=True
        ):
            changes[group] = changes[group] + (parameter.detach() * gradient).cpu()
        for group, change in changes.items():
            importance[group] = importance[group] + change.square()
    return dict(importance)


@torch.no_grad()
def sort_channels(net: DynamicNet, importance: dict[int, torch.Tensor]) -> None:
    """Put the most important channels first. The network computes what it did."""
    groups = find_channel_groups(net.graph)
    orders = {group: values.argsort(descending=True, stable=True) for group, values in importance.items()}
    for node in filter(net.graph.weight_shapes, net.graph.nodes):
        layer = net.layer(node)
        if (order := orders.get(groups.get(node.id, -1))) is not None:
            for tensor in layer.state_dict().values():
                tensor.copy_(tensor[order])
        is_dense = node.operator in ("conv", "linear") and node.groups == 1
        if (
            is_dense
            and layer.weight is not None
            and (order := orders.get(groups.get(node.inputs[0], -1))) is not None
        ):
            layer.weight.copy_(layer.weight[:, order])


def fit_output_layer(net: DynamicNet, data: DeviceDataset, rows: np.ndarray) -> None:
    """Fit the output layer on frozen features, so that the first gradients of the others mean something."""
    output, task = net.graph.nodes[-1], net.model_spec.task
    parts = [
        net.compute_output_inputs(data.features(rows[start : start + 4 * _BATCH_ROWS]))[0]
        for start in range(0, len(rows), 4 * _BATCH_ROWS)
    ]
    features, targets = torch.cat(parts), data.targets[torch.tensor(rows)]
    mean = features.mean(dim=0)
    # Gradient descent with this step is stable for any scale of the features.
    step = len(rows) / (torch.linalg.matrix_norm((features - mean).cpu(), 2).item() ** 2 + 1e-6)
    weight, bias = net.layer(output).parameters()
    weight.data.zero_()
    for _ in range(_OUTPUT_LAYER_STEPS):
        logits = ((features - mean) @ weight.T + bias)[:, : task.outputs]
        loss = task.compute_training_losses(logits, targets, 0.1).mean()
        weight.data.sub_(
            torch.autograd.grad(loss, weight)[0], alpha=step * (0.5 if task.is_continuous else 2)
        )
    if data.teacher_features is not None and len(weight) > task.outputs:
        gram = (features - mean).T @ (features - mean)
        gram.diagonal().add_(gram.diagonal().mean() + 1e-6)
        moments = (features - mean).T @ data.teacher_features[torch.tensor(rows)]
        weight.data[task.outputs :] = torch.linalg.solve(gram, moments).T
    bias.data.sub_(weight.data @ mean)
