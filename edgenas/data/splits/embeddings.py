"""Short vectors that are close for near-duplicate samples."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edgenas.data.storage import collect, iterate_chunks
from edgenas.specs import AudioSpec, ImageSpec, InputSpec, SensorSpec, TableSpec

_IMAGE_FREQUENCIES = 11
_MAX_IMAGE_SIDE = 48
_AUDIO_BANDS, _ENVELOPE_BANDS = 192, 24
_MAX_AUDIO_SAMPLES = 16_384
_MAX_DIMENSIONS = 128
_STATISTICS_ROWS = 2000
# Steps and drifts make unrelated windows correlate, though rarely above 0.95.
_MAX_WINDOW_DISTANCE = 0.3


class Embedding(NamedTuple):
    # float32 N x D. Unaffected by exposure, gain and offset.
    vectors: np.ndarray
    # What samples from one source have in common, such as the spectral envelope of a voice.
    traits: np.ndarray
    # Images: the vectors are a square of DCT coefficients with this side, less the constant one.
    dct_side: int = 0
    # No near-duplicate is farther away than this.
    max_distance: float = np.inf


def embed_samples(parts: Sequence[np.ndarray], spec: InputSpec) -> Embedding:
    """Embed the samples of all `parts`, in order."""
    match spec:
        case ImageSpec():
            return _embed_images(parts)
        case AudioSpec():
            return _embed_audio(parts)
        case SensorSpec():
            return _embed_windows(parts)
        case TableSpec():
            return _embed_rows(parts, spec)


def list_orientations(embedding: Embedding) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (permutation, signs) that turn an image's vector into that of each mirror and quarter turn."""
    if not (side := embedding.dct_side):
        return []
    rows, columns = np.divmod(np.arange(1, side * side), side)
    return [
        (permutation, ((-1.0) ** (rows * vertical + columns * horizontal)).astype(np.float32))
        for permutation in (rows * side + columns - 1, columns * side + rows - 1)
        for vertical in (0, 1)
        for horizontal in (0, 1)
    ][1:]


