"""Muon's update (Jordan et al.), for one weight at a time or for several in one set of kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.linalg import vector_norm

_MOMENTUM = 0.6
# Newton-Schulz coefficients that push singular values towards 1 in few steps.
_A, _B, _C = 3.4445, -4.7750, 2.0315
# Above this many padded elements in a batch, the padding costs more than the saved launches.
_MAX_BATCH_ELEMENTS = 1_000_000


def update_weight(
    weight: Tensor, gradient: Tensor, velocity: Tensor, learning_rate: Tensor, dtype: torch.dtype
) -> None:
    torch.add(gradient, velocity, alpha=_MOMENTUM, out=velocity)
    direction = _as_matrix(gradient.add(velocity, alpha=_MOMENTUM))
    _step_orthogonally(_as_matrix(weight), direction, len(weight) ** 0.5, learning_rate, dtype)


class MuonBatch:
    """Updates several weights as one zero-padded batch of matrices. The padding stays zero throughout.

    On a GPU, a weight's own update is about 25 kernels that each take less time than their launch.
    """

    def __init__(self, weights: Sequence[Tensor], velocities: Sequence[Tensor]) -> None:
        self._weights = [_as_matrix(weight.detach()).view(-1) for weight in weights]
        self._velocities = [_as_matrix(velocity).view(-1) for velocity in velocities]
        self._shape = _get_padded_shape(weights)
        slots = torch.arange(self._shape.numel()).view(self._shape)
        indices = []
        for slot, weight in zip(slots, weights, strict=True):
            rows, columns = _as_matrix(weight).shape
            indices.append((slot.T if rows > columns else slot)[:rows, :columns].flatten())
        device = weights[0].device
        self._indices = torch.cat(indices).to(device)
        self._norms = torch.tensor([len(weight) ** 0.5 for weight in weights]).view(-1, 1, 1).to(device)

    def update(self, gradients: Sequence[Tensor], learning_rate: Tensor, dtype: torch.dtype) -> None:
        gradient = torch.cat([_as_matrix(each).view(-1) for each in gradients])
        velocity = gradient.add(torch.cat(self._velocities), alpha=_MOMENTUM)
        weights = self._pad(torch.cat(self._weights))
        direction = self._pad(gradient.add(velocity, alpha=_MOMENTUM))
        _step_orthogonally(weights, direction, self._norms, learning_rate, dtype)
        sizes = [len(weight) for weight in self._weights]
        torch._foreach_copy_(
            [*self._weights, *self._velocities],
            [*weights.view(-1).index_select(0, self._indices).split(sizes), *velocity.split(sizes)],
        )

    def _pad(self, values: Tensor) -> Tensor:
        return values.new_zeros(self._shape.numel()).scatter_(0, self._indices, values).view(self._shape)


def group_weights(weights: Sequence[Tensor]) -> list[list[int]]:
    """Return the indices of `weights`, in groups of similar shape that each make one MuonBatch."""
    groups: list[list[int]] = []
    for index in sorted(range(len(weights)), key=lambda index: sorted(_as_matrix(weights[index]).shape)):
        extended = [*groups[-1], index] if groups else []
        if extended and _get_padded_shape([weights[i] for i in extended]).numel() <= _MAX_BATCH_ELEMENTS:
            groups[-1] = extended
        else:
            groups.append([index])
    return groups


def _get_padded_shape(weights: Sequence[Tensor]) -> torch.Size:
    """Tall matrices are transposed. Tensor cores require multiples of 8."""
    sides = zip(*(sorted(_as_matrix(weight).shape) for weight in weights), strict=True)
    return torch.Size([len(weights), *(-(-max(side) // 8) * 8 for side in sides)])


def _step_orthogonally(
    weight: Tensor, direction: Tensor, norm: Tensor | float, learning_rate: Tensor, dtype: torch.dtype
) -> None:
    """`weight` and `direction` are matrices, or batches of them."""
    add_product = torch.addmm if weight.dim() == 2 else torch.baddbmm
    x = (direction / (vector_norm(direction, dim=(-2, -1), keepdim=True) + 1e-12)).to(dtype)
    is_tall = x.shape[-2] > x.shape[-1]
    x = x.mT if is_tall else x
    for _ in range(3):
        gram = x @ x.mT
        x = add_product(x, add_product(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    # A batch norm follows, so the weight's scale is free. Fixing it keeps the learning rate's meaning.
    weight.mul_(norm / vector_norm(weight, dim=(-2, -1), keepdim=True))
    weight.addcmul_(x.mT if is_tall else x, learning_rate, value=-1)


def _as_matrix(weight: Tensor) -> Tensor:
    """Return a view with one row for each output channel, and the columns in memory order."""
    return (weight if weight.is_contiguous() else weight.permute(0, 2, 3, 1)).view(len(weight), -1)
