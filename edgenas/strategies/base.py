"""The interfaces between the search loop, the search space and a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol

import numpy as np


class Space[Candidate: Hashable](Protocol):
    """Every candidate that these methods return is valid."""

    vocabulary: Sequence[str]
    max_tokens: int

    def sample(self, rng: Random) -> Candidate: ...

    def mutate(self, candidate: Candidate, rng: Random, partner: Candidate | None = None) -> Candidate:
        """Return a neighbor. A continuous space steps towards or away from the partner; others ignore it."""

    def crossover(self, first: Candidate, second: Candidate, rng: Random) -> Candidate: ...

    def features(self, candidate: Candidate) -> np.ndarray:
        """Return a fixed-length embedding in which similar candidates are close."""

    def token_weights(self, prefix: tuple[int, ...]) -> np.ndarray:
        """Return the prior weight of each next token: 0 if invalid, and all 0 if `prefix` is complete."""

    def encode(self, candidate: Candidate) -> tuple[int, ...]: ...

    def decode(self, tokens: Sequence[int]) -> Candidate: ...


@dataclass(frozen=True)
class Problem[Candidate: Hashable]:
    space: Space[Candidate]
    seed: int = 0
    # A cheap estimate of the fraction of its tightest budget that a candidate uses. Above 1 is infeasible.
    budget_use: Callable[[Candidate], float] = lambda candidate: 0.0
    # Feasible candidates that are expected to score well, best first.
    starting_points: Sequence[Candidate] = ()
    # The number of candidates that can be trained concurrently.
    workers: int = 1
    # The estimated number of trials in the search, if known.
    trainings: int | None = None


@dataclass(frozen=True)
class Outcome[Candidate: Hashable]:
    """`reward` is a normalized score, or None for a candidate that exceeded a budget or failed to train."""

    design: Candidate
    reward: float | None
    budget_use: float = 0.0
    # The trial's ID, which a Suggestion can name as its parent.
    trial: int | None = None

    @property
    def rank(self) -> tuple[bool, float]:
        """A sort key, higher is better: trained candidates by `reward`, above the rest by `budget_use`."""
        return (False, -self.budget_use) if self.reward is None else (True, self.reward)


@dataclass(frozen=True)
class Suggestion[Candidate: Hashable]:
    """A candidate that starts from the compatible weights of the trial whose ID is `parent`."""

    design: Candidate
    parent: int | None = None
    # Or from the run's pretrained weights of this name.
    pretrained: str | None = None


class Strategy[Candidate: Hashable](ABC):
    """Proposes candidates in batches. It is deterministic given the seed and the outcomes."""

    # Shown in the progress display and stored with each batch.
    phase = "search"

    def __init__(self, problem: Problem[Candidate]) -> None:
        self.problem = problem
        self.space = problem.space
        self.rng = Random(problem.seed)

    @abstractmethod
    def ask(self) -> Sequence[Candidate | Suggestion[Candidate]]:
        """Return the next batch; an empty one ends the search. Duplicates are served from a cache."""

    @abstractmethod
    def tell(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        """Receive the outcome of every candidate of the last batch, in the order of `ask`."""

    def replay(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        """Restore the state that followed `ask` and `tell` for this batch."""
        self.ask()
        self.tell(outcomes)

    def figures(self) -> dict[str, float]:
        """Return metrics of the last `ask`, for the report."""
        return {}
