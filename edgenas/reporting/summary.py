"""The first screen: the best network so far, and each budget beside the value it bounds."""

from dataclasses import dataclass

from edgenas.records import CostMetrics, Trial
from edgenas.reporting.formatting import MEASURES, get_cost_name
from edgenas.reporting.view import RunView


@dataclass(frozen=True)
class BudgetUse:
    measure: str
    name: str
    value: float | None
    budget: float | None

    @property
    def fraction(self) -> float | None:
        return None if self.value is None or self.budget is None else self.value / self.budget


def find_nearest_miss(run: RunView) -> Trial | None:
    """Return the proposal that used the least of its tightest budget, if every proposal broke one."""

    def compute_max_budget_fraction(trial: Trial) -> float:
        fractions = [(getattr(trial.measures, name) or 0) / limit for name, limit in run.budgets.items()]
        return max(fractions, default=0.0)

    nearest = min(run.trials, key=compute_max_budget_fraction, default=None)
    return nearest if nearest and compute_max_budget_fraction(nearest) > 1 else None


def list_budget_uses(
    run: RunView, measures: CostMetrics | None, latency_source: str | None
) -> list[BudgetUse]:
    """Return every measure that has a value or a budget, those with a budget first."""
    uses = [
        BudgetUse(
            measure,
            get_cost_name(measure, latency_source, bool(measures and measures.flash_bytes)),
            getattr(measures, measure) if measures else None,
            run.budgets.get(measure),
        )
        for measure in MEASURES
    ]
    known = [use for use in uses if use.value is not None or use.budget is not None]
    return sorted(known, key=lambda use: use.budget is None)
