from collections import Counter
from random import Random

import numpy as np
import pytest
import torch

from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.controller import Controller
from edgenas.strategies.registry import create_strategy
from tests.strategies.problems import ChainSpace, get_best_outcome, run_search, score_chain

parametrize_backbones = pytest.mark.parametrize("backbone", ["transformer", "lstm"])


def test_the_transformer_has_the_papers_size():
    space = ChainSpace()
    space.vocabulary = [str(token) for token in range(15)]
    parameters = Controller(space, "transformer", 0).parameters
    assert sum(parameter.numel() for parameter in parameters) == pytest.approx(68_000, rel=0.02)


@parametrize_backbones
def test_an_untrained_controller_samples_like_the_space(backbone):
    space, rng = ChainSpace(), Random(0)
    expected = Counter(len(space.sample(rng)) for _ in range(2000))
    actual = Counter(map(len, Controller(space, backbone, 0).sample(2000, rng)))
    assert all(abs(actual[length] - expected[length]) < 90 for length in range(10))


@parametrize_backbones
def test_the_mean_reward_rises(backbone):
    batches = run_search(create_strategy(backbone, Problem(ChainSpace())), proposal_count=20 * 16)
    means = [np.mean([outcome.reward for outcome in batch]) for batch in batches]
    assert np.mean(means[-3:]) > means[0] + 15


def test_beta_rises_on_stagnation_up_to_its_cap_and_resets_on_progress():
    strategy = create_strategy("transformer", Problem(ChainSpace()), {"batch": 1})

    def get_beta_after(iterations, reward):
        for _ in range(iterations):
            strategy.tell([Outcome((1, 2), reward)])
        return strategy.figures()["beta"]

    assert get_beta_after(1 + 4, 50.0) == 0.05
    assert get_beta_after(1, 50.0) == pytest.approx(0.075)
    assert get_beta_after(30, 50.0) == 0.5
    assert get_beta_after(1, 51.0) == 0.05


def test_a_larger_depth_penalty_gives_a_shallower_best_candidate():
    def get_best_depth(penalty):
        strategy = create_strategy("transformer", Problem(ChainSpace()))
        return len(
            get_best_outcome(
                run_search(strategy, lambda d: score_chain(d) - penalty * len(d), proposal_count=160)
            ).design
        )

    assert get_best_depth(8) < get_best_depth(0.5)


@pytest.mark.parametrize("name", ["transformer", "lstm", "hybrid"])
def test_torchs_global_state_is_neither_read_nor_modified(name):
    original_thread_count, runs = torch.get_num_threads(), []
    try:
        for thread_count in (1, 2):
            torch.set_num_threads(thread_count)
            state = torch.manual_seed(thread_count).get_state()
            runs.append(run_search(create_strategy(name, Problem(ChainSpace())), proposal_count=48))
            assert torch.equal(torch.get_rng_state(), state)
            assert torch.get_num_threads() == thread_count
    finally:
        torch.set_num_threads(original_thread_count)
    assert runs[0] == runs[1]
