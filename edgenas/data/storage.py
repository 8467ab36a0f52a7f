"""Large arrays: a chunk at a time, and memory-mapped from the run's cache."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from edgenas.data.limits import check_disk

_CHUNK_VALUES = 1 << 19
# Part of every cached file's name. Raise it when decoding or resizing changes.
_CACHE_FORMAT = 1


def iterate_chunks(rows: int, row_size: int) -> Iterator[slice]:
    step = max(1, _CHUNK_VALUES // max(1, row_size))
    return (slice(start, start + step) for start in range(0, rows, step))


def digest(*parts: object) -> str:
    state = hashlib.sha256()
    for part in parts:
        state.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
    return state.hexdigest()[:32]


def collect(batches: Iterable[np.ndarray], shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    whole = np.empty(shape, dtype)
    start = 0
    for batch in batches:
        whole[start : start + len(batch)] = batch
        start += len(batch)
    return whole


def cached(
    cache: Path, key: str, batches: Iterable[np.ndarray], shape: tuple[int, ...], dtype: DTypeLike
) -> np.ndarray:
    """Return the array stored under `key`, read-only. `batches` is consumed only if it is not there yet."""
    from filelock import FileLock

    path = cache / f"{digest(_CACHE_FORMAT, key, shape)}.npy"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            _write(path, batches, shape, np.dtype(dtype))
    return np.load(path, mmap_mode="r")


def _write(path: Path, batches: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> None:
    check_disk(np.prod(shape, dtype=float) * dtype.itemsize, path.parent)
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for batch in batches:
                file.write(np.ascontiguousarray(batch, dtype).data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def gather(pieces: list[tuple[np.ndarray, np.ndarray]], cache: Path, key: str) -> np.ndarray:
    """Concatenate ascending rows of several arrays. The result is memory-mapped if the first is."""
    first, first_rows = pieces[0]
    if len(pieces) == 1 and len(first_rows) == len(first):
        return first
    shape = (sum(len(rows) for _, rows in pieces), *first.shape[1:])
    batches = (
        array[rows[chunk]] for array, rows in pieces for chunk in iterate_chunks(len(rows), first[0].size)
    )
    if isinstance(first, np.memmap):
        return cached(cache, key, batches, shape, first.dtype)
    return collect(batches, shape, first.dtype)


def compute_row_hashes(rows: np.ndarray) -> np.ndarray:
    """64 bits for each row, equal where the bytes are: a random linear form of the row's 32-bit words."""
    size = rows[0].nbytes
    factors = np.random.default_rng(0).integers(0, 2**64, -(-size // 4), dtype=np.uint64)
    hashes = np.empty(len(rows), np.uint64)
    for chunk, block in _iterate_byte_rows(rows, 4):
        np.einsum("ij,j->i", block.view(np.uint32), factors, out=hashes[chunk])
    return hashes


def compute_format_1_hashes(rows: np.ndarray) -> np.ndarray:
    """Return the slower hashes from which the fingerprints of runs in format 1 were made."""
    salts = np.random.default_rng(0).integers(0, 2**64, -(-rows[0].nbytes // 8), dtype=np.uint64)
    hashes = np.empty(len(rows), np.uint64)
    for chunk, block in _iterate_byte_rows(rows, 8):
        # SplitMix64's finaliser on each salted word.
        mixed = block.view(np.uint64) ^ salts
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            mixed ^= mixed >> np.uint64(shift)
            mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(31)
        hashes[chunk] = mixed.sum(axis=1)
    return hashes


def _iterate_byte_rows(rows: np.ndarray, alignment: int) -> Iterator[tuple[slice, np.ndarray]]:
    size = rows[0].nbytes
    for chunk in iterate_chunks(len(rows), size):
        block = np.ascontiguousarray(rows[chunk]).reshape(-1).view(np.uint8).reshape(-1, size)
        yield chunk, np.pad(block, ((0, 0), (0, -size % alignment))) if size % alignment else block
