from random import Random

import numpy as np
import pytest

from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.registry import PAPER_OPTIONS, create_strategy
from edgenas.strategies.surrogate import Posterior
from tests.strategies.problems import ChainSpace, flatten_batches, get_best_outcome, run_search, score_chain

STARTING_POINTS = [(3, 3, 2, 3, 4), (3, 4, 3, 3), (2, 3, 3, 3, 2), (3, 3, 3), (4, 3, 3, 4), (3, 2, 3)]


def create_hybrid(space=None, **problem):
    return create_strategy("hybrid", Problem(space or ChainSpace(), **problem))


@pytest.mark.parametrize(("trainings", "count"), [(None, 6), (60, 6), (10, 4), (1, 1)])
def test_starting_points_come_first_and_take_a_limited_fraction(trainings, count):
    assert (
        create_hybrid(starting_points=STARTING_POINTS, trainings=trainings).ask() == STARTING_POINTS[:count]
    )


def test_a_short_search_improves_on_its_starting_points():
    batches = run_search(create_hybrid(starting_points=STARTING_POINTS, trainings=18), proposal_count=18)
    assert get_best_outcome(batches).reward > get_best_outcome(batches[:1]).reward
    assert np.mean([outcome.reward for outcome in flatten_batches(batches[1:])]) > np.mean(
        [*map(score_chain, STARTING_POINTS)]
    )


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_batches_fill_the_workers_with_unseen_feasible_candidates(workers):
    strategy = create_hybrid(
        starting_points=STARTING_POINTS[:3], workers=workers, budget_use=lambda candidate: sum(candidate) / 18
    )
    batches = run_search(strategy, proposal_count=60)
    assert all(len(batch) % workers == 0 for batch in batches)
    assert all(len(batch) >= max(4, 3 * workers * (workers > 2)) for batch in batches[1:])
    assert all(outcome.reward is not None for outcome in flatten_batches(batches))
    assert len({outcome.design for outcome in flatten_batches(batches)}) == len(flatten_batches(batches))


def test_a_budget_that_the_estimate_misses_is_learned():
    batches = run_search(create_hybrid(), proposal_count=60, budget_use=lambda candidate: len(candidate) / 3)
    assert get_best_outcome(batches).design == (3, 3, 3)


def test_replay_does_not_depend_on_earlier_budget_estimates():
    limit = [30]
    problem = {"starting_points": STARTING_POINTS, "budget_use": lambda candidate: sum(candidate) / limit[0]}
    original, batches = create_hybrid(**problem), []
    for limit[0] in (30, 16, 25, 19, 28, 17):
        resumed = create_hybrid(**problem)
        for batch in batches:
            resumed.replay(batch)
        assert resumed.ask() == original.ask()
        batches += run_search(original, proposal_count=1)


def test_a_long_history_replays_without_the_space_and_proposes_with_bounded_cost():
    class CountingSpace(ChainSpace):
        call_count = 0

        def __getattribute__(self, name):
            CountingSpace.call_count += name in ("features", "mutate", "token_weights")
            return super().__getattribute__(name)

    strategy, rng = create_hybrid(CountingSpace()), Random(0)
    for _ in range(2500):
        candidates = [tuple(rng.randint(1, 5) for _ in range(8)) for _ in range(4)]
        strategy.replay([Outcome(candidate, score_chain(candidate)) for candidate in candidates])
    assert CountingSpace.call_count == 0
    assert len(strategy.ask()) == 4
    assert CountingSpace.call_count < 2500


def test_the_search_ends_when_the_space_is_exhausted():
    class PairSpace(ChainSpace):
        def is_valid(self, candidate):
            return len(candidate) == 2 and super().is_valid(candidate)

        def token_weights(self, prefix):
            return super().token_weights(prefix) * ((np.arange(7) == 0) == (len(prefix) == 2))

    candidates = [
        outcome.design
        for outcome in flatten_batches(run_search(create_hybrid(PairSpace()), proposal_count=200))
    ]
    assert len(set(candidates)) == 30
    assert len(candidates) < 40


def test_the_papers_colony_starts_from_the_controllers_best_candidates():
    options = PAPER_OPTIONS["hybrid"] | {"controller_iterations": 2, "bees": 5}
    strategy = create_strategy("hybrid", Problem(ChainSpace()), options)
    rewards = sorted(
        (outcome.reward for outcome in set(flatten_batches(run_search(strategy, proposal_count=32)))),
        reverse=True,
    )
    assert [score_chain(task.source) for task in strategy.colony.tasks] == rewards[:5]


def test_the_surrogate_ranks_unseen_candidates_at_any_feature_scale():
    points = np.random.default_rng(0).normal(size=(140, 4))
    true_scores = points[:, 0] - points[:, 1]
    points *= [1e-3, 1, 1e6, 0]
    posterior = Posterior(points[:40], true_scores[:40], points[40:])
    assert np.corrcoef(posterior.mean, true_scores[40:])[0, 1] > 0.85
    before = posterior.variance[0]
    posterior.condition_on_pending(0)
    assert posterior.variance[0] < before
