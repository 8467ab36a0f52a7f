"""The contract of every strategy."""

import numpy as np
import pytest

from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.registry import PAPER_OPTIONS, create_strategy, list_strategy_names
from tests.strategies.problems import ChainSpace, flatten_batches, get_best_outcome, run_search

SHORT_PAPER = PAPER_OPTIONS["hybrid"] | {"controller_iterations": 3, "bees": 6, "colony_iterations": None}
VARIANTS = {name: (name, {}) for name in list_strategy_names()} | {
    "hivenas": ("hivenas", {"iterations": None}),
    "hivenas-persistent": ("hivenas", {"iterations": None, "limit": 30}),
    "paper": ("hybrid", SHORT_PAPER),
    "paper-lstm": ("hybrid", SHORT_PAPER | {"controller": "lstm"}),
    "no-controller": ("hybrid", {"controller": "none"}),
    "no-surrogate": ("hybrid", {"screen": "budget"}),
}
parametrize_variants = pytest.mark.parametrize("variant", VARIANTS)


def create_variant(variant, **problem):
    name, options = VARIANTS[variant]
    return create_strategy(name, Problem(ChainSpace(), **problem), options)


def compute_loose_budget_use(candidate):
    return sum(candidate) / 22


@parametrize_variants
@pytest.mark.parametrize("workers", [1, 3])
def test_proposals_are_valid_and_do_not_run_out(variant, workers):
    outcomes = flatten_batches(
        run_search(
            create_variant(variant, workers=workers, budget_use=compute_loose_budget_use), proposal_count=70
        )
    )
    assert len(outcomes) >= 70
    assert all(ChainSpace().is_valid(outcome.design) for outcome in outcomes)


@parametrize_variants
def test_a_seed_determines_the_run(variant):
    first, repeated, other = (
        run_search(create_variant(variant, seed=seed), proposal_count=30) for seed in (1, 1, 2)
    )
    assert first == repeated
    assert first != other


@parametrize_variants
def test_replay_from_any_point_continues_the_original(variant):
    problem = {"seed": 3, "budget_use": compute_loose_budget_use, "starting_points": [(3, 2, 3), (4, 4)]}
    original = run_search(create_variant(variant, **problem), proposal_count=90)
    for split_index in {1, len(original) // 2, len(original) - 1}:
        resumed = create_variant(variant, **problem)
        for batch in original[:split_index]:
            resumed.replay(batch)
        assert (
            run_search(resumed, proposal_count=len(flatten_batches(original[split_index : split_index + 2])))
            == original[split_index : split_index + 2]
        )


# With its paper's limit, hivenas leaves each source after three visits and does no better than sampling.
@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant not in ("random", "hivenas")])
def test_beats_random_search(variant):
    def compute_mean_best_reward(variant, proposal_count):
        return np.mean(
            [
                get_best_outcome(
                    run_search(create_variant(variant, seed=s), proposal_count=proposal_count)
                ).reward
                for s in range(3)
            ]
        )

    proposal_count = 60 if variant in ("hybrid", "no-controller") else 300
    assert (
        compute_mean_best_reward(variant, proposal_count)
        > compute_mean_best_reward("random", proposal_count) + 2
    )


@parametrize_variants
def test_finds_a_feasible_region_that_sampling_misses(variant):
    def compute_tight_budget_use(candidate):
        return 1 + (32 - sum(5 - abs(block - 5) for block in candidate) + 6) / 10

    rng = create_variant("random").rng
    assert min(compute_tight_budget_use(ChainSpace().sample(rng)) for _ in range(1000)) > 1
    strategy = create_variant(variant, budget_use=compute_tight_budget_use)
    assert any(
        get_best_outcome(run_search(strategy, proposal_count=20)).reward is not None for _ in range(100)
    )


@parametrize_variants
def test_continues_when_every_trial_fails(variant):
    strategy = create_variant(variant)
    for _ in range(8):
        candidates = strategy.ask()
        assert candidates
        strategy.tell([Outcome(candidate, None) for candidate in candidates])


@parametrize_variants
def test_equal_rewards_give_finite_metrics(variant):
    strategy = create_variant(variant)
    assert len(flatten_batches(run_search(strategy, lambda candidate: 50.0, proposal_count=40))) >= 40
    assert all(np.isfinite(figure) for figure in strategy.figures().values())
