"""Cuts a signal that arrives in blocks into windows, in constant memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgenas.data.signals.audio import fit_to_length
from edgenas.specs import AudioSpec, SignalSpec

# The most values in a block that is read from a file or an array.
BLOCK_VALUES = 1 << 18


class Block(NamedTuple):
    """Consecutive samples of a recording."""

    # float32 T x C
    values: np.ndarray
    # Of each sample, from the start of the recording.
    times: np.ndarray
    # Changes at each gap in time and each new group. No window spans two segments.
    segment: int = 0


class Stream(NamedTuple):
    name: str
    blocks: Iterator[Block]
    # The recording's samples a second. If it is None, `Block.times` counts samples.
    sample_rate: float | None
    # The model's samples for each sample of the recording.
    rate_ratio: float = 1.0


class WindowBatch(NamedTuple):
    # N x the model's input shape. It may be a view with overlapping rows.
    inputs: np.ndarray
    # Of the middle of each window.
    times: np.ndarray


def cut_segment(
    blocks: Iterable[Block], spec: SignalSpec, hop: int, rate_ratio: float = 1.0
) -> Iterator[WindowBatch]:
    """Yield a window every `hop` samples at the model's rate. Clips and whole files are padded if short."""
    length, is_audio = spec.shape[-1], isinstance(spec, AudioSpec)
    values, times = np.empty((0, 1 if is_audio else spec.shape[0]), np.float32), np.empty(0)
    # The index in `values` of the next window. It is past the end while a hop skips samples.
    start, window_count = 0, 0
    for block in blocks if rate_ratio == 1 else _resample_blocks(blocks, rate_ratio):
        values = np.concatenate([values, block.values.clip(-1, 1) if is_audio else block.values])
        times = np.concatenate([times, block.times])
        if len(values) - start >= length:
            windows = sliding_window_view(values[start:], length, axis=0)[::hop]
            middles = times[start + length // 2 :: hop][: len(windows)]
            yield WindowBatch(windows[:, 0] if is_audio else windows, middles)
            start, window_count = start + hop * len(windows), window_count + len(windows)
        values, times, start = values[start:], times[start:], max(0, start - len(values))
    if window_count or not len(values):
        return
    if isinstance(spec, AudioSpec):
        yield WindowBatch(fit_to_length(values.T, length), times[[len(times) // 2]])
    elif spec.is_whole_file:
        padded = np.pad(values.T, ((0, 0), (0, length - len(values))), "edge")
        yield WindowBatch(padded[None], times[[len(times) // 2]])


def _resample_blocks(blocks: Iterable[Block], ratio: float) -> Iterator[Block]:
    """Each output sample gets the time of the input sample at or before it."""
    import soxr

    resampler, origin = None, np.empty(0)
    # `times` starts at the input sample with the index `dropped_count`.
    times, dropped_count, output_count = np.empty(0), 0, 0

    def resample(values: np.ndarray, is_last: bool) -> Block:
        nonlocal times, dropped_count, output_count
        assert resampler
        # The filter takes what precedes the signal as zero, so an offset would bend its start.
        output = resampler.resample_chunk(np.ascontiguousarray(values - origin), is_last) + origin
        sources = ((output_count + np.arange(len(output) + 1)) / ratio).astype(np.int64) - dropped_count
        sources = sources.clip(max=len(times) - 1)
        block = Block(output, times[sources[:-1]])
        times, dropped_count = times[sources[-1] :], dropped_count + sources[-1]
        output_count += len(output)
        return block

    for block in blocks:
        if resampler is None:
            resampler, origin = soxr.ResampleStream(1, ratio, block.values.shape[1]), block.values[:1].copy()
        times = np.concatenate([times, block.times])
        yield resample(block.values, False)
    if resampler:
        yield resample(origin[:0], True)
