"""The loop with every strategy on the real space, and a made-up score in place of training."""

import math
from contextlib import suppress

import pytest

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_depth, count_params
from edgenas.architecture.space import BlockSpace
from edgenas.architecture.space_settings import space_settings
from edgenas.errors import CheckFailed, InputError
from edgenas.records import CostMetrics, RejectionReason, Trial
from edgenas.storage.journal import Journal, read_events
from edgenas.strategies.base import Problem, Strategy, Suggestion
from edgenas.strategies.registry import PAPER_OPTIONS, create_strategy
from edgenas.tuning.loop import Limits, SearchLoop
from edgenas.tuning.objective import Reward
from tests.samples import DESCRIPTIONS

SPACE = BlockSpace(space_settings("auto", "table"), DESCRIPTIONS["table"])


class Killed(BaseException):
    pass


class FakeRunner:
    def __init__(self, max_params=30_000, depth_penalty=0.0, dies_after=math.inf, fails=lambda trial: False):
        self.max_params, self.reward = max_params, Reward(depth_penalty)
        self.dies_after, self.fails, self.trained = dies_after, fails, []

    def create_trial(self, suggestion, trial_id, phase):
        architecture = suggestion.design
        graph = architecture.lower(SPACE.model_spec)
        measures = CostMetrics(
            params=count_params(graph), macs=1, depth=count_depth(graph), size_bytes=1, ram_bytes=1
        )
        status = "rejected" if measures.params > self.max_params else "trained"
        return Trial(
            trial=trial_id,
            architecture=architecture.text,
            parent=suggestion.parent,
            phase=phase,
            status=status,
            measures=measures,
        )

    def get_budget_fraction(self, trial):
        return trial.measures.params / self.max_params

    def observe_trials(self, trials):
        pass

    def train_trials(self, trials, deadline, required_id=None):
        # Backwards, as workers finish in any order.
        for trial in reversed(trials):
            if len(self.trained) >= self.dies_after:
                raise Killed
            self.trained.append(trial.architecture)
            points = 60 + 3 * math.log(trial.measures.depth) + math.log(trial.measures.params)
            failure = {"status": "failed", "reason": RejectionReason.DIVERGED}
            yield trial.model_copy(
                update=failure if self.fails(trial) else {"reward": self.reward(points, trial.measures)}
            )


def explore(path, name, runner, trainings=24):
    search = SearchLoop(
        create_strategy(name, Problem(SPACE, seed=3, trainings=trainings)), runner, Journal(path, 0)
    )
    with suppress(Killed):
        search.explore(Limits(trainings=trainings))
    return search


def read_trials(path):
    return sorted(
        (e.trial, e.architecture, e.status, e.reward) for e in read_events(path) if isinstance(e, Trial)
    )


@pytest.mark.parametrize("name", PAPER_OPTIONS)
def test_an_interrupted_search_equals_an_uninterrupted_one(name, tmp_path):
    uninterrupted = FakeRunner()
    explore(tmp_path / "whole", name, uninterrupted)
    interrupted = [FakeRunner(dies_after=count) for count in (3, 7, 1, 8, math.inf)]
    for runner in interrupted:
        explore(tmp_path / "pieces", name, runner)
        with (tmp_path / "pieces").open("a") as file:
            file.write('{"event":"tri')
    assert read_trials(tmp_path / "pieces") == read_trials(tmp_path / "whole")
    assert [text for runner in interrupted for text in runner.trained] == uninterrupted.trained
    assert len(set(uninterrupted.trained)) == len(uninterrupted.trained) == 24


@pytest.mark.parametrize("name", ["hybrid", "transformer"])
def test_the_controllers_entropy_is_recorded_for_the_report(name, tmp_path):
    explore(tmp_path / "journal", name, FakeRunner())
    last = [event for event in read_events(tmp_path / "journal") if event.event == "batch"][-1]
    assert 0 < last.figures["entropy"] < math.log(len(SPACE.vocabulary))


def test_one_architecture_from_two_parents_is_two_trials(tmp_path):
    first, second, child = map(Architecture.parse, ("fc(8)", "fc(16)", "fc(24)"))

    class Scripted(Strategy):
        outcomes = ()

        def ask(self):
            children = [Suggestion(child, outcome.trial) for outcome in self.outcomes]
            return (
                []
                if len(self.outcomes) > 2
                else [*children, *children, child]
                if children
                else [first, second]
            )

        def tell(self, outcomes):
            self.outcomes = outcomes

    for runner in (FakeRunner(dies_after=3), FakeRunner()):
        loop = SearchLoop(Scripted(Problem(SPACE)), runner, Journal(tmp_path / "journal", 0))
        with suppress(Killed):
            loop.explore(Limits())
    assert [outcome.trial for outcome in loop.strategy.outcomes] == [3, 4, 3, 4, 5]
    assert [loop.journal.trials[trial_id, 0].parent for trial_id in (3, 4, 5)] == [1, 2, None]


def test_nothing_over_budget_is_trained(tmp_path):
    runner = FakeRunner(max_params=2000)
    explore(tmp_path / "journal", "random", runner)
    rejected = {text for _, text, status, _ in read_trials(tmp_path / "journal") if status == "rejected"}
    assert rejected and len(runner.trained) == 24 and not rejected & set(runner.trained)


def test_a_strategy_that_finds_nothing_in_budget_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("edgenas.tuning.loop.MAX_IDLE_PROPOSALS", 60)
    assert not explore(tmp_path / "journal", "random", FakeRunner(max_params=1)).rank_rung(0)


def test_a_larger_depth_penalty_gives_shallower_networks(tmp_path):
    searches = [
        explore(tmp_path / str(penalty), "hybrid", FakeRunner(depth_penalty=penalty), 40)
        for penalty in (0, 1, 8)
    ]
    deep, middle, shallow = (search.rank_rung(0)[0].measures.depth for search in searches)
    assert deep > middle > shallow


def test_the_latency_weight_is_the_price_of_doubling_the_latency():
    slow, fast = (
        CostMetrics(params=1, macs=1, depth=4, size_bytes=1, ram_bytes=1, latency_ms=ms) for ms in (1, 0.5)
    )
    assert (Reward(0.5, 3)(90, slow), Reward(0.5, 3)(90, fast)) == (88, 91)


def test_failures_are_trials_unless_there_is_nothing_else(tmp_path):
    search = explore(tmp_path / "some", "hybrid", FakeRunner(fails=lambda trial: trial.trial % 3 == 0))
    assert 10 < len(search.rank_rung(0)) < 24
    with pytest.raises(CheckFailed, match="8 diverged"):
        explore(tmp_path / "all", "hybrid", FakeRunner(fails=lambda trial: True))


def test_a_damaged_journal_is_named_and_left_alone(tmp_path):
    explore(tmp_path / "journal", "random", FakeRunner())
    damaged = b"nonsense\n" + (tmp_path / "journal").read_bytes()
    (tmp_path / "journal").write_bytes(damaged)
    with pytest.raises(InputError, match="line 1"):
        Journal(tmp_path / "journal", 0)
    assert (tmp_path / "journal").read_bytes() == damaged
