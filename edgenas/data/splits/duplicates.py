"""Finds near-duplicates: samples that are far closer to each other than their surroundings explain."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from edgenas.data.splits.embeddings import Embedding, list_orientations
from edgenas.data.splits.neighbors import find_neighbors
from edgenas.data.splits.similarity import measure_disagreement

# A neighbour is a near-duplicate if so few unrelated samples are expected at its distance.
_MAX_EXPECTED_COUNT, _MAX_DISTANCE_RATIO, _MIN_JUMP = 1e-3, 0.8, 1.35
# A probe decides whether all samples are searched. Rarer near-duplicates hardly move a score.
_PROBE_COUNT, _ORIENTATION_PROBE_COUNT, _MAX_EXHAUSTIVE_QUERIES = 80, 8, 768
_MIN_FRACTION, _MIN_LARGE_FRACTION, _MIN_CLASS_FRACTION, _MIN_ORIENTATION_FRACTION = 0.02, 0.07, 0.3, 0.25
_LARGE_ROW_COUNT = 10_000
# Unit vectors of images, at correlations of 0.92 and 0.72.
_FRAME_DISTANCE, _CONSECUTIVE_DISTANCE = 0.4, 0.75


class Matches(NamedTuple):
    """Each query's neighbours, nearest first, and which of them are its near-duplicates."""

    queries: np.ndarray
    neighbors: np.ndarray
    distances: np.ndarray
    is_duplicate: np.ndarray

    def get_pairs(self, mask: np.ndarray | None = None) -> np.ndarray:
        rows, columns = np.nonzero(self.is_duplicate if mask is None else mask)
        return np.stack([self.queries[rows], self.neighbors[rows, columns]])


