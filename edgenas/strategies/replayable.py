"""The base of the built-in strategies: `ask` has no side effects, so `replay` only calls `tell`."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from random import Random

from edgenas.strategies.base import Outcome, Problem, Strategy


class ReplayableStrategy[Candidate: Hashable](Strategy[Candidate]):
    """`propose_batch` draws from its `rng` and keeps no state; only `update_state` uses `self.rng`."""

    def __init__(self, problem: Problem[Candidate]) -> None:
        super().__init__(problem)
        self.batch_count = 0

    @abstractmethod
    def propose_batch(self, rng: Random) -> Sequence[Candidate]: ...

    @abstractmethod
    def update_state(self, outcomes: Sequence[Outcome[Candidate]]) -> None: ...

    def ask(self) -> Sequence[Candidate]:
        return self.propose_batch(Random(f"{self.problem.seed}/{self.batch_count}"))

    def tell(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        self.update_state(outcomes)
        self.batch_count += 1

    def replay(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        self.tell(outcomes)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def get_rank[Candidate: Hashable](outcome: Outcome[Candidate]) -> tuple[bool, float]:
    return outcome.rank


def select_top_k[Candidate: Hashable](
    outcomes: Sequence[Outcome[Candidate]], k: int
) -> list[Outcome[Candidate]]:
    """Return the `k` best outcomes with distinct candidates, best first. Ties keep their order."""
    distinct = {outcome.design: outcome for outcome in outcomes}
    return sorted(distinct.values(), key=get_rank, reverse=True)[:k]
