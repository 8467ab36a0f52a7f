"""Perturbations of audio and sensor windows: gain, background noise, pitch and filtering."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from edgenas.architecture.frontend import get_spectrum, to_sensor_spec
from edgenas.data.signals.background import list_noise_labels, mask_classes
from edgenas.specs import SignalSpec
from edgenas.training.augment import augment, sample_amounts, sample_mask
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.frontend import BandPowers
from edgenas.training.noise import synthesize_noise
from edgenas.training.recipe import PERTURBATIONS, Augmentation

_DECIBEL = math.log(10) / 10


class _Strength(NamedTuple):
    max_gain_db: float
    snr_range_db: tuple[float, float]
    max_filter_db: float
    # The largest relative changes in the positions of the bands and of the frames.
    max_band_warp: float
    max_time_warp: float


# A vibration's resonances depend on the machine and on where the sensor sits, far more than a voice's do.
_STRENGTHS = {"audio": _Strength(12, (-2, 22), 6, 0.08, 0.15), "sensor": _Strength(6, (6, 30), 20, 0.3, 0.1)}
# The fraction of the noise that is the user's own, if there is any.
_RECORDED_FRACTION = 0.4
# A row of the noise class gets this much more noise, so that unfamiliar noise alone is learnt as that class.
_NOISE_ROW_BOOST_DB = 15
# Rows that are no event keep their label under this multiple of the largest shift.
_BACKGROUND_SHIFT_FACTOR = 2.0


class Augmenter:
    """Turns rows of `data.inputs` into augmented features. The user's noise is taken from `rows` alone."""

    def __init__(self, data: DeviceDataset, rows: np.ndarray, augmentation: Augmentation) -> None:
        self._frontend, self._augmentation, spec = data.frontend, augmentation, data.model_spec.input
        self._perturber = None
        if isinstance(spec, SignalSpec) and (
            spec.spectrum or any(getattr(augmentation, name) for name in PERTURBATIONS)
        ):
            self._perturber = _Perturber(data, spec, rows, augmentation)
        if get_spectrum(spec):
            # The perturber shifts before it adds noise, and the features' channels are bands.
            self._augmentation = augmentation.model_copy(update={"shift": 0, "mixing": 0})

    def __call__(self, inputs: Tensor, indices: Tensor) -> Tensor:
        if not self._perturber:
            features = self._frontend(inputs)
        elif isinstance(self._frontend, nn.Sequential):
            features = self._frontend[1](self._perturber(self._frontend[0](inputs), indices))
        else:
            features = self._perturber(self._frontend(inputs).permute(0, 3, 1, 2), indices).permute(
                0, 2, 3, 1
            )
        return augment(features, self._augmentation)


@lru_cache(maxsize=8)
def _get_synthetic_noise(spec: SignalSpec) -> Tensor:
    noise = synthesize_noise(*to_sensor_spec(spec).shape)
    if not spec.spectrum:
        return noise.transpose(1, 2)[..., None]
    return torch.cat(list(map(BandPowers(spec).analyze, noise.split(16))))


