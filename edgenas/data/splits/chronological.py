"""Splits by time, with a gap between the sides."""

from dataclasses import dataclass

import numpy as np

from edgenas.data.dataset import Fold

# A period represents a class if it holds at least this fraction of the rows that it would by chance.
_MIN_REPRESENTATION = 0.25


@dataclass(frozen=True)
class ChronologicalSplitter:
    """`positions` orders the rows in time. Training rows within `gap` of a held-out row are not used."""

    positions: np.ndarray
    gap: int
    classes: np.ndarray | None

    def hold_out(self, rows: np.ndarray, fraction: float) -> Fold:
        """Hold out the latest rows."""
        return self.make_fold(rows, self._assign_periods(rows, np.array([1 - fraction])) == 1)

    def make_folds(self, rows: np.ndarray, count: int) -> list[Fold]:
        periods = self._assign_periods(rows, np.arange(1, count) / count)
        return [self.make_fold(rows, periods == period) for period in range(count)]

    def make_blocks(self, rows: np.ndarray) -> np.ndarray:
        """Return a block number for each of `rows`. Blocks are long enough to be nearly independent."""
        size = min(max(2 * self.gap, len(rows) / 20), len(rows) / 5)
        return (np.argsort(np.argsort(self.positions[rows])) // max(1, size)).astype(np.int64)

    def _assign_periods(self, rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Cut at the quantiles `edges` of all rows or, where classes follow each other, of each class."""
        order = np.argsort(self.positions[rows], kind="stable")
        quantiles = np.empty(len(rows))
        quantiles[order] = (np.arange(len(rows)) + 0.5) / len(rows)
        periods = np.searchsorted(edges, quantiles)
        if self.classes is None:
            return periods
        _, classes, sizes = np.unique(self.classes[rows], return_inverse=True, return_counts=True)
        counts = np.bincount(periods * len(sizes) + classes, minlength=(len(edges) + 1) * len(sizes))
        expected = np.outer(np.diff([0, *edges, 1]), sizes).ravel()
        is_counted = np.tile(sizes >= 10, len(edges) + 1) | (len(sizes) == 2)
        if (counts >= _MIN_REPRESENTATION * expected)[is_counted].all() and counts[: len(sizes)].all():
            return periods
        order = order[np.argsort(classes[order], kind="stable")]
        ranks = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
        quantiles[order] = (ranks + 0.5) / np.repeat(sizes, sizes)
        return np.searchsorted(edges, quantiles)

    def make_fold(self, rows: np.ndarray, is_held: np.ndarray) -> Fold:
        positions: np.ndarray = self.positions[rows]
        held: np.ndarray = np.r_[-np.inf, np.sort(positions[is_held]), np.inf]
        after = np.searchsorted(held, positions)
        distances = np.minimum(held[after] - positions, positions - held[after - 1])
        return Fold(rows[distances > self.gap], rows[is_held])
