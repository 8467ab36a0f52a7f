"""Keeping windows that share samples on one side of a split."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgenas.data.samples import Reading, Samples
from edgenas.data.storage import compute_row_hashes
from edgenas.specs import SensorSpec

_BLOCKS_PER_CLASS = 12
_PROBED_WINDOWS = 100
_PROBED_STEPS = 4
_MAX_HOP_CANDIDATES = 8


class Recordings(NamedTuple):
    """For each window of all parts: the recording that it was cut from, and its index there."""

    keys: np.ndarray
    positions: np.ndarray
    # The number of consecutive windows that hold any one sample.
    span: int


def find_recordings(reading: Reading, sensor: SensorSpec) -> Recordings | None:
    """Return None if the training windows are all independent."""
    keys, positions, hops, key_count = list[np.ndarray](), [], [], 0
    for samples in reading.parts.values():
        found = find_part_recordings(samples, sensor)
        if not keys and not found[2]:
            return None
        keys.append(found[0] + key_count)
        positions.append(found[1])
        hops.append(found[2])
        key_count = keys[-1].max() + 1
    return Recordings(np.concatenate(keys), np.concatenate(positions), -(-sensor.length // hops[0]))


def find_part_recordings(samples: Samples, sensor: SensorSpec) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each window's recording, its index there, and the hop, which is 0 for independent windows."""
    indices = np.arange(len(samples))
    if samples.recordings is not None and sensor.hop:
        return (
            samples.recordings,
            indices - np.searchsorted(samples.recordings, samples.recordings),
            sensor.hop,
        )
    return _chain_windows(samples.inputs) or (indices, 0 * indices, 0)


def cut_blocks(
    keys: np.ndarray, positions: np.ndarray, span: int, strata: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's contiguous block, and the windows that do not reach into the next block."""
    size = max(2 * span, int(np.unique(strata, return_counts=True)[1].min()) // _BLOCKS_PER_CLASS)
    blocks = keys * (positions.max() // size + 1) + positions // size
    usable = (positions % size <= size - span) | ~np.isin(blocks + 1, blocks[positions >= size])
    return blocks, np.flatnonzero(usable)


def _chain_windows(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray, int] | None:
    """For `windows` in any order, return the recording of each, its index there, and the hop."""
    for hop in _find_likely_hops(windows):
        before = _find_predecessors(windows, hop)
        first = np.arange(len(windows))
        linked = before != first
        if linked.mean() > 0.1:
            # Pointer jumping: each round doubles the distance covered towards the first window.
            offsets = linked.astype(np.int64)
            for _ in range(len(windows).bit_length()):
                offsets, before = offsets + offsets[before], before[before]
            # A periodic signal can close a chain into a cycle, whose windows have no first one.
            is_cycle = linked[before]
            return np.where(is_cycle, first, before), np.where(is_cycle, 0, offsets), hop
    return None


def _find_likely_hops(windows: np.ndarray) -> list[int]:
    """Return offsets at which the start of one window often occurs inside another."""
    if windows.shape[2] <= _PROBED_STEPS:
        return []
    starts = compute_row_hashes(windows[:, :, :_PROBED_STEPS])
    probed = windows[:: max(1, len(windows) // _PROBED_WINDOWS)]
    votes = np.zeros(windows.shape[2] - _PROBED_STEPS + 1)
    starts.sort()
    for window in probed:
        pieces = sliding_window_view(window, _PROBED_STEPS, axis=1).transpose(1, 0, 2)
        hashes = compute_row_hashes(pieces)
        found = starts[np.searchsorted(starts, hashes) % len(starts)] == hashes
        votes += found & np.ptp(pieces, axis=2).any(axis=1)
    votes[0] = 0
    likely = np.flatnonzero(votes > max(0.1 * len(probed), 0.7 * votes.max()))
    return likely[:_MAX_HOP_CANDIDATES].tolist()


def _find_predecessors(windows: np.ndarray, hop: int) -> np.ndarray:
    """Return the window that ends as each one starts, or the window itself."""
    heads, tails = compute_row_hashes(windows[:, :, :-hop]), compute_row_hashes(windows[:, :, hop:])
    order = np.argsort(tails, kind="stable")
    before = order[np.searchsorted(tails[order], heads) % len(order)]
    # A flat stretch matches every other one, and says nothing of where it was cut from.
    varies = np.ptp(windows[:, :, :-hop], axis=2).any(axis=1)
    return np.where((tails[before] == heads) & varies, before, np.arange(len(windows)))
