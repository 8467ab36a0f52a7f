"""Describes each channel of a sensor window, to tell which ones an anomaly differs in."""

import numpy as np

from edgenas.specs import SensorSpec

_BAND_EDGES = (0.0, 1 / 16, 1 / 4, 1 / 2, 1.0)
_MAX_ROWS, _MAX_VALUES = 2000, 4_000_000
_DIGITS = 3
_MIN_POWER, _MIN_DEVIATION = 1e-8, 0.02

type ChannelProfile = tuple[tuple[tuple[float, ...], ...], ...]


def fit_channel_profile(spec: SensorSpec, inputs: np.ndarray, rows: np.ndarray) -> ChannelProfile:
    """Return the descriptors' means and their standard deviations, each as channels x descriptors."""
    count = max(20, min(_MAX_ROWS, _MAX_VALUES // inputs[0].size))
    descriptors = _describe_channels(spec, inputs[rows[:: -(-len(rows) // count)]])
    statistics = np.stack([descriptors.mean(axis=0), descriptors.std(axis=0).clip(_MIN_DEVIATION)])
    return tuple(tuple(map(tuple, each)) for each in statistics.round(_DIGITS).tolist())


def measure_channel_deviations(spec: SensorSpec, inputs: np.ndarray, profile: ChannelProfile) -> np.ndarray:
    """Return N x channels: the sum of the squared z-scores, less the 1 that each has in normal data."""
    means, deviations = np.array(profile)
    return (np.square((_describe_channels(spec, inputs) - means) / deviations) - 1).clip(0).sum(axis=2)


def _describe_channels(spec: SensorSpec, inputs: np.ndarray) -> np.ndarray:
    """Return N x channels x descriptors: the mean, and the logarithm of the power in each band."""
    standardized = (inputs - np.reshape(spec.mean, (-1, 1))) / np.reshape(spec.std, (-1, 1))
    power = np.square(np.abs(np.fft.rfft(standardized, norm="forward")[..., 1:]))
    bands = np.split(power, [round(edge * power.shape[2]) for edge in _BAND_EDGES[1:-1]], axis=2)
    return np.stack(
        [standardized.mean(axis=2), *(np.log(each.sum(2) + _MIN_POWER) for each in bands)], axis=2
    )
