"""Turns standardized sensor windows, audio clips and images into outliers.

Each function takes and returns N x channels x time, or N x channels x height x width.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Batch:
    x: np.ndarray
    # For each of `x`, a sample of another class if there is one.
    partners: np.ndarray
    # Each channel's standardized value for a raw 0.
    zero: np.ndarray
    rng: np.random.Generator

    @property
    def mean(self) -> np.ndarray:
        return self.x.mean(axis=tuple(range(2, self.x.ndim)), keepdims=True)

    @property
    def std(self) -> np.ndarray:
        return self.x.std(axis=tuple(range(2, self.x.ndim)), keepdims=True)

    def sample_uniform(self, low: float, high: float) -> np.ndarray:
        """Return one value for each sample."""
        return self.rng.uniform(low, high, (len(self.x), *[1] * (self.x.ndim - 1))).astype(np.float32)

    def sample_factors(self, low: float, high: float, can_invert: bool = False) -> np.ndarray:
        signs = np.sign(self.sample_uniform(-1, 1)) if can_invert else 1
        return np.exp(signs * self.sample_uniform(np.log(low), np.log(high)))

    def sample_noise(self, like: np.ndarray | None = None) -> np.ndarray:
        return self.rng.standard_normal((self.x if like is None else like).shape, np.float32)

    def sample_channels(self) -> np.ndarray:
        """Return a mask of one channel, of several or of all, for each sample."""
        draws = self.rng.random(self.mean.shape)
        return draws <= np.maximum(draws.min(axis=1, keepdims=True), self.sample_uniform(-1, 1.5))

    def sample_span(self, axis: int, low: float, high: float) -> np.ndarray:
        """Return a mask that covers a fraction of `axis` between `low` and `high`."""
        positions = np.linspace(0, 1, self.x.shape[axis]).reshape(-1, *[1] * (-1 - axis))
        size = self.sample_uniform(low, high)
        start = self.sample_uniform(0, 1) * (1 - size)
        return (start <= positions) & (positions <= start + size)

    def change_channels(self, changed: np.ndarray) -> np.ndarray:
        return np.where(self.sample_channels(), changed, self.x)


type Corruption = Callable[[Batch], np.ndarray]


def reverse_time(b: Batch) -> np.ndarray:
    return b.x[..., ::-1]


def invert_polarity(b: Batch) -> np.ndarray:
    return 2 * b.mean - b.x


def swap_channels(b: Batch) -> np.ndarray:
    return b.mean + np.roll(b.x - b.mean, 1, axis=1)


def delay_channels(b: Batch) -> np.ndarray:
    half = b.x.shape[1] // 2
    return np.concatenate([b.x[:, :half], np.roll(b.x[:, half:], b.x.shape[-1] // 7, axis=-1)], axis=1)


def change_amplitude(b: Batch) -> np.ndarray:
    return b.change_channels(b.mean + (b.x - b.mean) * b.sample_factors(1.6, 4, can_invert=True))


def add_offsets(b: Batch) -> np.ndarray:
    return b.x + b.sample_noise(b.mean) * b.sample_factors(0.4, 2)


def change_speed(b: Batch) -> np.ndarray:
    """The signal is mirrored where a faster one runs out."""
    last = b.x.shape[-1] - 1
    times = (np.arange(last + 1, dtype=np.float32) - last / 2) * b.sample_factors(1.25, 1.7, True) + last / 2
    indices = np.rint(last - np.abs(last - np.abs(times))).astype(np.int64)
    return np.take_along_axis(b.x, indices, axis=-1)


def add_noise(b: Batch) -> np.ndarray:
    return b.change_channels(b.x + b.sample_noise() * b.std * b.sample_factors(0.3, 2))


def add_tone(b: Batch) -> np.ndarray:
    length = b.x.shape[-1]
    phases = np.arange(length, dtype=np.float32) * b.sample_factors(np.clip(8 / length, 0.02, 1), 3)
    return b.change_channels(b.x + np.sin(phases + b.sample_uniform(0, 7)) * b.std * b.sample_factors(0.5, 3))


def add_impacts(b: Batch) -> np.ndarray:
    """Each impact rings and decays, as a damaged bearing's does."""
    length = b.x.shape[-1]
    period = length / b.sample_factors(1, max(1.0, min(60, length / 16)))
    ages = (np.arange(length, dtype=np.float32) + b.sample_uniform(0, length)) % period
    ringing = np.cos(ages * b.sample_factors(0.3, 3)) * np.exp(-ages / period * b.sample_factors(8, 40))
    return b.change_channels(b.x + ringing * b.std * b.sample_factors(3, 12))


def filter_band(b: Batch) -> np.ndarray:
    spectrum = np.fft.rfft(b.x - b.mean)
    positions = np.sqrt(np.linspace(0, 1, spectrum.shape[-1], dtype=np.float32))
    band = np.exp(-np.square((positions - b.sample_uniform(0.1, 1)) / b.sample_uniform(0.1, 0.4)))
    return b.mean + np.fft.irfft(spectrum * b.sample_factors(3, 10, True) ** band, b.x.shape[-1])


