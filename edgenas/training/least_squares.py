"""Solves a regression's output layer exactly.

Stochastic steps, weight decay and dropout leave an error that matters where the labels have little noise,
and most of all where a few extreme labels hold most of the variance.
"""

import numpy as np
import torch

from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.network import DynamicNet

# With more unexplained variance than this, an exact fit would follow the noise.
_MAX_ERROR_FRACTION = 0.2
_ROWS_PER_FEATURE = 5
_BATCH_ROWS = 512
_RIDGES = np.logspace(-6, 2, 9)


@torch.no_grad()
def refit_output_layers(net: DynamicNet, data: DeviceDataset, rows: np.ndarray) -> None:
    """Correct each output layer by a ridge regression on its residuals over `rows`."""
    outputs = net.graph.list_output_nodes()
    if len(rows) < _ROWS_PER_FEATURE * net.graph.source(outputs[0]).channels:
        return
    batches = [
        [x.cpu() for x in net.compute_output_inputs(data.features(rows[start : start + _BATCH_ROWS]))]
        for start in range(0, len(rows), _BATCH_ROWS)
    ]
    targets, scales = (
        data.targets.cpu()[rows].double().reshape(len(rows), -1),
        data.weights.cpu()[rows, None].double().sqrt(),
    )
    for output, activations in zip(outputs, zip(*batches, strict=True), strict=True):
        weight, bias = net.layer(output).parameters()
        features = torch.nn.functional.pad(torch.cat(activations).double(), (0, 1), value=1)
        residuals = targets - features @ torch.column_stack([weight, bias]).cpu().double().T
        is_close = residuals.square().mean(dim=0) < _MAX_ERROR_FRACTION * targets.var(dim=0)
        if is_close.any():
            corrections = _solve_ridge(features * scales, residuals * scales) * is_close[:, None]
            weight.add_(corrections[:, :-1].to(weight))
            bias.add_(corrections[:, -1].to(bias))


def _solve_ridge(features: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return a row of coefficients for each column of `targets`.

    Each penalty is chosen by leave-one-out error, which also guards against fitting single extreme rows.
    """
    eigenvalues, basis = torch.linalg.eigh(features.T @ features)
    rotated = features @ basis
    inverses = 1 / (eigenvalues[:, None] + torch.tensor(_RIDGES) * eigenvalues.mean())
    leverages, best = rotated.square() @ inverses, []
    for column in targets.T:
        solutions = (rotated.T @ column)[:, None] * inverses
        errors = ((column[:, None] - rotated @ solutions) / (1 - leverages)).square().mean(dim=0)
        best.append(solutions[:, errors.argmin()])
    return torch.stack(best) @ basis.T
