"""Simulated annealing."""

import math
from collections.abc import Hashable, Sequence
from random import Random
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.replayable import ReplayableStrategy

# Below this fraction of its initial temperature a chain stops moving, so it is reheated.
REHEAT_FRACTION = 1e-4
# While infeasible, a candidate with 5% more budget use is accepted with a probability of about 1/3.
BUDGET_USE_EXPONENT = 20


class SimulatedAnnealing[Candidate: Hashable](ReplayableStrategy[Candidate]):
    """One chain; each worker evaluates a neighbor of its state. `temperature` is in units of reward."""

    def __init__(
        self,
        problem: Problem[Candidate],
        *,
        temperature: PositiveFloat = 1.0,
        cooling: Annotated[float, Field(gt=0, le=1)] = 0.97,
        iterations: PositiveInt | None = None,
    ) -> None:
        super().__init__(problem)
        self.initial_temperature = self.temperature = temperature
        self.cooling = cooling
        self.iterations = iterations
        self.iteration = 0
        self.current: Outcome[Candidate] | None = None

    def propose_batch(self, rng: Random) -> list[Candidate]:
        batch_size = self.problem.workers
        if self.iterations is not None:
            batch_size = min(batch_size, self.iterations - self.iteration)
        if self.current is None:
            return [self.space.sample(rng) for _ in range(batch_size)]
        return [self.space.mutate(self.current.design, rng) for _ in range(batch_size)]

    def update_state(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        for outcome in outcomes:
            if self._should_accept(outcome):
                self.current = outcome
            if outcome.reward is not None:
                self.iteration += 1
                self.temperature *= self.cooling
            if self.temperature < REHEAT_FRACTION * self.initial_temperature:
                self.temperature = self.initial_temperature

    def figures(self) -> dict[str, float]:
        return {"temperature": self.temperature}

    def _should_accept(self, outcome: Outcome[Candidate]) -> bool:
        current = self.current
        if current is None or outcome.rank >= current.rank:
            return True
        if current.reward is None:
            # Accepting a slightly higher budget use lets the chain escape an infeasible local minimum.
            return self.rng.random() < (current.budget_use / outcome.budget_use) ** BUDGET_USE_EXPONENT
        if outcome.reward is None:
            return False
        return self.rng.random() < math.exp((outcome.reward - current.reward) / self.temperature)
