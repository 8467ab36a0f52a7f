"""Weights carry over from trial to trial, through a store of bounded size."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import edgenas
from edgenas.architecture.architecture import Architecture
from edgenas.records import CostMetrics, Trial
from edgenas.storage import checkpoints
from edgenas.storage.checkpoints import CheckpointStore
from edgenas.storage.events import RungSchedule
from edgenas.storage.journal import read_events
from edgenas.strategies import registry
from edgenas.strategies.base import Suggestion
from edgenas.training.inheritance import align_blocks, inherit_weights
from edgenas.training.network import DynamicNet
from edgenas.tuning.ranking import rank_trials, select_best_trial
from tests.samples import DESCRIPTIONS, blobs, random_inputs


def make_trial(trial_id, rung=0, reward=0.0, params=1000):
    costs = CostMetrics(params=params, macs=1, depth=1, size_bytes=1, ram_bytes=1)
    return Trial(
        trial=trial_id,
        architecture="linear",
        phase="",
        status="trained",
        measures=costs,
        rung=rung,
        reward=reward,
    )


def test_tensors_are_named_by_block_and_role():
    spec = DESCRIPTIONS["colour"]
    net = DynamicNet(Architecture.parse("conv(8,pool=max) res(16) mb(16)").lower(spec), spec)
    assert list(net.layers) == [
        *(
            f"block{name}{suffix}"
            for name in ("0_conv", "1_conv", "1_conv2", "1_shortcut")
            for suffix in ("", "_norm")
        ),
        *(
            f"block2_{role}{suffix}"
            for role in ("expand", "depthwise", "project")
            for suffix in ("", "_norm")
        ),
        "output",
    ]


@pytest.mark.parametrize(
    "child", ["conv(8) dropout(0.1) sep(16) gap", "conv(24) sep(16) gap", "conv(8,k=5) sep(32,k=5) gap"]
)
def test_a_neighbor_with_more_channels_taps_or_blocks_computes_what_its_parent_did(child):
    spec, parent, child = (
        DESCRIPTIONS["colour"],
        Architecture.parse("conv(8) sep(16) gap"),
        Architecture.parse(child),
    )
    parent_net, child_net = (DynamicNet(each.lower(spec), spec).eval() for each in (parent, child))
    inputs = torch.tensor(random_inputs(spec.input))
    assert not torch.allclose(child_net(inputs), parent_net(inputs), atol=1e-3)
    inherit_weights(child_net, parent_net.weights(), align_blocks(parent, child))
    assert torch.allclose(child_net(inputs), parent_net(inputs), atol=1e-5)


def test_the_store_evicts_the_worst_trials_but_no_pinned_one(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_BYTES", 60_000)
    store, trials = CheckpointStore(tmp_path, 2), [make_trial(index, reward=index) for index in range(1, 11)]
    for trial in trials:
        store.save(trial, [bytes(3000), bytes(3000)])
    store.evict(rank_trials(trials), pinned_ids=[2])
    assert [trial.trial for trial in trials if store.contains(trial)] == [2, 8, 9, 10]
    store.save(trials[0], [bytes(30_000), bytes(30_000)])
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) == 4 * 6000


class Widening(edgenas.Strategy):
    parent = None

    def ask(self):
        wide = Architecture.parse("conv(16) conv(24) gap")
        return (
            [Suggestion(wide, self.parent), wide]
            if self.parent
            else [Architecture.parse("conv(16) conv(16) gap")]
        )

    def tell(self, outcomes):
        self.parent = self.parent or outcomes[0].trial


@pytest.mark.parametrize("workers", [1, 2])
def test_children_and_promoted_trials_continue_from_their_checkpoints(workers, tmp_path, monkeypatch):
    monkeypatch.setitem(registry._strategies, "widening", Widening)
    monkeypatch.setattr("edgenas.run.planning.budget.plan_rungs", lambda *_: RungSchedule(rungs=[1920, 2048]))
    run = edgenas.search(
        "digits", tmp_path / "run", strategy="widening", trials=3, epochs=0.05, workers=workers, device="cpu"
    )
    trials = {(each.trial, each.rung): each for each in rank_trials(read_events(run.folder / "trials.jsonl"))}
    assert trials[2, 0].parent == 1 and trials[2, 0].loss < 0.8 * trials[3, 0].loss
    # From scratch, the 128 further samples and the final training's 70 would give about 20%.
    assert trials[2, 1].samples == 1920 / 2 + 128 and trials[2, 1].score > 0.6 and run.test_score > 0.6
    stored = load_file(run.folder / "checkpoints" / "trial2-rung1-fold0.safetensors")
    assert stored["layers.block1_conv.weight"].shape == (24, 16, 3, 3)


def test_patience_stops_the_final_training(tmp_path):
    x, y = blobs()
    final = {"epochs": 500, "rate": 0.03, "patience": 3}
    run = edgenas.train((x, np.random.default_rng(0).permutation(y)), "fc(64)", tmp_path / "run", final=final)
    assert 4 <= run.final_epochs < 50


def test_where_longer_can_be_worse_the_best_trial_comes_from_the_best_rung():
    trials = [make_trial(1, 0, 90), make_trial(2, 0, 95), make_trial(1, 1, 93), make_trial(2, 1, 80)]
    assert select_best_trial(trials) is trials[2]
    assert select_best_trial([RungSchedule(rungs=[1, 3], compares_rungs=True), *trials]) is trials[1]


def test_after_a_resume_the_observer_is_told_the_trial_that_is_exported(tmp_path):
    class Recorder(edgenas.Observer):
        def best_trial(self, trial):
            self.best = trial

    edgenas.search(blobs(), tmp_path / "run", trials=4, epochs=3, workers=1)
    run = edgenas.resume(tmp_path / "run", "4s", data=blobs(), observer=(observer := Recorder()))
    assert observer.best.trial == run.trial


def test_a_much_smaller_network_wins_a_tie():
    scores = {(1, 90_000): 99.0, (2, 80_000): 99.0, (3, 9000): 98.8, (4, 900): 98.5}
    trials = [
        make_trial(trial_id, 0, score - trial_id, params) for (trial_id, params), score in scores.items()
    ]
    for trial, score in zip(trials, scores.values(), strict=True):
        trial.normalized_score = score
    best_ids = [
        select_best_trial([RungSchedule(rungs=[1], tie_margin=margin), *trials]).trial
        for margin in (None, 0.1, 0.3)
    ]
    assert best_ids == [1, 1, 3]
