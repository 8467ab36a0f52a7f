"""Outliers for sensor windows, audio and images, in the type and layout of the model's input."""

import numpy as np

from edgenas.data.storage import iterate_chunks
from edgenas.data.synthetic.corruptions import Batch, Corruption
from edgenas.specs import AudioSpec, ImageSpec, SensorSpec

_MAX_BATCH_ROWS = 32
_LEVEL_ROWS = 200
# The RMS in standard deviations. Without this filter, the mean AUROC on activities fell from 0.87 to 0.70.
_MIN_CHANGE = 0.25


def corrupt_samples(
    inputs: np.ndarray,
    pairs: np.ndarray,
    corruptions: tuple[Corruption, ...],
    spec: ImageSpec | SensorSpec | AudioSpec,
    rng: np.random.Generator,
) -> np.ndarray:
    """`pairs` is N x 2 indices into `inputs`: a sample and its partner. The corruptions take turns.

    A sensor window that hardly changed is left out, such as a reversed one of a sensor at rest.
    """
    if isinstance(spec, AudioSpec):
        mean, std = np.zeros((1, 1), np.float32), np.median(inputs[pairs[:_LEVEL_ROWS, 0]].std(axis=1)) or 1
    else:
        mean, std = (np.float32(each).reshape(-1, *[1] * (inputs.ndim - 2)) for each in (spec.mean, spec.std))

    def to_channels_first(values: np.ndarray) -> np.ndarray:
        if isinstance(spec, ImageSpec):
            return np.moveaxis(values, 3, 1)
        return values[:, None] if isinstance(spec, AudioSpec) else values

    outliers = np.empty((len(pairs), *inputs.shape[1:]), inputs.dtype)
    changes = np.empty(len(pairs))
    for index, corruption in enumerate(corruptions):
        rows = np.arange(index, len(pairs), len(corruptions))
        for chunk in iterate_chunks(len(rows), inputs[0].size):
            for batch in np.array_split(rows[chunk], -(-len(rows[chunk]) // _MAX_BATCH_ROWS)):
                x, partners = ((to_channels_first(inputs[each]) - mean) / std for each in pairs[batch].T)
                corrupted = corruption(Batch(x, partners, -mean / std, rng))
                changes[batch] = np.square(corrupted - x).reshape(len(x), -1).mean(axis=1) ** 0.5
                values = corrupted * std + mean
                values = np.rint(values).clip(0, 255) if inputs.dtype == np.uint8 else values
                to_channels_first(outliers)[batch] = values.clip(-1, 1) if spec.kind == "audio" else values
    return (
        outliers[changes >= min(_MIN_CHANGE, np.quantile(changes, 0.8))]
        if spec.kind == "sensor"
        else outliers
    )