class DuplicateFinder:
    """`labels` has one entry for each row of `embedding`."""

    def __init__(self, embedding: Embedding, labels: np.ndarray, are_classes: bool, is_table: bool) -> None:
        self._embedding, self._labels = embedding, labels
        self._are_classes, self._is_table = are_classes, is_table

    def find_pairs(self, queries: np.ndarray) -> list[np.ndarray]:
        """Return 2 x K arrays of `queries` and their near-duplicates. Later arrays are less certain."""
        is_exhaustive = len(queries) <= _MAX_EXHAUSTIVE_QUERIES
        probe = self._match(queries if is_exhaustive else self._draw_probes(queries, _PROBE_COUNT))
        # The frames of a video form a chain, whose links are all short and do not stand out.
        has_frames = bool(self._embedding.dct_side) and np.median(probe.distances[:, 0]) < _FRAME_DISTANCE
        pairs, frames = [np.empty((2, 0), np.int64)], []
        if is_exhaustive or has_frames or self._are_common(probe, queries):
            matches = probe if is_exhaustive else self._match(queries)
            pairs += [matches.get_pairs()] if self._leaks_labels(matches) else []
            frames += [matches.get_pairs(matches.distances < _FRAME_DISTANCE)] if has_frames else []
        for orientation in self._orientations:
            pairs.append(self._match(queries, orientation).get_pairs())
        return [np.hstack(pairs), *frames]

    def find_consecutive_pairs(self, row_count: int) -> np.ndarray | None:
        """Return the similar neighbours in file order, if they are far more common than among other rows."""

        def is_close(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            cosines = np.einsum("ij,ij->i", self._embedding.vectors[first], self._embedding.vectors[second])
            return cosines > 1 - _CONSECUTIVE_DISTANCE**2 / 2

        rows = np.random.default_rng(0).integers(row_count - 1, size=500)
        ordered = rows[np.argsort(self._labels[rows], kind="stable")]
        if is_close(rows, rows + 1).mean() < max(0.1, 4 * is_close(ordered[1:], ordered[:-1]).mean()):
            return None
        blocks = np.array_split(np.arange(row_count - 1), row_count // 10_000 + 1)
        rows = np.concatenate([block[is_close(block, block + 1)] for block in blocks])
        return np.stack([rows, rows + 1])

    def _draw_probes(self, queries: np.ndarray, count: int) -> np.ndarray:
        """Half are drawn evenly from the classes, because a rare class is the one that gets augmented."""
        random = np.random.default_rng(0)
        pool = queries[random.integers(len(queries), size=200 * count)]
        if not self._are_classes:
            return np.unique(pool[:count])
        weights = 1 / np.bincount(self._labels[pool])[self._labels[pool]]
        return np.union1d(pool[: count // 2], random.choice(pool, count // 2, p=weights / weights.sum()))

    @cached_property
    def _orientations(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the mirrors and quarter turns to search, if many probes have a copy in any of them."""
        if not (orientations := list_orientations(self._embedding)):
            return []
        probes = self._draw_probes(np.arange(len(self._labels)), _ORIENTATION_PROBE_COUNT)
        turned = [self._embedding.vectors[probes][:, order] * signs for order, signs in orientations]
        found = self._match(np.tile(probes, len(turned)), vectors=np.concatenate(turned)).is_duplicate
        hits = found.any(axis=1).reshape(len(turned), -1)
        if hits.any(axis=0).mean() < _MIN_ORIENTATION_FRACTION:
            return []
        return (
            orientations
            if len(self._labels) < _LARGE_ROW_COUNT
            else list(compress(orientations, hits.any(axis=1)))
        )

    def _match(
        self,
        queries: np.ndarray,
        orientation: tuple[np.ndarray, np.ndarray] | None = None,
        vectors: np.ndarray | None = None,
    ) -> Matches:
        everything = self._embedding.vectors
        if vectors is None:
            vectors = everything if len(queries) == len(everything) else everything[queries]
            vectors = vectors[:, orientation[0]] * orientation[1] if orientation else vectors
        neighbors, distances = find_neighbors(vectors, everything)
        distances[neighbors == queries[:, None]] = np.inf
        order = distances.argsort(axis=1, kind="stable")[:, : min(distances.shape[1], len(everything)) - 1]
        neighbors, distances = (np.take_along_axis(each, order, 1) for each in (neighbors, distances))
        is_duplicate = _flag_duplicates(distances) & (distances < self._embedding.max_distance)
        return Matches(queries, neighbors, distances, is_duplicate)

    def _are_common(self, probe: Matches, queries: np.ndarray) -> bool:
        """Return a few hits in the first `probe` are confirmed by a larger one."""
        if probe.is_duplicate.any(axis=1).sum() < 2 or not self._leaks_labels(probe):
            return False
        probe = self._match(self._draw_probes(queries, 3 * _PROBE_COUNT))
        is_flagged = probe.is_duplicate.any(axis=1)
        if is_flagged.mean() >= (
            _MIN_FRACTION if len(self._labels) < _LARGE_ROW_COUNT else _MIN_LARGE_FRACTION
        ):
            return True
        classes = self._labels[probe.queries] if self._are_classes else np.zeros(len(is_flagged), np.int64)
        counts = np.bincount(classes, is_flagged)
        return bool(((counts >= 4) & (counts >= _MIN_CLASS_FRACTION * np.bincount(classes))).any())

    def _leaks_labels(self, matches: Matches) -> bool:
        """Discrete columns put unrelated rows close together. Copies also agree in label, unlike those."""
        if not self._is_table or not matches.is_duplicate.any():
            return bool(matches.is_duplicate.any())
        is_next = np.diff(matches.is_duplicate.astype(np.int8), axis=1, prepend=0) < 0
        copies, others = matches.get_pairs(), matches.get_pairs(is_next)
        disagreements = [
            measure_disagreement(self._labels, first, second, self._are_classes) if len(first) else 0.0
            for first, second in (copies, others)
        ]
        return disagreements[0] < 0.3 * disagreements[1] - 0.2 * self._are_classes / others.shape[1] ** 0.5


def merge_groups(
    row_count: int, groupings: Sequence[np.ndarray], pairs: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Return the connected components of rows that share a key in any of `groupings`, or are paired."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = list(pairs)
    for keys in groupings:
        _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        edges.append(np.stack([np.arange(len(keys)), first[codes]]))
    sources, targets = np.hstack(edges)
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), (row_count, row_count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _flag_duplicates(distances: np.ndarray) -> np.ndarray:
    """The farther half of each row gives the local density and dimension, and so the expected counts."""
    count = distances.shape[1]
    logs = np.log(np.clip(distances, 1e-6, 1e30))
    middle, outer = logs[:, count // 2 : count // 2 + 1], logs[:, -1:]
    dimension = np.log(count / (count // 2 + 1)) / (outer - middle + 1e-9)
    # One row's estimate is noisy, and too low a dimension hides its copies.
    dimension = np.maximum(dimension, 0.9 * np.median(dimension))
    is_unexpected = (logs - middle) * dimension < np.log(_MAX_EXPECTED_COUNT / (count // 2 + 1))
    is_duplicate = is_unexpected & (logs - middle < np.log(_MAX_DISTANCE_RATIO))
    # A set of copies that reaches into the farther half ends with a jump instead.
    jumps = np.diff(logs[:, count // 2 :], axis=1) > np.log(_MIN_JUMP)
    ends = np.where(jumps.any(axis=1), count - 1 - jumps[:, ::-1].argmax(axis=1), 0)
    return (is_duplicate | (np.arange(count) < ends[:, None])) & np.isfinite(distances[:, -1:])
