"""Standalone Artificial Bee Colony strategies, as configured in each of the two papers."""

from collections.abc import Hashable, Sequence
from random import Random

from pydantic import PositiveInt

from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.colony import Colony, ColonyConfig
from edgenas.strategies.replayable import ReplayableStrategy

MAX_RESAMPLE_ATTEMPTS = 30


class BeeColony[Candidate: Hashable](ReplayableStrategy[Candidate]):
    """`bees` food sources, each with an employed bee, and as many onlookers."""

    def __init__(
        self,
        problem: Problem[Candidate],
        *,
        bees: PositiveInt = 20,
        limit: PositiveInt = 5,
        iterations: PositiveInt | None = None,
        patience: PositiveInt | None = None,
    ) -> None:
        super().__init__(problem)
        config = ColonyConfig(bees, bees, limit, iterations=iterations, patience=patience)
        self.colony: Colony[Candidate] = Colony(config, self.rng)

    def propose_batch(self, rng: Random) -> list[Candidate]:
        self.phase = self.colony.phase
        return self.colony.generate_candidates(self.space, rng)

    def update_state(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        self.colony.tell(outcomes)


class HiveNas[Candidate: Hashable](ReplayableStrategy[Candidate]):
    """A small colony that counts every visit towards `limit`, and resamples visited candidates."""

    def __init__(
        self,
        problem: Problem[Candidate],
        *,
        employed: PositiveInt = 3,
        onlookers: PositiveInt = 4,
        limit: PositiveInt = 3,
        iterations: PositiveInt | None = 10,
    ) -> None:
        super().__init__(problem)
        config = ColonyConfig(employed, onlookers, limit, cumulative=True, iterations=iterations)
        self.colony: Colony[Candidate] = Colony(config, self.rng)
        self.visited: set[Candidate] = set()

    def propose_batch(self, rng: Random) -> list[Candidate]:
        self.phase = self.colony.phase
        batch: list[Candidate] = []
        for task in self.colony.tasks:
            for _ in range(MAX_RESAMPLE_ATTEMPTS):
                candidate = task.generate_candidate(self.space, rng)
                if candidate not in self.visited and candidate not in batch:
                    break
            batch.append(candidate)
        return batch

    def update_state(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        self.visited.update(outcome.design for outcome in outcomes)
        self.colony.tell(outcomes)
