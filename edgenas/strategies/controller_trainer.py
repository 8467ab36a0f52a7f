"""Trains the default hybrid's controller on elite candidates: a short search has too few for REINFORCE."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING

import numpy as np

from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.surrogate import fit_posterior

if TYPE_CHECKING:
    from edgenas.strategies.controller import Controller

ELITE_COUNT = 8
OFFSPRING_COUNT = 80
EXAMPLE_COUNT = 16
STEP_COUNT = 8
ENTROPY_WEIGHT = 0.3
KAPPA = 1.0


class ControllerTrainer[Candidate: Hashable]:
    """Trains a new controller on the best `outcomes` and their feasible offspring with the highest UCB.

    Training is deferred until `sample` is called, so replaying a history trains no controller.
    """

    def __init__(
        self,
        problem: Problem[Candidate],
        backbone: str,
        use_surrogate: bool,
        outcomes: Sequence[Outcome[Candidate]],
    ) -> None:
        """`outcomes` must be sorted best first."""
        self.problem = problem
        self.backbone = backbone
        self.use_surrogate = use_surrogate
        self.outcomes = outcomes
        trained = [outcome.design for outcome in outcomes if outcome.reward is not None]
        self.elite = (trained[: (len(trained) + 1) // 2] or list(problem.starting_points))[:ELITE_COUNT]
        self._budget_uses: list[float] = []
        self._examples: list[Candidate] = []
        self._controller: Controller[Candidate] | None = None

    def sample(self, count: int, rng: Random) -> list[Candidate]:
        from edgenas.strategies.controller import Controller

        # Retrain if a new budget estimate changes the examples, so that the controller always equals
        # the one that a resumed search would build.
        budget_uses = [
            self.problem.budget_use(d) for d in (*self._offspring, *(o.design for o in self.outcomes))
        ]
        examples = (
            self._examples
            if self._controller and budget_uses == self._budget_uses
            else self._select_examples()
        )
        if self._controller is None or examples != self._examples:
            self._controller = Controller(self.problem.space, self.backbone, self.problem.seed)
            self._controller.update_policy(
                examples, np.linspace(1.5, 0.5, len(examples)), ENTROPY_WEIGHT, STEP_COUNT
            )
        self._budget_uses, self._examples = budget_uses, examples
        return self._controller.sample(count, rng)

    def get_metrics(self) -> dict[str, float]:
        return {"entropy": self._controller.entropy} if self._controller else {}

    @cached_property
    def _offspring(self) -> list[Candidate]:
        space, rng = self.problem.space, Random(self.problem.seed)
        children = [
            space.crossover(rng.choice(self.elite), rng.choice(self.elite), rng)
            for _ in range(OFFSPRING_COUNT)
        ]
        mutants = dict.fromkeys(space.mutate(child, rng) for child in children)
        return [candidate for candidate in mutants if candidate not in self.elite]

    def _select_examples(self) -> list[Candidate]:
        feasible = [candidate for candidate in self._offspring if self.problem.budget_use(candidate) <= 1]
        if self.use_surrogate and (posterior := fit_posterior(self.problem, self.outcomes, feasible)):
            feasible = [feasible[index] for index in np.argsort(-posterior.compute_ucb(KAPPA), kind="stable")]
        return [*self.elite, *feasible][:EXAMPLE_COUNT]
