"""A genetic algorithm: tournament selection, crossover, mutation and elitist replacement."""

from collections.abc import Hashable, Sequence
from random import Random

from pydantic import PositiveInt

from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.replayable import ReplayableStrategy, get_rank, select_top_k

TOURNAMENT_SIZE = 3
MUTATION_RATE = 0.5


class GeneticAlgorithm[Candidate: Hashable](ReplayableStrategy[Candidate]):
    def __init__(
        self,
        problem: Problem[Candidate],
        *,
        population: PositiveInt = 20,
        generations: PositiveInt | None = None,
    ) -> None:
        super().__init__(problem)
        self.population_size = population
        self.generations = generations
        self.generation = 0
        self.population: list[Outcome[Candidate]] = []
        self.seen: set[Candidate] = set()

    def propose_batch(self, rng: Random) -> list[Candidate]:
        if self.generation == self.generations:
            return []
        return [
            self._create_child(rng) if self.population else self.space.sample(rng)
            for _ in range(self.population_size)
        ]

    def update_state(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        self.seen.update(outcome.design for outcome in outcomes)
        self.population = select_top_k([*self.population, *outcomes], self.population_size)
        self.generation += self.population[0].reward is not None

    def _create_child(self, rng: Random) -> Candidate:
        first, second = (max(rng.choices(self.population, k=TOURNAMENT_SIZE), key=get_rank) for _ in range(2))
        child = self.space.crossover(first.design, second.design, rng)
        if child in self.seen or rng.random() < MUTATION_RATE:
            child = self.space.mutate(child, rng)
        # A second mutation keeps a converged population producing new candidates.
        return self.space.mutate(child, rng) if child in self.seen else child
