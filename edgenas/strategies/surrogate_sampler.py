"""The default hybrid's sampler: generates a pool of candidates for each bee, and selects one to train.

The selection depends only on the outcomes and the current budget estimate, not on earlier selections,
so a resumed search does not repeat this computation.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from random import Random

import numpy as np
from threadpoolctl import ThreadpoolController

from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.colony import BeeTask
from edgenas.strategies.controller_trainer import ControllerTrainer
from edgenas.strategies.replayable import select_top_k
from edgenas.strategies.surrogate import fit_posterior

# The surrogate is fitted to the best and the most recent outcomes only, which bounds its cost.
MAX_BEST_OUTCOMES = 96
MAX_RECENT_OUTCOMES = 48
# The pool sizes for one batch.
NEIGHBOR_COUNT = 160
SAMPLE_COUNT = 56
CROSSOVER_PROBABILITY = 0.2
MAX_REPAIR_MUTATIONS = 3
DESCENT_STEP_COUNT = 60
# The controller is retrained from scratch each time the history has grown by this factor.
RETRAIN_GROWTH_FACTOR = 1.6
# The UCB's exploration weights, for a search of at least FULL_KAPPA_TRIALS trials.
BEE_KAPPA = 2.0
KAPPA_PER_STAGNANT_BATCH = 0.3
MAX_BEE_KAPPA = 3.0
SCOUT_KAPPA = 4.0
FULL_KAPPA_TRIALS = 120


class SurrogateSampler[Candidate: Hashable]:
    def __init__(self, problem: Problem[Candidate], controller: str | None, use_surrogate: bool) -> None:
        self.problem = problem
        self.space = problem.space
        self.backbone = controller
        self.use_surrogate = use_surrogate
        self.seen: set[Candidate] = set()
        self.best_outcomes: list[Outcome[Candidate]] = []
        self.recent_outcomes: deque[Outcome[Candidate]] = deque(maxlen=MAX_RECENT_OUTCOMES)
        self.stagnation_count = 0
        self.thread_pools = ThreadpoolController()
        self._reset_trainer()

    def tell(self, outcomes: Sequence[Outcome[Candidate]]) -> None:
        has_improved = not self.best_outcomes or any(
            outcome.rank > self.best_outcomes[0].rank for outcome in outcomes
        )
        self.stagnation_count = 0 if has_improved else self.stagnation_count + 1
        self.seen.update(outcome.design for outcome in outcomes)
        self.best_outcomes = select_top_k([*self.best_outcomes, *outcomes], MAX_BEST_OUTCOMES)
        self.recent_outcomes.extend(outcomes)
        if len(self.seen) >= RETRAIN_GROWTH_FACTOR * self.seen_count_at_reset:
            self._reset_trainer()

    def select_candidates(
        self, tasks: Sequence[BeeTask[Candidate]], rng: Random, pending: Sequence[Candidate] = ()
    ) -> list[Candidate]:
        """Return one unseen candidate per task, feasible if possible, or [] if the space is exhausted."""
        # More threads are no faster on such small matrices, and would round differently.
        with self.thread_pools.limit(limits=1, user_api="blas"):
            sample = self.trainer.sample if self.trainer else self._sample_space
            samples = sample(max(SAMPLE_COUNT, len(tasks)), rng)
            pool_size = max(NEIGHBOR_COUNT // len(tasks), 4)
            pools = [[self._generate_feasible(task, rng) for _ in range(pool_size)] for task in tasks]
            candidates = self._filter_unseen(candidate for pool in [*pools, samples] for candidate in pool)
            if sum(self.problem.budget_use(candidate) <= 1 for candidate in candidates) < len(tasks):
                candidates += self._sample_space(NEIGHBOR_COUNT, rng)
                candidates = self._filter_unseen(candidates + self._descend_budget_use(candidates, rng))
            rng.shuffle(candidates)
            return self._select_by_ucb(tasks, pools, samples, candidates, pending) if candidates else []

    def _select_by_ucb(
        self,
        tasks: Sequence[BeeTask[Candidate]],
        pools: Sequence[list[Candidate]],
        samples: list[Candidate],
        candidates: list[Candidate],
        pending: Sequence[Candidate],
    ) -> list[Candidate]:
        posterior = (
            fit_posterior(self.problem, self._get_observations(), candidates) if self.use_surrogate else None
        )
        violations = [max(self.problem.budget_use(candidate), 1) for candidate in candidates]
        is_selected = [candidate in pending for candidate in candidates]
        batch = []
        for task, pool in zip(tasks, pools, strict=True):
            # Without the surrogate, samples cannot be compared with a bee's neighbors.
            eligible = {*pool, *samples} if posterior else set(samples if task.source is None else pool)
            is_ineligible = [candidate not in eligible for candidate in candidates]
            ucb = posterior.compute_ucb(self._compute_kappa(task)) if posterior else np.zeros(len(candidates))
            # The last key is the primary one.
            index = int(np.lexsort(np.array([-ucb, is_ineligible, violations, is_selected]))[0])
            is_selected[index] = True
            batch.append(candidates[index])
            if posterior:
                posterior.condition_on_pending(index)
        return batch

    def _compute_kappa(self, task: BeeTask[Candidate]) -> float:
        """Reduce exploration in a short search, which has few trials left to exploit its results."""
        trial_count = max(self.problem.trainings or FULL_KAPPA_TRIALS // 2, len(self.seen))
        bee_kappa = min(BEE_KAPPA + KAPPA_PER_STAGNANT_BATCH * self.stagnation_count, MAX_BEE_KAPPA)
        return min(trial_count / FULL_KAPPA_TRIALS, 1) ** 1.5 * (
            SCOUT_KAPPA if task.source is None else bee_kappa
        )

    def _reset_trainer(self) -> None:
        self.seen_count_at_reset = len(self.seen)
        trainer = (
            ControllerTrainer(self.problem, self.backbone, self.use_surrogate, self._get_observations())
            if self.backbone
            else None
        )
        self.trainer = trainer if trainer and trainer.elite else None

    def _get_observations(self) -> list[Outcome[Candidate]]:
        return select_top_k(
            [*self.best_outcomes, *self.recent_outcomes], MAX_BEST_OUTCOMES + MAX_RECENT_OUTCOMES
        )

    def _filter_unseen(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        return [candidate for candidate in dict.fromkeys(candidates) if candidate not in self.seen]

    def _sample_space(self, sample_count: int, rng: Random) -> list[Candidate]:
        return [self.space.sample(rng) for _ in range(sample_count)]

    def _generate_feasible(self, task: BeeTask[Candidate], rng: Random) -> Candidate:
        """Mutate a seen or infeasible candidate again, so that a cheaper block can offset a costlier one."""
        if task.source is not None and task.partner is not None and rng.random() < CROSSOVER_PROBABILITY:
            candidate = self.space.crossover(task.source, task.partner, rng)
        else:
            candidate = task.generate_candidate(self.space, rng)
        for _ in range(MAX_REPAIR_MUTATIONS):
            if candidate not in self.seen and self.problem.budget_use(candidate) <= 1:
                break
            candidate = self.space.mutate(candidate, rng)
        return candidate

    def _descend_budget_use(self, candidates: Sequence[Candidate], rng: Random) -> list[Candidate]:
        """For a tight budget: walk greedily from the cheapest candidate into the feasible region."""
        budget_use = self.problem.budget_use
        current = min([*candidates, *(outcome.design for outcome in self.best_outcomes[:1])], key=budget_use)
        walk = []
        for _ in range(DESCENT_STEP_COUNT):
            walk.append(self.space.mutate(current, rng))
            if budget_use(walk[-1]) <= max(budget_use(current), 1):
                current = walk[-1]
        return walk
