"""Nearest neighbours, exact for a few queries and approximate, in about linear time, for many."""

from typing import NamedTuple

import numpy as np

NEIGHBOR_COUNT = 48
_BLOCK_ELEMENTS = 1 << 20
_MAX_EXACT_PAIRS = 1 << 28
# An inverted file: each vector is listed in its nearest cells, and a query searches its own cell.
_CELL_ROWS, _CELLS_PER_VECTOR, _KMEANS_STEPS = 768, 3, 3
# Beyond this many candidates, only the nearest of each strided bucket is ranked.
_BUCKET_COUNT = 512


class Neighbors(NamedTuple):
    """For each query, nearest first. A missing neighbour has an infinite distance."""

    indices: np.ndarray
    distances: np.ndarray


def find_neighbors(queries: np.ndarray, vectors: np.ndarray) -> Neighbors:
    if len(queries) <= _CELL_ROWS or len(queries) * len(vectors) <= _MAX_EXACT_PAIRS:
        return _search_exhaustively(queries, vectors)
    centroids = _fit_centroids(vectors)
    listed = _find_nearest_cells(vectors, centroids, _CELLS_PER_VECTOR)
    members = _group_by_cell(listed.ravel(), len(centroids))
    own_cells = listed[:, 0] if queries is vectors else _find_nearest_cells(queries, centroids, 1)[:, 0]
    shape = (len(queries), NEIGHBOR_COUNT)
    found = Neighbors(np.zeros(shape, np.int32), np.full(shape, np.inf, np.float32))
    for rows, entries in zip(_group_by_cell(own_cells, len(centroids)), members, strict=True):
        if len(rows) and len(candidates := entries // _CELLS_PER_VECTOR):
            indices, found.distances[rows] = _search_exhaustively(queries[rows], vectors[candidates])
            found.indices[rows] = candidates[indices]
    return found


def _search_exhaustively(queries: np.ndarray, vectors: np.ndarray) -> Neighbors:
    bucket_count = min(len(vectors), _BUCKET_COUNT)
    half_norms = np.einsum("ij,ij->i", vectors, vectors) / 2
    shape = (len(queries), NEIGHBOR_COUNT)
    found = Neighbors(np.zeros(shape, np.int32), np.full(shape, np.inf, np.float32))
    count = min(NEIGHBOR_COUNT, bucket_count)
    for start in range(0, len(queries), 256):
        batch = queries[start : start + 256]
        indices = _find_bucket_minima(batch, vectors, half_norms, bucket_count, count)
        # Computed again from the differences, since the dot products cancel for near-equal vectors.
        differences = vectors[indices] - batch[:, None]
        distances = np.sqrt(np.einsum("ijk,ijk->ij", differences, differences))
        order = distances.argsort(axis=1)
        found.indices[start : start + 256, :count] = np.take_along_axis(indices, order, 1)
        found.distances[start : start + 256, :count] = np.take_along_axis(distances, order, 1)
    return found


def _find_bucket_minima(
    queries: np.ndarray, vectors: np.ndarray, half_norms: np.ndarray, bucket_count: int, count: int
) -> np.ndarray:
    """Return the indices of the `count` best bucket minima. Vector i is in bucket i % `bucket_count`."""
    best = np.full((len(queries), bucket_count), np.inf, np.float32)
    starts = np.zeros(best.shape, np.int32)
    for start in range(0, len(vectors), bucket_count):
        scores = queries @ vectors[start : start + bucket_count].T
        np.subtract(half_norms[start : start + bucket_count], scores, out=scores)
        width = scores.shape[1]
        np.maximum(starts[:, :width], (scores < best[:, :width]) * np.int32(start), out=starts[:, :width])
        np.minimum(best[:, :width], scores, out=best[:, :width])
    buckets = np.argpartition(best, count - 1, axis=1)[:, :count]
    return np.take_along_axis(starts, buckets, 1) + buckets


def _fit_centroids(vectors: np.ndarray) -> np.ndarray:
    cell_count = max(_CELLS_PER_VECTOR, len(vectors) // _CELL_ROWS)
    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[: 32 * cell_count]]
    centroids = sample[:cell_count]
    for _ in range(_KMEANS_STEPS):
        cells, sums = _find_nearest_cells(sample, centroids, 1)[:, 0], centroids.copy()
        np.add.at(sums, cells, sample)
        centroids = sums / (1 + np.bincount(cells, minlength=cell_count)[:, None]).astype(np.float32)
    return centroids


def _find_nearest_cells(vectors: np.ndarray, centroids: np.ndarray, count: int) -> np.ndarray:
    half_norms, step = np.square(centroids).sum(axis=1) / 2, max(1, _BLOCK_ELEMENTS // len(centroids))
    cells = np.empty((len(vectors), count), np.int32)
    for start in range(0, len(vectors), step):
        scores = half_norms - vectors[start : start + step] @ centroids.T
        for rank in range(count):
            cells[start : start + step, rank] = nearest = scores.argmin(axis=1)
            scores[np.arange(len(scores)), nearest] = np.inf
    return cells


def _group_by_cell(cells: np.ndarray, cell_count: int) -> list[np.ndarray]:
    return np.split(np.argsort(cells, kind="stable"), np.bincount(cells, minlength=cell_count).cumsum()[:-1])
