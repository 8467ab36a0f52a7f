"""The reward, and the hard budgets."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log2
from typing import NamedTuple

from edgenas.records import CostMetrics, Rejection, RejectionReason


@dataclass(frozen=True)
class Reward:
    """score − λ·depth − μ·log2(latency / 1 ms), where a perfect score is 100."""

    depth_penalty: float = 0.0
    latency_weight: float = 0.0

    def __call__(self, normalized_score: float, costs: CostMetrics) -> float:
        latency_term = log2(costs.latency_ms) if costs.latency_ms else 0.0
        return normalized_score - self.depth_penalty * costs.depth - self.latency_weight * latency_term


class BudgetUsage(NamedTuple):
    """The fraction of its tightest budget that a network uses."""

    fraction: float
    cost_name: str = ""
    value: float = 0.0
    limit: float = 0.0
    is_flash: bool = False

    def get_rejection(self, has_latency_margin: bool = False) -> Rejection | None:
        if self.fraction <= 1:
            return None
        has_margin = has_latency_margin and self.cost_name == "latency_ms"
        reason = RejectionReason(f"over {self.cost_name}")
        return Rejection(
            reason=reason, value=self.value, limit=self.limit, has_margin=has_margin, is_flash=self.is_flash
        )


def compute_budget_usage(costs: Mapping[str, float | None], budgets: Mapping[str, float]) -> BudgetUsage:
    usages = [
        BudgetUsage(value / limit, name, value, limit, bool(costs.get("flash_bytes")))
        for name, limit in budgets.items()
        if (value := costs.get(name))
    ]
    return max(usages, default=BudgetUsage(0.0))