class _Perturber:
    """Works on N x T x channels x bands: band powers, or else standardized samples, with one band."""

    def __init__(
        self, data: DeviceDataset, spec: SignalSpec, rows: np.ndarray, augmentation: Augmentation
    ) -> None:
        self._augmentation, self._strength, self._is_power = (
            augmentation,
            _STRENGTHS[spec.kind],
            bool(spec.spectrum),
        )
        labels = data.model_spec.task.labels
        is_background = mask_classes(data.rows.targets, labels, spec.background)
        is_noise = mask_classes(data.rows.targets, labels, list_noise_labels(spec))
        self._is_background, self._is_noise = (
            torch.tensor(mask, dtype=torch.float32, device=data.device) for mask in (is_background, is_noise)
        )
        if not augmentation.noise:
            return
        noise = _get_synthetic_noise(spec).to(data.device)
        self._synthetic_count = len(noise)
        noise_rows = rows[is_noise[rows]]
        noise_rows = noise_rows[:: max(1, len(noise_rows) // len(noise))]
        # Digital silence cannot be scaled to a signal-to-noise ratio.
        noise_rows = np.array([row for row in noise_rows if data.rows.inputs[row].any()])
        if len(noise_rows):
            inputs = data.take(torch.tensor(noise_rows))
            recorded = (
                data.frontend[0](inputs)
                if isinstance(data.frontend, nn.Sequential)
                else data.frontend(inputs).permute(0, 3, 1, 2)
            )
            noise = torch.cat([noise, recorded])
        noise = noise if self._is_power else noise - noise.mean(dim=1, keepdim=True)
        self._noise = self._scale_power(noise, 1 / (self._measure_power(noise) + 1e-20)).contiguous()

    def __call__(self, x: Tensor, indices: Tensor) -> Tensor:
        augmentation, strength = self._augmentation, self._strength
        if self._is_power and (augmentation.shift or augmentation.warp):
            warps = torch.empty(2, len(x), device=x.device).uniform_(-1, 1) * sample_mask(
                x, augmentation.warp
            )
            x = self._move_frames(x, 1 + strength.max_time_warp * warps[0], self._is_background[indices])
            x = _warp_bands(x, 1 + strength.max_band_warp * warps[1]) if augmentation.warp else x
        if self._is_power and augmentation.filter:
            x = x * self._sample_response(x, x.shape[3], augmentation.filter)[:, None, None]
        if not self._is_power and (augmentation.warp or augmentation.filter):
            x = self._reshape_spectrum(x)
        if augmentation.noise:
            snr = torch.empty(len(x), device=x.device).uniform_(*strength.snr_range_db)
            ratios = (_DECIBEL * (_NOISE_ROW_BOOST_DB * self._is_noise[indices] - snr)).exp()
            x = self._add_noise(x, ratios * sample_mask(x, augmentation.noise))
        if augmentation.gain:
            decibels = sample_amounts(x, augmentation.gain, -strength.max_gain_db, strength.max_gain_db)
            # The mean, such as gravity, is no part of a vibration's amplitude.
            mean = 0 if self._is_power else x.mean(dim=1, keepdim=True)
            x = self._scale_power(x - mean, (_DECIBEL * decibels).exp().view(-1, 1, 1, 1)) + mean
        return x

    def _measure_power(self, x: Tensor) -> Tensor:
        if self._is_power:
            return x.mean(dim=1, keepdim=True).sum(dim=3, keepdim=True)
        return (x - x.mean(dim=1, keepdim=True)).square().mean(dim=1, keepdim=True)

    def _scale_power(self, x: Tensor, factors: Tensor) -> Tensor:
        return x * (factors if self._is_power else factors.sqrt())

    def _add_noise(self, x: Tensor, ratios: Tensor) -> Tensor:
        """`ratios` is the power of each row's noise, relative to the row's own."""
        count, length, device = len(x), x.shape[1], x.device
        clips = torch.randint(self._synthetic_count, (count,), device=device)
        if len(self._noise) > self._synthetic_count:
            recorded = torch.randint(self._synthetic_count, len(self._noise), (count,), device=device)
            clips = torch.where(sample_mask(x, _RECORDED_FRACTION), recorded, clips)
        steps = (
            torch.arange(length, device=device) + torch.randint(length, (count, 1), device=device)
        ) % length
        noise = _take_steps(self._noise, clips, steps)
        noise = noise * self._sample_response(x, x.shape[3], 1)[:, None, None] if self._is_power else noise
        return x + self._scale_power(noise, self._measure_power(x) * ratios.view(-1, 1, 1, 1))

    def _move_frames(self, x: Tensor, speeds: Tensor, is_background: Tensor) -> Tensor:
        """Shifts and stretches time. What comes into view repeats the edge."""
        augmentation, middle = self._augmentation, (x.shape[1] - 1) / 2
        reach = augmentation.shift_size * x.shape[1] * (1 + (_BACKGROUND_SHIFT_FACTOR - 1) * is_background)
        offsets = sample_amounts(x, augmentation.shift, -1, 1) * reach
        steps = (torch.arange(x.shape[1], device=x.device) - middle) * speeds[:, None] + offsets[:, None]
        steps = (steps + middle).round().long().clamp(0, x.shape[1] - 1)
        return _take_steps(x, torch.arange(len(x), device=x.device), steps)

    def _reshape_spectrum(self, x: Tensor) -> Tensor:
        """Filters samples, and moves all their frequencies by one amount, which keeps their envelope."""
        mean, limit = x.mean(dim=1, keepdim=True), self._strength.max_band_warp / 2
        values = torch.view_as_real(torch.fft.rfft(x - mean, dim=1))
        bin_count = values.shape[1]
        offsets = (sample_amounts(x, self._augmentation.warp, -limit, limit) * bin_count).long()
        bins = torch.arange(bin_count, device=x.device) + offsets[:, None]
        gains = (
            self._sample_response(x, bin_count, self._augmentation.filter).sqrt()
            * (bins >= 0)
            * (bins < bin_count)
        )
        values = _take_steps(values, torch.arange(len(x), device=x.device), bins.clamp(0, bin_count - 1))
        values = torch.view_as_complex(values * gains[..., None, None, None])
        return torch.fft.irfft(values, x.shape[1], dim=1) + mean

    def _sample_response(self, x: Tensor, size: int, probability: float) -> Tensor:
        """Return the smooth frequency response of another microphone or mounting, for each row."""
        orders, positions = torch.arange(1, 4, device=x.device), torch.linspace(0, 1, size, device=x.device)
        weights = (
            torch.empty(len(x), 3, device=x.device).uniform_(-1, 1) * sample_mask(x, probability)[:, None]
        )
        decibels = weights @ ((math.pi * orders[:, None] * positions).cos() / orders[:, None])
        return (_DECIBEL * self._strength.max_filter_db * decibels).exp()


def _warp_bands(x: Tensor, factors: Tensor) -> Tensor:
    bands = torch.arange(x.shape[3], device=x.device)
    sources = (bands * factors[:, None]).clamp(max=len(bands) - 1)
    weights = (1 - (sources[:, None, :] - bands[:, None]).abs()).relu()
    return (x.flatten(1, 2) @ weights).view(x.shape)


def _take_steps(x: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
    indices = (rows[:, None] * x.shape[1] + steps).flatten()
    return x.flatten(0, 1).index_select(0, indices).view(len(rows), *x.shape[1:])
