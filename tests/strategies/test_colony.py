from collections import Counter
from itertools import pairwise
from random import Random

import pytest

from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.colony import Colony, ColonyConfig
from edgenas.strategies.registry import PAPER_OPTIONS, create_strategy
from tests.strategies.problems import BoxSpace, ChainSpace, flatten_batches, get_best_outcome, run_search


def compute_sphere(x):
    return sum(value**2 for value in x)


def compute_rosenbrock(x):
    return sum(100 * (b - a**2) ** 2 + (1 - a) ** 2 for a, b in pairwise(x))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("abc", {"bees": 10, "limit": 100}),
        ("hivenas", {"employed": 10, "onlookers": 10, "limit": 1000, "iterations": None}),
    ],
)
@pytest.mark.parametrize(
    ("function", "space", "tolerance"),
    [(compute_sphere, BoxSpace(10, 5.12), 1e-6), (compute_rosenbrock, BoxSpace(2, 2.048), 1e-2)],
)
def test_the_colony_minimizes_benchmark_functions(name, options, function, space, tolerance):
    batches = run_search(
        create_strategy(name, Problem(space), options), lambda x: -function(x), proposal_count=10_000
    )
    assert function(get_best_outcome(batches).design) < tolerance


@pytest.mark.parametrize(
    ("cumulative", "improvement", "abandoned"), [(False, 1, False), (False, -1, True), (True, 1, True)]
)
def test_a_source_is_abandoned_at_the_limit(cumulative, improvement, abandoned):
    colony = Colony(ColonyConfig(1, 1, limit=4, cumulative=cumulative), Random(0), [Outcome("start", 50.0)])
    for visit in range(1, 5):
        assert colony.tasks[0].source is not None
        colony.tell([Outcome(f"neighbor {visit}", 50.0 + improvement * visit)])
    assert (colony.tasks[0].source is None) == abandoned


def test_onlookers_choose_in_proportion_to_reward():
    sources = [Outcome("good", 89.0), Outcome("poor", 29.0), Outcome("over", None, 2.0)]
    colony = Colony(ColonyConfig(3, 4000, limit=5), Random(0), sources)
    colony.tell(sources)
    visits = Counter(task.source for task in colony.tasks)
    assert visits["good"] == pytest.approx(3000, abs=100)
    assert visits["over"] == 0


def test_patience_ends_a_colony_without_improvement():
    strategy = create_strategy("abc", Problem(ChainSpace()), PAPER_OPTIONS["abc"])
    assert (
        len(flatten_batches(run_search(strategy, lambda candidate: 50.0, proposal_count=5000)))
        == 20 + (1 + 5) * 40
    )


def test_hivenas_visits_no_candidate_twice():
    candidates = [
        outcome.design
        for outcome in flatten_batches(run_search(create_strategy("hivenas", Problem(ChainSpace()))))
    ]
    assert len(set(candidates)) == len(candidates)
