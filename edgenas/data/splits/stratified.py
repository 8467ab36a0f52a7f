"""Stratified draws of whole groups: sets of rows that must stay on one side of a split."""

from dataclasses import dataclass

import numpy as np

from edgenas.data.dataset import Fold

# A few large groups rarely give every class its fraction at the first draw.
_FEW_GROUPS = 2000
_DRAWS = 20


@dataclass(frozen=True)
class StratifiedGroupSplitter:
    """`groups` and `strata` hold a number for each row. If `are_classes`, every stratum trains."""

    groups: np.ndarray
    strata: np.ndarray
    are_classes: bool
    random: np.random.Generator

    def hold_out(self, rows: np.ndarray, fraction: float) -> Fold:
        return self._make_fold(rows, self._draw(rows, fraction))

    def make_folds(self, rows: np.ndarray, count: int) -> list[Fold]:
        folds = []
        unassigned = np.ones(len(rows), bool)
        for left in range(count, 0, -1):
            held = unassigned.copy()
            if left > 1 and unassigned.any():
                held[unassigned] = self._draw(rows[unassigned], 1 / left)
            unassigned &= ~held
            folds.append(self._make_fold(rows, held))
        return folds

    def _make_fold(self, rows: np.ndarray, held: np.ndarray) -> Fold:
        groups, strata = self.groups[rows], self.strata[rows]
        if self.are_classes:
            for stratum in np.setdiff1d(strata[held], strata[~held]):
                if held[strata == stratum].all():
                    held = held & (groups != groups[strata == stratum][0])
        return Fold(rows[~held], rows[held])

    def _draw(self, rows: np.ndarray, fraction: float) -> np.ndarray:
        _, groups, sizes = np.unique(self.groups[rows], return_inverse=True, return_counts=True)
        _, strata, totals = np.unique(self.strata[rows], return_inverse=True, return_counts=True)
        # A group is drawn with the rarest stratum that it holds.
        rarity = np.argsort(np.argsort(totals, kind="stable"))
        buckets = np.full(len(sizes), len(totals))
        np.minimum.at(buckets, groups, rarity[strata])

        def measure_imbalance(held: np.ndarray) -> float:
            fractions = np.bincount(strata[held], minlength=len(totals)) / totals
            return float(np.square(fractions - fraction).mean() + (fractions == 0).mean())

        draws = _DRAWS if len(sizes) < min(_FEW_GROUPS, len(rows)) else 1
        return min(
            (self._pick(buckets, sizes, fraction)[groups] for _ in range(draws)), key=measure_imbalance
        )

    def _pick(self, buckets: np.ndarray, sizes: np.ndarray, fraction: float) -> np.ndarray:
        shuffled = self.random.permutation(len(sizes))
        order = shuffled[np.argsort(buckets[shuffled], kind="stable")]
        picked = np.zeros(len(sizes), bool)
        deficit = 0.0
        for bucket in np.split(order, np.flatnonzero(np.diff(buckets[order])) + 1):
            quota = fraction * sizes[bucket].sum()
            deficit += quota
            fitting = bucket[sizes[bucket] <= 2 * max(deficit, quota)]
            count = np.count_nonzero(sizes[fitting].cumsum() - sizes[fitting] / 2 < deficit)
            taken = fitting[:count] if count or len(bucket) < 3 else bucket[[sizes[bucket].argmin()]]
            picked[taken] = True
            deficit -= sizes[taken].sum()
        if not picked.any():
            picked[shuffled[sizes[shuffled].argmin()]] = True
        return picked
