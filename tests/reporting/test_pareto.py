from random import Random

import pytest

from edgenas.reporting.pareto import compute_pareto_front
from tests.reporting.runs import trial


def numbers(trials, higher_is_better=True):
    return [found.trial for found in compute_pareto_front(trials, higher_is_better)]


@pytest.mark.parametrize("higher_is_better", [True, False])
def test_agrees_with_the_definition_among_many_ties(higher_is_better):
    rng = Random(0)
    trials = [trial(n, *(rng.randint(1, 5) for _ in range(4)), rung=rng.randrange(3)) for n in range(300)]

    def costs(t):
        score = -t.score if higher_is_better else t.score
        return score, t.measures.latency_ms, t.measures.size_bytes, t.measures.ram_bytes

    def beats(a, b):
        no_worse = all(x <= y for x, y in zip(costs(a), costs(b), strict=True))
        return a.rung == b.rung and no_worse and costs(a) != costs(b)

    expected = [t for t in trials if not any(beats(other, t) for other in trials)]
    expected.sort(key=lambda t: (-t.rung, costs(t)))
    assert compute_pareto_front(trials, higher_is_better) == expected


def test_only_finite_scores_of_trained_trials_count():
    trials = [trial(0, None, status="rejected"), trial(1, 0.9, status="failed"), trial(2, float("nan"))]
    assert numbers(trials) == []
    assert numbers([*trials, trial(3, 0.1)]) == [3]


def test_an_untimed_trial_counts_as_the_slowest():
    assert numbers([trial(0, 0.9, latency=None), trial(1, 0.8, latency=None), trial(2, 0.7)]) == [0, 2]


def test_every_trial_can_be_on_the_front():
    assert numbers([trial(n, n, latency=n + 1) for n in range(2000)]) == list(range(2000))[::-1]
