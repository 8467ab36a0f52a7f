"""Random search: the baseline, which ignores rewards."""

from collections.abc import Hashable, Sequence
from random import Random

from pydantic import PositiveInt

from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.replayable import ReplayableStrategy, round_up

# After this many consecutive infeasible samples, a random walk supplements sampling.
MAX_CONSECUTIVE_INFEASIBLE = 64


class RandomSearch[Candidate: Hashable](ReplayableStrategy[Candidate]):
    """Independent samples. While none is feasible, half of each batch is a walk towards the budgets."""

    def __init__(self, problem: Problem[Candidate], *, evaluations: PositiveInt | None = None) -> None:
        super().__init__(problem)
        self.evaluations = evaluations
        self.trained_count = 0
        self.infeasible_streak = 0
        self.walk_state: Outcome[Candidate] | None = None

    def propose_batch(self, rng: Random) -> list[Candidate]:
        batch_size = round_up(8, self.problem.workers)
        if self.evaluations is not None:
            batch_size = min(batch_size, self.evaluations - self.trained_count)
        step_count = self._count_walk_steps(batch_size)
        steps = (
            [self.space.mutate(self.walk_state.design, rng) for _ in range(step_count)]
            if self.walk_state
            else []
        )
        return steps + [self.space.sample(rng) for _ in range(batch_size - step_count)]

    def update_state(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        for sample in outcomes[self._count_walk_steps(len(outcomes)) :]:
            self.infeasible_streak = self.infeasible_streak + 1 if sample.reward is None else 0
        for outcome in outcomes:
            self.trained_count += outcome.reward is not None
            if outcome.reward is not None or self.walk_state is None or outcome.rank >= self.walk_state.rank:
                self.walk_state = outcome

    def _count_walk_steps(self, batch_size: int) -> int:
        return (batch_size + 1) // 2 if self.infeasible_streak >= MAX_CONSECUTIVE_INFEASIBLE else 0
