"""The trials that no other trial beats on score, latency, size and RAM together."""

import math
from collections.abc import Iterable

import numpy as np

from edgenas.records import Trial


def group_by_rung(trials: Iterable[Trial]) -> dict[int, list[Trial]]:
    """Return the trials that have a score, from the lowest rung up."""
    rungs: dict[int, list[Trial]] = {}
    for trial in trials:
        if trial.status == "trained" and trial.score is not None and math.isfinite(trial.score):
            rungs.setdefault(trial.rung, []).append(trial)
    return dict(sorted(rungs.items()))


def compute_pareto_front(trials: Iterable[Trial], higher_is_better: bool) -> list[Trial]:
    """Return the front of each rung: the highest rung first, and within a rung the best score first.

    A trial that was not timed counts as slower than any that was. Exact ties are all kept.
    """
    front: list[Trial] = []
    for rung in reversed(group_by_rung(trials).values()):
        costs = np.array(
            [(t.score, t.measures.latency_ms, t.measures.size_bytes, t.measures.ram_bytes) for t in rung],
            dtype=float,
        )
        costs[np.isnan(costs)] = np.inf
        if higher_is_better:
            costs[:, 0] *= -1
        distinct, indices = np.unique(costs, axis=0, return_inverse=True)
        indices = indices.ravel()
        kept = _find_undominated(distinct)[indices]
        front += [rung[index] for index in np.argsort(indices, kind="stable") if kept[index]]
    return front


def _find_undominated(costs: np.ndarray) -> np.ndarray:
    """The rows are distinct and sorted, so a row can only be dominated by one that was kept before it."""
    kept = np.zeros(len(costs), dtype=bool)
    front = np.empty(costs.shape[::-1])
    size = 0
    for index, row in enumerate(costs):
        if not (front[:, :size] <= row[:, None]).all(axis=0).any():
            kept[index] = True
            front[:, size] = row
            size += 1
    return kept
