"""Augmentation of a whole batch at once, on N x C x H x W features. A series has a height of 1."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from edgenas.training.recipe import Augmentation

_MAX_ROTATION, _MAX_SHEAR, _ZOOM = math.radians(15), 0.15, (0.8, 1.1)
_MAX_COLOR_CHANGE, _CUTOUT_SIDE, _MIXING = 0.3, 0.3, 0.12


def augment(x: Tensor, augmentation: Augmentation) -> Tensor:
    if x.dim() != 4:
        return x
    is_image = x.shape[2] > 1
    if augmentation.flip or augmentation.shift:
        x = _shift_and_flip(x, augmentation)
    if is_image and (augmentation.rotation or augmentation.zoom or augmentation.shear):
        x = _warp(x, augmentation)
    if augmentation.contrast:
        x = _stretch(x, x.mean(dim=(1, 2, 3), keepdim=True), augmentation.contrast)
    if is_image and augmentation.saturation:
        x = _stretch(x, x.mean(dim=1, keepdim=True), augmentation.saturation)
    if augmentation.mixing:
        x = _mix_channels(x, augmentation.mixing)
    return _cut_out(x, augmentation.cutout) if augmentation.cutout else x


def sample_mask(x: Tensor, probability: float) -> Tensor:
    return torch.rand(len(x), device=x.device) < probability


def sample_amounts(x: Tensor, probability: float, low: float, high: float) -> Tensor:
    """One amount for each sample, and 0 for those that are left alone."""
    return torch.empty(len(x), device=x.device).uniform_(low, high) * sample_mask(x, probability)


def _shift_and_flip(x: Tensor, augmentation: Augmentation) -> Tensor:
    """What comes into view repeats the edge."""
    count, channels, height, width = x.shape
    shifted = sample_mask(x, augmentation.shift)[:, None]

    def sample_positions(side: int) -> Tensor:
        reach = round(side * augmentation.shift_size)
        offsets = torch.randint(-reach, reach + 1, (count, 1), device=x.device) * shifted
        return (torch.arange(side, device=x.device) + offsets).clamp(0, side - 1)

    rows, columns = sample_positions(height), sample_positions(width)
    columns = torch.where(
        sample_mask(x, augmentation.flip if height > 1 else 0)[:, None], columns.flip(1), columns
    )
    # Whole rows are the innermost dimension, since a loop over a few channels is several times slower.
    rows = rows + height * torch.arange(count, device=x.device)[:, None]
    values = (columns[:, :, None] * channels + torch.arange(channels, device=x.device)).view(count, 1, -1)
    moved = x.permute(0, 2, 3, 1).reshape(count * height, -1).index_select(0, rows.flatten())
    moved = moved.view(count, height, -1).gather(2, values.expand(-1, height, -1))
    return moved.view(count, height, width, channels).permute(0, 3, 1, 2)


def _warp(x: Tensor, augmentation: Augmentation) -> Tensor:
    angle = sample_amounts(x, augmentation.rotation, -_MAX_ROTATION, _MAX_ROTATION)
    shear = sample_amounts(x, augmentation.shear, -_MAX_SHEAR, _MAX_SHEAR)
    zoom = 1 + sample_amounts(x, augmentation.zoom, _ZOOM[0] - 1, _ZOOM[1] - 1)
    cos, sin, none, aspect = angle.cos(), angle.sin(), torch.zeros_like(angle), x.shape[2] / x.shape[3]
    matrix = torch.stack([cos, (shear - sin) * aspect, none, sin / aspect, cos, none], dim=1) / zoom[:, None]
    grid = F.affine_grid(matrix.view(-1, 2, 3), list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def _stretch(x: Tensor, around: Tensor, probability: float) -> Tensor:
    return x + (x - around) * sample_amounts(x, probability, -_MAX_COLOR_CHANGE, _MAX_COLOR_CHANGE).view(
        -1, 1, 1, 1
    )


def _mix_channels(x: Tensor, probability: float) -> Tensor:
    """Stands in for a sensor that is mounted or calibrated a little differently."""
    count, channels = x.shape[:2]
    leak = torch.randn(count, channels, channels, device=x.device) * _MIXING * min(1, (6 / channels) ** 0.5)
    return x + (leak * sample_mask(x, probability).view(-1, 1, 1) @ x.flatten(2)).view(x.shape)


def _cut_out(x: Tensor, probability: float) -> Tensor:
    def sample_band(side: int) -> Tensor:
        centers = torch.randint(side, (len(x), 1), device=x.device)
        return (torch.arange(side, device=x.device) - centers).abs() <= side * _CUTOUT_SIDE / (
            2 if x.shape[2] > 1 else 4
        )

    hole = (
        sample_band(x.shape[2])[:, :, None]
        & sample_band(x.shape[3])[:, None, :]
        & sample_mask(x, probability).view(-1, 1, 1)
    )
    return x * ~hole[:, None]
