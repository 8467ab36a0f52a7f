"""The default strategy: a controller that warm-starts a bee colony."""

from collections.abc import Hashable, Sequence
from random import Random
from typing import Literal

from pydantic import PositiveInt

from edgenas.errors import InputError
from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.colony import BeeTask, Colony, ColonyConfig
from edgenas.strategies.reinforce import LstmSearch, TransformerSearch
from edgenas.strategies.replayable import ReplayableStrategy, round_up, select_top_k
from edgenas.strategies.surrogate_sampler import SurrogateSampler

# The maximum fraction of a search's trials that is spent on the starting points.
MAX_STARTING_POINT_FRACTION = 0.4


class HybridSearch[Candidate: Hashable](ReplayableStrategy[Candidate]):
    """`screen` selects the filter that a candidate must pass before it is trained.

    "surrogate": unseen, feasible, and with the highest UCB in a pool. "budget": unseen and feasible.
    "none": no filter, as in the paper; the controller then learns by REINFORCE from its own samples.
    """

    def __init__(
        self,
        problem: Problem[Candidate],
        *,
        screen: Literal["surrogate", "budget", "none"] = "surrogate",
        controller: Literal["transformer", "lstm", "none"] = "transformer",
        controller_iterations: PositiveInt = 2,
        batch: PositiveInt | None = None,
        colony_iterations: PositiveInt | None = None,
        bees: PositiveInt | None = None,
        limit: PositiveInt = 5,
        patience: PositiveInt | None = None,
    ) -> None:
        super().__init__(problem)
        workers = problem.workers
        # The loop waits for a whole batch, so many workers need several candidates each to stay busy.
        default_size = 3 * workers if workers > 2 else 4
        self.batch_size, bees = batch or default_size, bees or default_size
        self.config = ColonyConfig(
            bees, bees, limit, ranked=screen != "none", iterations=colony_iterations, patience=patience
        )
        self.colony: Colony[Candidate] | None = None
        self.warm_start: list[Outcome[Candidate]] = []
        self.sampler: SurrogateSampler[Candidate] | TransformerSearch[Candidate]
        self.starting_points: list[Candidate] = []
        self.controller_iterations = controller_iterations
        if screen != "none":
            self.sampler = SurrogateSampler(
                problem, None if controller == "none" else controller, screen == "surrogate"
            )
            max_count = (
                None
                if problem.trainings is None
                else max(1, int(MAX_STARTING_POINT_FRACTION * problem.trainings))
            )
            self.starting_points = list(dict.fromkeys(problem.starting_points))[:max_count]
        elif controller == "none":
            raise InputError("A hybrid with no screen and no controller is the strategy 'abc'")
        else:
            strategy_class = LstmSearch if controller == "lstm" else TransformerSearch
            self.sampler = strategy_class(problem, batch=self.batch_size, iterations=controller_iterations)

    def propose_batch(self, rng: Random) -> Sequence[Candidate]:
        self.phase = self.colony.phase if self.colony else "controller"
        if not isinstance(self.sampler, SurrogateSampler):
            return self.colony.generate_candidates(self.space, rng) if self.colony else self.sampler.ask()
        if self.colony:
            return self.sampler.select_candidates(self.colony.tasks, rng) if self.colony.tasks else []
        if starting_points := self.starting_points:
            self.phase = "starting points"
            idle_count = round_up(len(starting_points), self.problem.workers) - len(starting_points)
            tasks = [
                BeeTask(index, starting_points[index % len(starting_points)]) for index in range(idle_count)
            ]
            return [
                *starting_points,
                *(self.sampler.select_candidates(tasks, rng, pending=starting_points) if tasks else []),
            ]
        return self.sampler.select_candidates([BeeTask(index) for index in range(self.batch_size)], rng)

    def update_state(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        if isinstance(self.sampler, SurrogateSampler) or not self.colony:
            self.sampler.tell(outcomes)
        if self.colony:
            self.colony.tell(outcomes)
            return
        self.warm_start = select_top_k([*self.warm_start, *outcomes], self.config.employed)
        if isinstance(self.sampler, SurrogateSampler):
            is_warmed_up = bool(self.starting_points) or self.batch_count + 1 == self.controller_iterations
        else:
            is_warmed_up = self.sampler.is_finished
        if is_warmed_up:
            self.colony = Colony(self.config, self.rng, self.warm_start)

    def figures(self) -> dict[str, float]:
        if isinstance(self.sampler, SurrogateSampler):
            return self.sampler.trainer.get_metrics() if self.sampler.trainer else {}
        return {} if self.colony else self.sampler.figures()
