"""Distillation from a teacher's stored features.

While it trains, a network has further outputs that regress those features, which say far more about an image
than its label does. They are removed at the end.
"""

from dataclasses import replace

from torch import Tensor

from edgenas.architecture.primitives import Graph
from edgenas.training.device_dataset import DeviceDataset

# The weight of the squared error, on features of length 1, against the task's loss.
_LOSS_WEIGHT = 2.0


def resize_output(graph: Graph, output_count: int) -> Graph:
    return replace(graph, nodes=[*graph.nodes[:-1], graph.nodes[-1]._replace(shape=(output_count,))])


def compute_losses(data: DeviceDataset, logits: Tensor, indices: Tensor, label_smoothing: float) -> Tensor:
    """Return each row's loss. Columns of `logits` beyond the task's regress the teacher's features."""
    task = data.model_spec.task
    if data.teacher_features is None or logits.shape[1] == task.outputs:
        return task.compute_training_losses(logits, data.targets[indices], label_smoothing)
    errors = logits[:, task.outputs :] - data.teacher_features[indices]
    own_losses = compute_losses(data, logits[:, : task.outputs], indices, label_smoothing)
    return own_losses + _LOSS_WEIGHT * errors.square().sum(dim=1)
