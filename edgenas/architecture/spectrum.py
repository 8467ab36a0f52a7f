"""A spectrum's constants, and its DFT as a few small matrix products.

Each frame's features depend on that frame alone, so a device can compute them as the samples arrive:
log(band power + RELATIVE_FLOOR * the frame's total + ABSOLUTE_FLOOR) * LOG_SCALE.
"""

from functools import lru_cache
from itertools import combinations, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from edgenas.specs import AudioSpec, SignalSpec

# The relative floor hides the rounding noise of a 16-bit FFT. White noise of RMS 1 has a power of 1 a bin.
RELATIVE_FLOOR, ABSOLUTE_FLOOR, LOG_SCALE = 2**-17, 1e-4, 0.25
MIN_FRAME, MAX_FRAME = 32, 8192
_MAX_RADIX_BITS = 4
# A group of bands costs two nodes, which take about as many bytes as this many taps.
_GROUP_COST_TAPS, _MAX_GROUP_COUNT = 40, 3


class DftStage(NamedTuple):
    """Splits the signal into `radix` parts and transforms across them."""

    radix: int
    # Its rows alternate real and imaginary parts. In the last stage, all real parts come first.
    matrix: np.ndarray
    # The twiddle factors, as outputs x 1 x the length that is left x 1. None in the last stage.
    cosines: np.ndarray | None
    sines: np.ndarray | None


class BandGroup(NamedTuple):
    """Consecutive bands, padded to one width: bands x width indices into the DFT's outputs, and weights."""

    indices: np.ndarray
    weights: np.ndarray


class SpectrumPlan(NamedTuple):
    window: np.ndarray
    stages: list[DftStage]
    groups: list[BandGroup]

    @property
    def value_count(self) -> int:
        """The real values of one frame between two stages."""
        first = self.stages[0]
        return len(self.window) // first.radix * len(first.matrix)

    def count_frame_macs(self) -> int:
        products = self.value_count * sum(stage.matrix.shape[1] for stage in self.stages)
        # Each twiddle step swaps the parts with a 2 x 2 matrix, and multiplies twice. Last come the squares.
        elementwise = self.value_count * (4 * (len(self.stages) - 1) + 2)
        return len(self.window) + products + elementwise + sum(group.weights.size for group in self.groups)

    def count_table_bytes(self) -> int:
        tables = [self.window, *(table for each in (*self.stages, *self.groups) for table in each)]
        return 4 * sum(table.size for table in tables if isinstance(table, np.ndarray))

    def count_live_values(self) -> int:
        """A twiddle step holds the values, their swapped copy and one product."""
        return 3 * self.value_count


def compute_window(frame: int) -> np.ndarray:
    """Return a periodic Hann window whose squares sum to 1."""
    return np.sin(np.pi * np.arange(frame) / frame) ** 2 / np.sqrt(3 * frame / 8)


def compute_band_edges(signal: SignalSpec) -> np.ndarray:
    """Return the corners of the triangular filters, in DFT bins. They are mel-spaced for audio."""
    assert signal.spectrum
    if not isinstance(signal, AudioSpec):
        return np.linspace(0, signal.spectrum.frame / 2, signal.spectrum.bands + 2, dtype=np.float32)
    lowest, highest = (np.log1p(hertz / 700) for hertz in (20, signal.max_hertz or signal.sample_rate / 2))
    hertz = 700 * np.expm1(np.linspace(lowest, highest, signal.mels + 2))
    return (hertz * signal.window / signal.sample_rate).astype(np.float32)


def compute_band_filters(signal: SignalSpec) -> np.ndarray:
    """Return bands x bins weights, up to the Nyquist frequency."""
    assert signal.spectrum
    edges, bins = compute_band_edges(signal), np.arange(signal.spectrum.frame // 2 + 1)
    return np.stack([np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(len(edges) - 2)])


@lru_cache(maxsize=64)
def plan_spectrum(signal: SignalSpec) -> SpectrumPlan:
    """Cooley-Tukey with radices up to 16: for 512 samples, a tenth of the multiplications of one matrix."""
    assert signal.spectrum
    frame = signal.spectrum.frame
    bit_count = frame.bit_length() - 1
    stage_count = -(-bit_count // _MAX_RADIX_BITS)
    radices = [2 ** ((bit_count + index) // stage_count) for index in reversed(range(stage_count))]
    stages, bins = [], np.zeros(1, np.int64)
    for index, radix in enumerate(radices):
        # The input is real, so the first stage's other outputs are conjugates of these.
        outputs, remaining = np.arange(radix if index else radix // 2 + 1), prod(radices[index + 1 :])
        dft = np.exp(-2j * np.pi * np.outer(outputs, np.arange(radix)) / radix)
        dft = np.concatenate([dft, 1j * dft], axis=1) if index else dft
        matrix = np.stack([dft.real, dft.imag], axis=int(remaining > 1)).reshape(2 * len(outputs), -1)
        angles = (2 * np.pi * np.outer(outputs, np.arange(remaining)) / (radix * remaining))[:, None, :, None]
        twiddles = (np.cos(angles), np.sin(angles)) if remaining > 1 else (None, None)
        stages.append(DftStage(radix, matrix, *twiddles))
        bins = (bins[:, None] + outputs * prod(radices[:index])).ravel()
    output_indices = np.unique(np.minimum(bins, frame - bins), return_index=True)[1]
    return SpectrumPlan(
        compute_window(frame), stages, _group_bands(compute_band_filters(signal), output_indices)
    )


def _group_bands(filters: np.ndarray, output_indices: np.ndarray) -> list[BandGroup]:
    """Divide the bands so that padding each group to its widest band wastes the least."""
    starts, widths = (filters > 0).argmax(axis=1), np.count_nonzero(filters, axis=1).clip(min=1).tolist()
    positions = range(1, len(filters), -(-len(filters) // 32))
    divisions = [
        list(pairwise([0, *cuts, len(filters)]))
        for count in range(_MAX_GROUP_COUNT)
        for cuts in combinations(positions, count)
    ]
    best = min(
        divisions, key=lambda each: sum((b - a) * max(widths[a:b]) + _GROUP_COST_TAPS for a, b in each)
    )
    groups = []
    for first, end in best:
        width = max(widths[first:end])
        bins = starts[first:end, None].clip(max=filters.shape[1] - width) + np.arange(width)
        groups.append(BandGroup(output_indices[bins], np.take_along_axis(filters[first:end], bins, axis=1)))
    return groups
