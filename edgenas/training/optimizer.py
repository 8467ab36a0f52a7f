"""Muon, AdamW and SGD with all their state in tensors, so that a step can be saved and captured.

The functional forms are used because torch.optim's classes import the compiler, which takes a second.
"""

from collections.abc import Collection, Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from edgenas.architecture.fusion import fuse_graph
from edgenas.training.muon import MuonBatch, group_weights, update_weight
from edgenas.training.network import DynamicNet
from edgenas.training.recipe import Recipe
from edgenas.training.shards import map_parallel


class Optimizer:
    def __init__(
        self, net: DynamicNet, recipe: Recipe, matmul_dtype: torch.dtype, frozen_layers: Collection[str] = ()
    ) -> None:
        self.recipe, self.matmul_dtype = recipe, matmul_dtype
        frozen = {parameter for name in frozen_layers for parameter in net.layers[name].parameters()}
        normalized = [net.layer(step.node).weight for step in fuse_graph(net.graph) if step.norm]
        self.matrices = [
            weight
            for weight in normalized
            if weight is not None and weight not in frozen and recipe.optimizer == "muon"
        ]
        excluded = {*frozen, *self.matrices}
        self.others: list[Tensor] = [each for each in net.parameters() if each not in excluded]
        self._largest_first = sorted(
            range(len(self.matrices)), key=lambda index: -self.matrices[index].numel()
        )
        self.device = self.others[0].device
        self.learning_rate, self.muon_rate = (torch.zeros((), device=self.device) for _ in range(2))
        self.velocities, self.means, self.squares = (
            [torch.zeros_like(p) for p in group] for group in (self.matrices, self.others, self.others)
        )
        self.counts = [torch.zeros((), device=self.device) for _ in self.others]
        self._muon_batches = [
            (group, MuonBatch([self.matrices[i] for i in group], [self.velocities[i] for i in group]))
            for group in ([] if self.device.type == "cpu" else group_weights(self.matrices))
        ]

    def state(self) -> list[Tensor]:
        return [*self.velocities, *self.means, *self.squares, *self.counts]

    def set_learning_rate_factor(self, fraction: float) -> None:
        self.learning_rate.fill_(self.recipe.rate * fraction)
        self.muon_rate.fill_(self.recipe.muon_rate * fraction)

    def gradients(self, loss: Tensor) -> Sequence[Tensor]:
        return torch.autograd.grad(loss, [*self.matrices, *self.others], materialize_grads=True)

    def step(self, shards: Sequence[Sequence[Tensor]]) -> None:
        """Takes the gradients of each shard of the batch, and shares the work among as many threads."""
        parameters = [*self.matrices, *self.others]

        def total(index: int) -> Tensor:
            gradient = reduce(torch.add, [shard[index] for shard in shards])
            # Views and fused kernels need each gradient laid out as its parameter is.
            has_same_layout = gradient.stride() == parameters[index].stride()
            return gradient if has_same_layout else torch.empty_like(parameters[index]).copy_(gradient)

        @torch.no_grad()
        def update(part: int) -> None:
            for group, batch in self._muon_batches:
                batch.update([total(index) for index in group], self.muon_rate, self.matmul_dtype)
            for index in [] if self._muon_batches else self._largest_first[part :: len(shards)]:
                weight, velocity = self.matrices[index], self.velocities[index]
                update_weight(weight, total(index), velocity, self.muon_rate, self.matmul_dtype)
            if part == len(shards) - 1:
                self._update_other_parameters(
                    [total(index) for index in range(len(self.matrices), len(parameters))]
                )

        map_parallel(update, range(len(shards)))

    def _update_other_parameters(self, gradients: list[Tensor]) -> None:
        decay = self.recipe.weight_decay
        if self.recipe.optimizer == "sgd":
            sgd(
                self.others, gradients, list(self.means), fused=True, lr=self.learning_rate,
                weight_decay=decay, momentum=0.9, dampening=0.0, nesterov=True, maximize=False,
            )  # fmt: skip
            return
        adam(
            self.others, gradients, self.means, self.squares, [], self.counts,
            fused=True, capturable=self.device.type == "cuda", decoupled_weight_decay=True, amsgrad=False,
            beta1=0.9, beta2=0.999 if self.recipe.optimizer == "adam" else 0.99,
            lr=self.learning_rate, weight_decay=decay, eps=1e-8, maximize=False,
        )  # fmt: skip
