"""The search among pruned versions of pretrained networks.

A strategy proposes plans. Each is narrowed until it fits the budgets, and trains from the same pretrained
weights as every other, so that no candidate has a head start from a parent.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import islice

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_macs, estimate_training_cost
from edgenas.architecture.pruned import PruningPlan, interpolate_widths, prune_architecture, split_stages
from edgenas.data.dataset import Dataset
from edgenas.pretrained.loading import Backbone
from edgenas.records import Trial
from edgenas.run.constraints import ConstraintChecker
from edgenas.specs import ModelSpec
from edgenas.storage.events import PretrainedStart
from edgenas.strategies.base import Outcome, Strategy, Suggestion
from edgenas.strategies.choice_space import ChoiceSpace
from edgenas.training.inheritance import align_blocks

# The factors on the hidden widths. Removing a stage does better than a lower one.
_WIDTH_FACTORS = [2 ** (-step / 5) for step in range(11)]
_MAX_REMOVED_STAGES = 3
# The image sizes at which the first layer may keep its stride, and may lose it.
_MIN_STRIDED_SIZE, _MAX_UNSTRIDED_SIZE = 48, 96
# What a short training understates a narrowed network by, for each halving of its MACs.
_POINTS_PER_HALVING, _MAX_HALVINGS = 8, 1
# A pretrained network needs fewer samples, so each may cost this many times as much.
PRETRAINED_COST_FACTOR = 3


def compute_narrowing_bonus(backbone: Backbone, trial: Trial, model_spec: ModelSpec) -> float:
    """Return the points that a narrowed network is expected to regain in the final training."""
    architecture = Architecture.parse(trial.architecture)
    block_map = align_blocks(backbone.architecture, architecture)
    full_macs, macs = (
        count_macs(each.lower(model_spec))
        for each in (interpolate_widths(backbone.architecture, architecture, block_map, 0), architecture)
    )
    return _POINTS_PER_HALVING * min(math.log2(full_macs / macs), _MAX_HALVINGS) / (1 + trial.rung)


class PlanResolver:
    """Turns a plan into the widest architecture that fits."""

    def __init__(
        self,
        backbones: Mapping[str, Backbone],
        dataset: Dataset,
        checker: ConstraintChecker,
        max_training_cost: float,
    ) -> None:
        self._backbones, self._model_spec = backbones, dataset.model_spec
        self._checker, self._max_training_cost = checker, max_training_cost
        self._prune = cache(
            lambda plan, factor: prune_architecture(backbones[plan.backbone].architecture, plan, factor)
        )
        stage_count = min(len(split_stages(each.architecture)) for each in backbones.values())
        side = max(self._model_spec.input.shape[:2])
        self._choices = (
            list(backbones),
            [size for size in dataset.input_sizes if size >= min(side, _MIN_STRIDED_SIZE)] or [0],
            range(min(_MAX_REMOVED_STAGES, stage_count - 2) + 1),
            (1, 2, 99),
            (True,) * (side >= _MIN_STRIDED_SIZE) + (False,) * (side <= _MAX_UNSTRIDED_SIZE),
            (0.0, 0.5),
        )
        self.space = ChoiceSpace(
            PruningPlan, self._choices, lambda plan: [math.log(self._estimate_fraction(plan, 1))]
        )
        self.starting_points: dict[PruningPlan, Suggestion[Architecture]] = {}
        self._timings: dict[str, float] = {}

    def estimate_budget_fraction(self, plan: PruningPlan) -> float:
        return self._estimate_fraction(plan, _WIDTH_FACTORS[-1])

    def resolve_plan(self, plan: PruningPlan) -> Suggestion[Architecture]:
        """If no width fits, the narrowest is returned, and its trial is rejected."""
        if plan in self.starting_points:
            return self.starting_points[plan]
        candidates = list(dict.fromkeys(self._prune(plan, factor) for factor in _WIDTH_FACTORS))
        index = bisect_left(candidates, True, hi=len(candidates) - 1, key=self._fits)
        return Suggestion(candidates[index], pretrained=plan.backbone)

    def restore(self, start: PretrainedStart) -> None:
        self._checker.add_timings(start.timings)
        self.starting_points = {
            plan: Suggestion(Architecture.parse(text), pretrained=plan.backbone) for plan, text in start.plans
        }

    def find_starting_plans(self) -> PretrainedStart:
        """For each backbone, find plans at the two highest resolutions that need little narrowing."""
        names, sizes, removed_counts, _, stem_strides, _ = self._choices

        def find_deepest_plan(name: str, size: int) -> PruningPlan | None:
            # The last stage is specific to ImageNet's classes, and gains least for its cost.
            by_depth = (
                PruningPlan(name, size, count, depth, stem_strides[0], 0.0)
                for count in removed_counts[1:3] or [0]
                for depth in (99, 2)
            )
            return next((plan for plan in by_depth if self._fits(self._prune(plan, 0.5))), None)

        designs = {
            plan: self.resolve_plan(plan).design
            for name in names
            for plan in islice(filter(None, (find_deepest_plan(name, size) for size in reversed(sizes))), 2)
        }
        # A short run trains only the first few, and those that use most of the budgets tend to end best.
        by_macs = sorted(designs, key=lambda plan: -count_macs(designs[plan].lower(self._model_spec)))
        resolved = [(plan, designs[plan].text) for plan in by_macs]
        return PretrainedStart(plans=resolved, timings=list(self._timings.items()))

    def _fits(self, architecture: Architecture) -> bool:
        if (
            self._get_cost_fraction(architecture) > 1
            or self._checker.estimate_budget_fraction(architecture) > 2
        ):
            return False
        costs, rejection = self._checker.check(architecture)
        self._timings |= {architecture.text: costs.latency_ms} if costs.latency_ms else {}
        return not rejection

    def _estimate_fraction(self, plan: PruningPlan, factor: float) -> float:
        architecture = self._prune(plan, factor)
        return max(
            self._checker.estimate_budget_fraction(architecture), self._get_cost_fraction(architecture)
        )

    def _get_cost_fraction(self, architecture: Architecture) -> float:
        return estimate_training_cost(architecture.lower(self._model_spec)) / self._max_training_cost


class PlanStrategy(Strategy[Architecture]):
    """Lets a strategy over plans drive the search loop."""

    def __init__(
        self, inner: Strategy[PruningPlan], resolve_plan: Callable[[PruningPlan], Suggestion[Architecture]]
    ) -> None:
        self._inner, self._resolve_plan = inner, cache(resolve_plan)
        self._plans: list[PruningPlan] = []

    def ask(self) -> Sequence[Suggestion[Architecture]]:
        return [self._resolve_plan(plan) for plan in self._ask_plans()]

    def tell(self, outcomes: Sequence[Outcome[Architecture]]) -> None:
        pairs = zip(self._plans, outcomes, strict=True)
        self._inner.tell([Outcome(plan, each.reward, each.budget_use, each.trial) for plan, each in pairs])

    def replay(self, outcomes: Sequence[Outcome[Architecture]]) -> None:
        self._ask_plans()
        self.tell(outcomes)

    def figures(self) -> dict[str, float]:
        return self._inner.figures()

    def _ask_plans(self) -> list[PruningPlan]:
        self._plans = [plan for plan in self._inner.ask() if isinstance(plan, PruningPlan)]
        self.phase = self._inner.phase
        return self._plans
