"""The Artificial Bee Colony algorithm: task assignment, greedy selection and source abandonment."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from random import Random

from edgenas.strategies.base import Outcome, Space


@dataclass(frozen=True)
class ColonyConfig:
    employed: int
    onlookers: int
    # Visits without an improvement after which a source is abandoned.
    limit: int
    # Count every visit towards `limit`, including those that improved the source.
    cumulative: bool = False
    # Onlookers use rank selection instead of fitness-proportionate selection.
    ranked: bool = False
    iterations: int | None = None
    # Iterations without a new best candidate after which the colony stops.
    patience: int | None = None


@dataclass(frozen=True)
class BeeTask[Candidate: Hashable]:
    """A request for a neighbor of `source` or, if that is None, for a scout's random candidate."""

    source_index: int
    source: Candidate | None = None
    partner: Candidate | None = None

    def generate_candidate(self, space: Space[Candidate], rng: Random) -> Candidate:
        return space.sample(rng) if self.source is None else space.mutate(self.source, rng, self.partner)


class Colony[Candidate: Hashable]:
    """Employed bees and onlookers alternate. A bee whose source was abandoned becomes a scout."""

    def __init__(
        self, config: ColonyConfig, rng: Random, warm_start: Sequence[Outcome[Candidate]] = ()
    ) -> None:
        self.config = config
        self.rng = rng
        self.sources = dict(enumerate(warm_start[: config.employed]))
        self.visit_counts = [0] * config.employed
        self.best_rank = max((outcome.rank for outcome in warm_start), default=(False, -float("inf")))
        self.iteration = 0
        self.last_improvement = 0
        self.phase = "employed bees" if self.sources else "scouts"
        # Empty once the colony has finished.
        self.tasks = self._plan_tasks()

    def generate_candidates(self, space: Space[Candidate], rng: Random) -> list[Candidate]:
        return [task.generate_candidate(space, rng) for task in self.tasks]

    def tell(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        for task, outcome in zip(self.tasks, outcomes, strict=True):
            self._update_source(task, outcome)
            if outcome.rank > self.best_rank:
                self.best_rank, self.last_improvement = outcome.rank, self.iteration + 1
        if self.phase == "onlookers":
            self._end_iteration()
        self.phase = "onlookers" if self.phase == "employed bees" else "employed bees"
        self.tasks = self._plan_tasks()

    def _update_source(self, task: BeeTask[Candidate], outcome: Outcome[Candidate]) -> None:
        source_index = task.source_index
        if task.source is None:
            self.sources[source_index], self.visit_counts[source_index] = outcome, 0
            return
        source = self.sources[source_index]
        self.visit_counts[source_index] += 1
        if outcome.rank > source.rank:
            self.sources[source_index] = outcome
            if not self.config.cumulative or source.reward is None:
                self.visit_counts[source_index] = 0

    def _end_iteration(self) -> None:
        # Until a candidate is feasible, iterations are not counted and the best source is never abandoned.
        has_feasible = self.best_rank[0]
        self.iteration += has_feasible
        self.sources = {
            source_index: source
            for source_index, source in self.sources.items()
            if self.visit_counts[source_index] < self.config.limit
            or (not has_feasible and source.rank == self.best_rank)
        }

    def _plan_tasks(self) -> list[BeeTask[Candidate]]:
        config = self.config
        should_stop_early = (
            config.patience is not None and self.iteration - self.last_improvement >= config.patience
        )
        if self.iteration == config.iterations or should_stop_early:
            return []
        source_indices: Sequence[int] = range(config.employed)
        if self.phase == "onlookers":
            source_indices = self.rng.choices(
                source_indices, self._compute_selection_weights(), k=config.onlookers
            )
        return [self._create_task(source_index) for source_index in source_indices]

    def _create_task(self, source_index: int) -> BeeTask[Candidate]:
        if source_index not in self.sources:
            return BeeTask(source_index)
        partners = [source.design for other, source in self.sources.items() if other != source_index]
        return BeeTask(
            source_index, self.sources[source_index].design, self.rng.choice(partners) if partners else None
        )

    def _compute_selection_weights(self) -> list[float]:
        sources = [self.sources[source_index] for source_index in range(self.config.employed)]
        if self.config.ranked or all(source.reward is None for source in sources):
            return [0.5 ** sum(other.rank > source.rank for other in sources) for source in sources]
        return [_compute_fitness(source.reward) for source in sources]


def _compute_fitness(reward: float | None) -> float:
    """Return the standard ABC fitness, adapted to maximization."""
    if reward is None:
        return 0.0
    return 1 + reward if reward >= 0 else 1 / (1 - reward)