def subsample(values: np.ndarray, count: int = _STATISTICS_ROWS) -> np.ndarray:
    return values[:: max(1, len(values) // count)]


def _iterate_batches(parts: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    return (np.asarray(part[chunk]) for part in parts for chunk in iterate_chunks(len(part), part[0].size))


def _normalize(vectors: np.ndarray) -> np.ndarray:
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None] + 1e-20
    return vectors


def _standardize(vectors: np.ndarray) -> np.ndarray:
    sample = subsample(vectors)
    center, spread = sample.mean(axis=0), sample.std(axis=0)
    vectors -= center
    vectors /= spread + 0.01 * spread.mean() + 1e-20
    return vectors


def _embed_images(parts: Sequence[np.ndarray]) -> Embedding:
    """Return the low DCT frequencies of one channel, each scaled to unit variance over the data."""
    channel = int(np.argmax(subsample(parts[0], 16).std(axis=(1, 2)).mean(axis=0)))
    steps = [max(1, side // _MAX_IMAGE_SIDE) for side in parts[0].shape[1:3]]
    height, width = parts[0][0, :: steps[0], :: steps[1]].shape[:2]
    side = min(_IMAGE_FREQUENCIES, height, width)
    vertical, horizontal = (
        np.cos(np.outer(np.arange(length) + 0.5, np.arange(side)) * np.pi / length).astype(np.float32)
        for length in (height, width)
    )

    def transform(images: np.ndarray) -> np.ndarray:
        planes = images[:, :: steps[0], :: steps[1], channel].astype(np.float32)
        rows = (planes.reshape(-1, width) @ horizontal).reshape(len(planes), height, side)
        return (vertical.T @ rows).reshape(len(planes), -1)

    shape = (sum(map(len, parts)), side * side)
    coefficients = collect(map(transform, _iterate_batches(parts)), shape, np.float32)
    if side < 2:
        return Embedding(coefficients, coefficients)
    vectors = _standardize(_normalize(coefficients[:, 1:].copy()))
    return Embedding(_normalize(vectors), coefficients, side)


def _embed_audio(parts: Sequence[np.ndarray]) -> Embedding:
    """Return the fine structure of a whole clip's spectrum, which a shift in time leaves as it is."""
    # Summing pairs of samples keeps the lower half of the spectrum, which survives lossy encoding.
    length = min(parts[0].shape[1], _MAX_AUDIO_SAMPLES) // 2
    start, size = parts[0].shape[1] // 2 - length, 2 ** int(np.ceil(np.log2(length)))
    band_count = min(_AUDIO_BANDS, size // 2 // _ENVELOPE_BANDS * _ENVELOPE_BANDS)
    width = size // 2 // band_count

    def transform(clips: np.ndarray) -> np.ndarray:
        padded, middle = np.zeros((len(clips), size), np.float32), clips[:, start : start + 2 * length]
        np.add(middle[:, ::2], middle[:, 1::2], out=padded[:, :length])
        spectrum = np.fft.rfft(padded, norm="forward")[:, 1 : 1 + band_count * width]
        values = np.ascontiguousarray(spectrum).view(np.float32).reshape(len(clips), band_count, -1)
        power = np.einsum("ijk,ijk->ij", values, values)
        return np.log(power + 0.01 * power.mean(axis=1, keepdims=True) + 1e-20)

    levels = collect(map(transform, _iterate_batches(parts)), (sum(map(len, parts)), band_count), np.float32)
    bands = levels.reshape(len(levels), _ENVELOPE_BANDS, -1)
    envelope = bands.mean(axis=2)
    detail = (bands - envelope[:, :, None]).reshape(len(levels), -1)
    return Embedding(_normalize(_standardize(detail)), envelope)


def _embed_windows(parts: Sequence[np.ndarray]) -> Embedding:
    """Return the waveform about its mean. The traits are each channel's mean, spread and roughness."""
    scale = subsample(parts[0], 200).std(axis=2).mean(axis=0)[:, None] + 1e-20
    vectors, traits = [], []
    for windows in _iterate_batches(parts):
        means = windows.mean(axis=2)
        waves = (windows - means[:, :, None]) / scale
        powers = (np.einsum("ijk,ijk->ij", each, each) for each in (waves, np.diff(waves)))
        traits.append(np.hstack([means, *(np.log(power + 1e-20) for power in powers)]))
        vectors.append(_reduce_dimensions(waves.reshape(len(waves), -1)))
    return Embedding(
        _normalize(np.concatenate(vectors)), np.concatenate(traits), max_distance=_MAX_WINDOW_DISTANCE
    )


def _embed_rows(parts: Sequence[np.ndarray], table: TableSpec) -> Embedding:
    """Standardized columns. Different categories are at least as far apart as typical numbers."""
    vectors = np.empty((len(table.columns), sum(map(len, parts))), np.float32)
    for index, column in enumerate(table.columns):
        values = np.concatenate([part[:, index] for part in parts]) if parts[1:] else parts[0][:, index]
        sample = np.sort(subsample(values))
        known = sample[: np.searchsorted(sample, np.nan)] if not np.isnan(sample[0]) else np.zeros(1)
        low, center, high = known[[len(known) // 10, len(known) // 2, len(known) * 9 // 10]]
        scale = 1 if column.categories else (high - low) / 2.5 or known.std() or 1
        limit = len(column.categories) + 4
        with np.errstate(over="ignore"):
            np.subtract(values, center, out=vectors[index], casting="same_kind")
            vectors[index] /= np.float32(scale)
        # fmin also puts empty cells at the upper limit.
        vector: np.ndarray = vectors[index]
        np.maximum(vector, -limit, out=vector)
        np.fmin(vector, limit, out=vector)
    return Embedding(_reduce_dimensions(vectors.T), vectors.T)


def _reduce_dimensions(vectors: np.ndarray) -> np.ndarray:
    """Sum randomly signed groups of dimensions, which roughly preserves distances."""
    if (group_count := -(-vectors.shape[1] // _MAX_DIMENSIONS)) == 1:
        return vectors
    signs = np.sign(np.random.default_rng(0).standard_normal(vectors.shape[1:], np.float32))
    reduced = np.zeros((len(vectors), _MAX_DIMENSIONS), np.float32)
    for start in range(0, group_count * _MAX_DIMENSIONS, _MAX_DIMENSIONS):
        block = vectors[:, start : start + _MAX_DIMENSIONS] * signs[start : start + _MAX_DIMENSIONS]
        reduced[:, : block.shape[1]] += block
    return reduced
