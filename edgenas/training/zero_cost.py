"""Scores of an untrained network from one batch. Higher is better."""

from collections.abc import Callable

import torch
from torch import Tensor

from edgenas.architecture.primitives import Node
from edgenas.training.network import DynamicNet


def synflow(net: DynamicNet, features: Tensor, targets: Tensor) -> Tensor:
    """Tanaka et al.: the logarithm of the flow of an all-ones input through the absolute weights."""
    net.double().eval()
    for weight in net.parameters():
        weight.data.abs_()
    net.body(torch.ones_like(features[:1], dtype=torch.float64)).sum().backward()
    return torch.stack([(p * p.grad).abs().sum() for p in net.parameters() if p.grad is not None]).sum().log()


def fisher(net: DynamicNet, features: Tensor, targets: Tensor) -> Tensor:
    """Turner et al.: the loss that removing each channel would cost, summed."""
    outputs = _collect_outputs(("conv", "linear"), net, features)
    loss = net.model_spec.task.compute_training_losses(outputs[-1], targets, 0).mean()
    effects = [
        (x * slope).reshape(*x.shape[:2], -1).sum(2)
        for x, slope in zip(outputs, torch.autograd.grad(loss, outputs), strict=True)
    ]
    return torch.stack([effect.square().mean(0).sum() / 2 for effect in effects]).sum()


def naswot(net: DynamicNet, features: Tensor, targets: Tensor) -> Tensor:
    """Mellor et al.: how well the patterns of active units tell the batch's samples apart."""
    agreement = torch.eye(len(features))
    for x in _collect_outputs(("activation",), net, features):
        active = (x > 0).flatten(1).float()
        agreement += active @ active.T + (1 - active) @ (1 - active).T
    return agreement.double().slogdet().logabsdet


def _collect_outputs(operators: tuple[str, ...], net: DynamicNet, features: Tensor) -> list[Tensor]:
    outputs = []

    def keep(node: Node, x: Tensor) -> None:
        if node.operator in operators:
            outputs.append(x)

    net.train().body(features, keep)
    return outputs


ZERO_COST: dict[str, Callable[[DynamicNet, Tensor, Tensor], Tensor]] = {
    "synflow": synflow,
    "fisher": fisher,
    "naswot": naswot,
}
