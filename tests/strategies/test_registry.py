import re
import subprocess
import sys
from pathlib import Path

import pytest

from edgenas.errors import InputError
from edgenas.strategies import registry
from edgenas.strategies.base import Outcome, Problem, Strategy
from edgenas.strategies.registry import PAPER_OPTIONS, create_strategy, list_strategy_names, register_strategy
from tests.strategies.problems import ChainSpace, flatten_batches, get_best_outcome, run_search

PROBLEM = Problem(ChainSpace())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hybird", {}, "Did you mean 'hybrid'"),
        ("abc", {"beez": 3}, "Did you mean 'bees'"),
        ("abc", {"bees": 0}, "bees: Input should be greater than 0"),
        ("annealing", {"cooling": 2}, "cooling"),
        ("hybrid", {"controller": "gru"}, "'lstm'"),
        ("hybrid", {"controller": "none", "screen": "none"}, "'abc'"),
    ],
)
def test_bad_names_and_options_are_explained(name, options, message):
    with pytest.raises(InputError, match=message):
        create_strategy(name, PROBLEM, options)


def test_a_users_strategy_gets_checked_options_and_replay(monkeypatch):
    monkeypatch.setattr(registry, "_strategies", dict(registry._strategies))

    @register_strategy("sampler")
    class Sampler(Strategy):
        def __init__(self, problem, size: int = 2):
            super().__init__(problem)
            self.size = size

        def ask(self):
            return [self.space.sample(self.rng) for _ in range(self.size)]

        def tell(self, outcomes):
            pass

    assert "sampler" in list_strategy_names()
    first, second = run_search(create_strategy("sampler", PROBLEM, {"size": 3}), proposal_count=6)
    resumed = create_strategy("sampler", PROBLEM, {"size": 3})
    resumed.replay(first)
    assert resumed.ask() == [outcome.design for outcome in second]
    with pytest.raises(InputError, match="size"):
        create_strategy("sampler", PROBLEM, {"size": "many"})
    with pytest.raises(InputError, match="built-in"):
        register_strategy("hybrid")


@pytest.mark.parametrize(
    ("name", "evaluations"),
    {"hybrid": 920, "random": 920, "genetic": 920, "annealing": 800, "lstm": 320, "hivenas": 73}.items(),
)
def test_the_papers_options_end_after_its_evaluations(name, evaluations):
    assert (
        len(
            flatten_batches(
                run_search(create_strategy(name, PROBLEM, PAPER_OPTIONS[name]), proposal_count=5000)
            )
        )
        == evaluations
    )


def test_the_manuals_inheriting_example_names_the_best_trial_as_parent(monkeypatch):
    run_manual_examples(monkeypatch)
    strategy = create_strategy("inheriting-climber", PROBLEM, {"size": 2})
    first, second = strategy.ask()
    assert first.parent is second.parent is None
    strategy.tell([Outcome(first.design, 60.0, trial=4), Outcome(second.design, 70.0, trial=5)])
    assert [suggestion.parent for suggestion in strategy.ask()] == [5, 5]


def test_importing_does_not_import_torch():
    check = "import sys, edgenas.strategies.registry; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def run_manual_examples(monkeypatch):
    monkeypatch.setattr(registry, "_strategies", dict(registry._strategies))
    manual = (Path(__file__).parents[2] / "docs" / "strategies.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})


def test_the_manuals_example_finds_a_high_reward(monkeypatch):
    run_manual_examples(monkeypatch)
    assert get_best_outcome(run_search(create_strategy("climber", PROBLEM), proposal_count=400)).reward >= 85
