"""Chooses the lowest sample rate that keeps the frequencies at which the labels differ."""

from collections.abc import Sequence

import numpy as np

DEFAULT_RATE = 16_000
_RATES = (DEFAULT_RATE, 24_000, 32_000, 48_000, 96_000, 192_000)
_FRAME, _BANDS_PER_RATE = 512, 8
# A higher rate must explain this much more of the labels' variance, since it costs latency.
_MIN_GAIN = 0.05


def choose_sample_rate(clips: Sequence[np.ndarray], rate: int, labels: np.ndarray) -> int:
    """`clips` are at `rate`. A linear model on band levels shows what each further band adds."""
    rates = [*(each for each in _RATES if each < rate), rate]
    # A resampler passes 90% of the band, so a difference above that needs the next rate.
    tops = [0.9 * each / rate for each in rates[:-1]] + [1.0]
    edges = np.concatenate(
        [
            np.linspace(low, high, _BANDS_PER_RATE, endpoint=False)
            for low, high in zip([0, *tops], tops, strict=False)
        ]
    )
    levels = np.stack([_measure_levels(clip, (edges * _FRAME / 2).astype(int)) for clip in clips])
    names, codes = np.unique(labels, return_inverse=True)
    # Labels that hardly repeat are those of a regression, for which their order stands in.
    targets = codes[:, None] * 1.0 if 2 * len(names) > len(labels) else np.eye(len(names))[codes]
    errors = [
        _compute_leave_one_out_error(levels[:, :, : _BANDS_PER_RATE * (index + 1)], targets)
        for index in range(len(rates))
    ]
    return next(each for each, error in zip(rates, errors, strict=True) if error <= min(errors) + _MIN_GAIN)


def _measure_levels(clip: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the logarithms of each band's mean and peak power over time."""
    frames = np.pad(clip, (0, -len(clip) % _FRAME)).reshape(-1, _FRAME) * np.hanning(_FRAME).astype(
        np.float32
    )
    power = np.add.reduceat(np.abs(np.fft.rfft(frames)) ** 2, edges, axis=1)
    return np.log(np.stack([power.mean(axis=0), power.max(axis=0)]) + 1e-10)


def _compute_leave_one_out_error(levels: np.ndarray, targets: np.ndarray) -> float:
    """Return a ridge regression's error, as a fraction of the variance of `targets`."""
    features = levels.reshape(len(levels), -1).astype(np.float64)
    features, targets = (
        (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9),
        targets - targets.mean(axis=0),
    )
    hat = features @ np.linalg.solve(features.T @ features + 3 * np.eye(features.shape[1]), features.T)
    residuals = (targets - hat @ targets) / (1 - hat.diagonal() - 1 / len(targets))[:, None]
    return float(np.square(residuals).sum() / (np.square(targets).sum() + 1e-12))
