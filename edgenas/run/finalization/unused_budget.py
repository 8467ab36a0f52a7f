"""Explains why an exported model leaves much of its latency budget unused."""

from collections.abc import Iterable

from edgenas.architecture.architecture import Architecture
from edgenas.records import CostMetrics, Trial
from edgenas.reporting.formatting import MEASURES
from edgenas.run.constraints import ConstraintChecker
from edgenas.tuning.objective import compute_budget_usage

# A limit is binding if this fraction of it is used.
_BINDING_FRACTION = 0.8


def explain_unused_latency(
    checker: ConstraintChecker,
    exported: Trial,
    costs: CostMetrics,
    trials: Iterable[Trial],
    cost_fraction: float,
) -> str | None:
    """`cost_fraction` is the model's training cost over the highest that the run's time allows."""
    if "latency_ms" not in checker.budgets or not costs.latency_ms:
        return None
    limits = checker.get_limits(Architecture.parse(exported.architecture))
    if (fraction := costs.latency_ms / limits["latency_ms"]) >= _BINDING_FRACTION:
        return None
    tightest = compute_budget_usage(costs.__dict__, limits)
    min_latency_ms = max(costs.latency_ms, exported.measures.latency_ms or 0) / _BINDING_FRACTION
    slower = {
        trial.architecture
        for trial in trials
        if trial.status == "trained" and (trial.measures.latency_ms or 0) >= min_latency_ms
    }
    if tightest.fraction >= _BINDING_FRACTION:
        reason = f"the budget for {MEASURES.get(tightest.cost_name, tightest.cost_name)} is tighter"
    elif slower:
        reason = (
            f"it ranked above the {len(slower)} slower network{'s' * (len(slower) > 1)} that the run trained"
        )
    elif cost_fraction >= _BINDING_FRACTION:
        reason = "a larger network could not be trained in the time. More --time would allow one"
    else:
        reason = "no slower network was trained"
    return f"the model uses {fraction:.0%} of its latency budget; {reason}"
