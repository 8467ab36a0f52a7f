"""Fits positive unit costs to measured totals."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

# Standard deviations of logarithms: of a timing, then of the prior on all costs jointly, on one family
# of costs, and on one cost.
NOISE_STD = 0.04
DEVICE_STD, FAMILY_STD, COST_STD = 10.0, 0.7, 0.7
MAX_STEPS = 40


class CostFit(NamedTuple):
    costs: dict[str, float]
    loss: float


def fit_costs(
    counts: Sequence[Mapping[str, float]], totals: Sequence[float], prior: Mapping[str, float]
) -> CostFit:
    """Minimize the Huber loss of the log error, by Gauss-Newton steps on the logarithms of the costs.

    Costs are regularized toward a multiple of `prior`, so one that the data does not constrain stays
    plausible. Keys with the same suffix, such as conv_mac and linear_mac, form a correlated family, as do
    the keys without a suffix. Every search calls this, and importing scipy.optimize would add 0.4 s.
    """
    prior_costs = np.array(list(prior.values()))
    design = np.array([[row.get(key, 0) for key in prior] for row in counts]) * prior_costs
    log_totals, penalty = np.log(totals), _make_penalty_matrix(tuple(prior))
    log_factors = np.full(len(prior), np.median(log_totals - np.log(design.sum(axis=1))))
    for _ in range(MAX_STEPS):
        terms = design * np.exp(log_factors)
        predicted = terms.sum(axis=1)
        residuals, jacobian = log_totals - np.log(predicted), terms / predicted[:, None]
        weighted = jacobian.T * (NOISE_STD / np.maximum(np.abs(residuals), NOISE_STD))
        step = np.linalg.solve(weighted @ jacobian + penalty, weighted @ residuals - penalty @ log_factors)
        log_factors += np.clip(step, -0.5, 0.5)
        if np.abs(step).max() < 0.01:
            break
    errors = np.abs(log_totals - np.log(design @ np.exp(log_factors)))
    huber = np.where(errors < NOISE_STD, errors**2, NOISE_STD * (2 * errors - NOISE_STD)).sum()
    costs = (float(f"{cost:.4g}") for cost in prior_costs * np.exp(log_factors))
    return CostFit(dict(zip(prior, costs, strict=True)), float(huber + log_factors @ penalty @ log_factors))


@cache
def _make_penalty_matrix(keys: tuple[str, ...]) -> np.ndarray:
    families = np.array([key.rpartition("_")[2] if "_" in key else "" for key in keys])
    covariance = (
        DEVICE_STD**2 + FAMILY_STD**2 * (families[:, None] == families) + COST_STD**2 * np.eye(len(keys))
    )
    return NOISE_STD**2 * np.linalg.inv(covariance)
