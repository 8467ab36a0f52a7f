"""Synthetic background noise: hiss, rumble, hum and clatter, steady or fluctuating."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

_SOURCE_COUNT = 2
_MIN_CLIP_COUNT, _MAX_VALUES = 16, 4_000_000
# The exponent of the amplitude's fall with frequency: 0 is white, 0.5 pink and 1 brown.
_MIN_SLOPE, _MAX_SLOPE = -0.2, 1.0
_SPECTRUM_KNOTS, _ENVELOPE_KNOTS = (8, 64), (4, 24)


@lru_cache(maxsize=1)
def synthesize_noise(channel_count: int, length: int, seed: int = 0, max_clip_count: int = 256) -> Tensor:
    """Return N x channels x length, with an RMS of 1. It is the same in every process."""
    generator = torch.Generator().manual_seed(seed)
    clip_count = min(max_clip_count, max(_MIN_CLIP_COUNT, _MAX_VALUES // (channel_count * length)))
    count = clip_count * channel_count

    def sample_uniform() -> Tensor:
        return torch.rand(count, 1, generator=generator)

    def sample_curves(knot_counts: tuple[int, ...], size: int) -> Tensor:
        """Return smooth random curves, many of them nearly flat."""
        knots = torch.zeros(count, 1, knot_counts[-1])
        for knot_count in knot_counts:
            values = torch.randn(count, knot_count, generator=generator) * 1.2 * sample_uniform() ** 2
            knots += F.interpolate(values[:, None], knot_counts[-1], mode="linear", align_corners=True)
        return F.interpolate(knots, size, mode="linear", align_corners=True)[:, 0]

    frequencies, noise = torch.linspace(0, 1, length // 2 + 1), torch.zeros(count, length)
    for _ in range(_SOURCE_COUNT):
        slopes = _MIN_SLOPE + (_MAX_SLOPE - _MIN_SLOPE) * sample_uniform()
        # Low frequencies get more of the knots, as they get more of the mel bands.
        ripples = sample_curves(_SPECTRUM_KNOTS, 512)[:, (511 * frequencies.sqrt()).long()]
        amplitudes = (ripples - slopes * (frequencies + 0.01).log()).exp()
        white = torch.randn(amplitudes.shape, dtype=torch.complex64, generator=generator)
        source = torch.fft.irfft(white * amplitudes, length) * sample_curves(_ENVELOPE_KNOTS, length).exp()
        noise += F.normalize(source) * (0.05 + sample_uniform() ** 2)
    return (F.normalize(noise) * length**0.5).view(clip_count, channel_count, length)