def splice_times(b: Batch) -> np.ndarray:
    return np.where(np.linspace(0, 1, b.x.shape[-1]) < b.sample_uniform(0.35, 0.65), b.x, b.partners)


def splice_bands(b: Batch) -> np.ndarray:
    own, other = np.fft.rfft(b.x), np.fft.rfft(_match_amplitude(b))
    is_low = np.linspace(0, 1, own.shape[-1]) < b.sample_factors(0.1, 0.35)
    return np.fft.irfft(np.where(is_low, own, other), b.x.shape[-1])


def blend_samples(b: Batch) -> np.ndarray:
    return b.mean + (b.x - b.mean + _match_amplitude(b)) * np.float32(0.5**0.5)


def _match_amplitude(b: Batch) -> np.ndarray:
    partners = Batch(b.partners, b.x, b.zero, b.rng)
    return (partners.x - partners.mean) * b.std / (partners.std + 1e-6)


def rotate_image(b: Batch) -> np.ndarray:
    is_square = b.x.shape[2] == b.x.shape[3]
    return np.rot90(b.x, int(b.rng.integers(1, 4)) if is_square else 2, axes=(2, 3))


def shuffle_quadrants(b: Batch) -> np.ndarray:
    return np.roll(b.x, (b.x.shape[2] // 2, b.x.shape[3] // 2), axis=(2, 3))


def paste_patch(b: Batch) -> np.ndarray:
    """The patch is from elsewhere in the partner, and of another brightness."""
    patch = np.roll(b.partners, b.x.shape[3] // 3, axis=3)[:, :, ::-1] + b.sample_uniform(-1, 1)
    return np.where(b.sample_span(-1, 0.1, 0.5) & b.sample_span(-2, 0.1, 0.5), patch, b.x)


def draw_scratch(b: Batch) -> np.ndarray:
    thin, long = (-1, -2) if b.rng.random() < 0.5 else (-2, -1)
    width = 1 / b.x.shape[thin]
    mask = b.sample_span(thin, 1.1 * width, 0.04 + 1.1 * width) & b.sample_span(long, 0.25, 0.8)
    return b.x + mask * np.sign(b.sample_uniform(-1, 1)) * b.sample_uniform(1, 3)


def replace_with_noise(b: Batch) -> np.ndarray:
    """White noise about the data's mean or about 0, either Gaussian or uniform."""
    uniform = (b.rng.random(b.x.shape, np.float32) - 0.5) * 12**0.5
    noise = np.where(b.sample_uniform(0, 1) < 0.7, b.sample_noise(), uniform)
    return b.zero * (b.sample_uniform(0, 1) < 0.5) + noise * b.sample_factors(0.05, 10)


def replace_with_constant(b: Batch) -> np.ndarray:
    """A dead or saturated sensor."""
    levels = b.zero + (b.sample_uniform(0, 1) < 0.4) * b.sample_uniform(-1, 1) * b.sample_factors(2, 20)
    return np.broadcast_to(levels, b.x.shape)


def replace_with_silence(b: Batch) -> np.ndarray:
    return b.zero + b.sample_noise() * b.sample_factors(1e-4, 0.05) * (b.sample_uniform(0, 1) < 0.5)


def change_units(b: Batch) -> np.ndarray:
    factors = np.where(b.sample_uniform(0, 1) < 0.7, b.sample_factors(5, 30), b.sample_factors(0.03, 0.15))
    return b.zero + (b.x - b.zero) * factors


class Corruptions(NamedTuple):
    subtle: tuple[Corruption, ...]
    gross: tuple[Corruption, ...]


_FAULTS = (change_amplitude, change_speed, add_noise, add_tone, add_impacts, filter_band)
_GROSS = {
    "sensor": (replace_with_noise, replace_with_constant, change_units),
    "audio": (replace_with_noise, replace_with_noise, replace_with_silence),
    "image": (replace_with_noise, replace_with_constant),
}
_SUBTLE_ANOMALIES = {
    "sensor": (reverse_time, invert_polarity, swap_channels, delay_channels, add_offsets, *_FAULTS),
    "audio": (reverse_time, *_FAULTS),
    "image": (rotate_image, rotate_image, shuffle_quadrants, paste_patch, draw_scratch),
}
# A classifier must stay robust to noise and to another microphone, so those make no sample unknown.
_SUBTLE_UNKNOWNS = {
    "sensor": (reverse_time, invert_polarity, swap_channels, add_offsets),
    "audio": (reverse_time, change_speed, splice_times, splice_bands, blend_samples),
    "image": (shuffle_quadrants, splice_times, blend_samples),
}


def list_corruptions(kind: str, channel_count: int, is_anomaly_task: bool) -> Corruptions:
    subtle = (_SUBTLE_ANOMALIES if is_anomaly_task else _SUBTLE_UNKNOWNS)[kind]
    inapplicable = (swap_channels, delay_channels) if channel_count == 1 else ()
    return Corruptions(tuple(each for each in subtle if each not in inapplicable), _GROSS[kind])
