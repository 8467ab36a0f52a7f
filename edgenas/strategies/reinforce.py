"""A controller trained by REINFORCE on its own samples, with a moving baseline and dynamic entropy."""

from collections.abc import Hashable, Sequence
from random import Random

import numpy as np
from pydantic import PositiveInt

from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.replayable import ReplayableStrategy
from edgenas.strategies.surrogate import compute_centered_ranks

INITIAL_BETA = 0.05
BETA_GROWTH = 1.5
MAX_BETA = 0.5
BETA_PATIENCE = 5
BASELINE_DECAY = 0.7
# The advantage, in units of reward, of a batch's trained candidates over its most infeasible one.
FEASIBILITY_ADVANTAGE = 10.0


class TransformerSearch[Candidate: Hashable](ReplayableStrategy[Candidate]):
    phase = "controller"
    backbone = "transformer"

    def __init__(
        self, problem: Problem[Candidate], *, batch: PositiveInt = 16, iterations: PositiveInt | None = None
    ) -> None:
        from edgenas.strategies.controller import Controller

        super().__init__(problem)
        self.controller = Controller(self.space, self.backbone, problem.seed)
        self.batch_size = batch
        self.iterations = iterations
        self.iteration = 0
        self.baseline: float | None = None
        self.beta = INITIAL_BETA
        self.best_rank = (False, -float("inf"))
        self.stagnation_count = 0

    @property
    def is_finished(self) -> bool:
        return self.iteration == self.iterations

    def propose_batch(self, rng: Random) -> list[Candidate]:
        return [] if self.is_finished else self.controller.sample(self.batch_size, rng)

    def update_state(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        candidates = [outcome.design for outcome in outcomes]
        self.controller.update_policy(candidates, self._compute_advantages(outcomes), self.beta)
        self._adapt_beta(max(outcome.rank for outcome in outcomes))
        # Iterations count from the first feasible candidate.
        self.iteration += self.best_rank[0]

    def figures(self) -> dict[str, float]:
        figures = {"entropy": self.controller.entropy, "beta": self.beta}
        return figures | ({} if self.baseline is None else {"baseline": self.baseline})

    def _compute_advantages(self, outcomes: Sequence[Outcome[Candidate]]) -> np.ndarray:
        """Return reward minus baseline, plus a feasibility term that is zero if all were trained."""
        is_trained = np.array([outcome.reward is not None for outcome in outcomes])
        values = np.array([outcome.rank[1] for outcome in outcomes])
        advantages = FEASIBILITY_ADVANTAGE * compute_centered_ranks(np.where(is_trained, np.inf, values))
        if is_trained.any():
            mean = float(values[is_trained].mean())
            baseline = mean if self.baseline is None else self.baseline
            advantages[is_trained] += values[is_trained] - baseline
            self.baseline = BASELINE_DECAY * baseline + (1 - BASELINE_DECAY) * mean
        return advantages

    def _adapt_beta(self, batch_best_rank: tuple[bool, float]) -> None:
        if batch_best_rank > self.best_rank:
            self.best_rank, self.beta, self.stagnation_count = batch_best_rank, INITIAL_BETA, 0
            return
        self.stagnation_count += 1
        if self.stagnation_count % BETA_PATIENCE == 0:
            self.beta = min(self.beta * BETA_GROWTH, MAX_BETA)


class LstmSearch[Candidate: Hashable](TransformerSearch[Candidate]):
    backbone = "lstm"
