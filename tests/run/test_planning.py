"""Runs the planner on a fake clock, against a simulated GPU whose workers take turns."""

import zlib
from types import SimpleNamespace

import pytest

import edgenas
from edgenas.architecture.architecture import Architecture
from edgenas.records import Trial
from edgenas.run.evaluator import TrialResult
from edgenas.run.planning import throughput
from edgenas.run.selection import initialization
from edgenas.run.selection.augmentation_probe import Probe
from edgenas.run.workers import Workers
from edgenas.storage import journal
from edgenas.storage.events import RungSchedule, ThroughputModel, TimeSchedule
from edgenas.training import trainer
from edgenas.tuning.ranking import select_best_trial
from tests.samples import blobs
from tests.training.test_trainer import ROWS, make

GPU_SPEED = ThroughputModel(seconds_per_node=2e-5, cost_per_second=2e10)
SECONDS = 60


class SimulatedGpu:
    """An executor. Up to `parallelism` jobs run at full speed, and more share it evenly."""

    def __init__(self, workers, parallelism):
        self.workers, self.parallelism, self.now = workers, parallelism, 0.0

    def run(self, jobs, timeout=None):
        jobs, remaining = iter(jobs), []
        while True:
            while len(remaining) < self.workers and (job := next(jobs, None)):
                remaining.append((GPU_SPEED.estimate_seconds(job.graph, job.samples, job.recipe.batch), job))
            if not remaining:
                return
            (seconds, job), *others = sorted(remaining, key=lambda entry: entry[0])
            self.now += seconds * max(1, len(remaining) / self.parallelism)
            remaining = [(left - seconds, other) for left, other in others]
            score = 0.5 + zlib.crc32(repr(job.graph).encode()) / 2**34
            yield (
                job,
                TrialResult(score, 1 - score, None, round(job.samples), seconds, None, checkpoints=(b"",)),
            )

    def close(self):
        pass


def simulate_search(workers, parallelism, directory, data="digits", seconds=SECONDS, **options):
    """Return the journal of a search, up to its final training."""
    gpu, contexts = SimulatedGpu(workers, parallelism), []
    clock = SimpleNamespace(perf_counter=lambda: gpu.now)

    class GpuWorkers(Workers):
        on_gpu = True

        def start(self, evaluator):
            self.executor = gpu

    def stop(context, *_):
        contexts.append(context)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edgenas.run.pipeline.Workers", GpuWorkers)
        patch.setattr("edgenas.run.finalization.export.export_best_finalist", stop)
        patch.setattr("edgenas.run.pipeline._get_start_time", lambda observer: 0.0)
        patch.setattr("edgenas.run.selection.search.probe_augmentations", lambda *_: Probe([]))
        patch.setattr(throughput, "time", clock)
        patch.setattr(initialization, "measure_throughput", lambda *_: GPU_SPEED.model_copy())
        for module in (journal, initialization):
            patch.setattr(module, "get_active_seconds", clock.perf_counter)
        with pytest.raises(KeyboardInterrupt):
            options = {"strategy": "random", "max_params": "20k", "target": "raspberry-pi-4"} | options
            edgenas.search(data, directory, time=f"{seconds}s", workers=1, device="cpu", **options)
    return contexts[0].journal


def count_trials(events, rung=0):
    return sum(isinstance(each, Trial) and each.status == "trained" and each.rung == rung for each in events)


@pytest.mark.parametrize(("workers", "parallelism"), [(8, 1), (8, 2), (3, 1)])
def test_workers_that_share_a_gpu_are_planned_as_the_gpu_allows(workers, parallelism, tmp_path):
    dedicated = simulate_search(parallelism, parallelism, tmp_path / "dedicated")
    shared = simulate_search(workers, parallelism, tmp_path / "shared")
    assert shared.find(ThroughputModel).slowdown == pytest.approx(workers / parallelism)
    first_rungs = [each.find(RungSchedule).rungs[0] for each in (shared, dedicated)]
    assert first_rungs[0] == pytest.approx(first_rungs[1], rel=0.1)
    assert count_trials(shared.events) > 0.8 * count_trials(dedicated.events) > 16
    assert count_trials(shared.events, rung=1) >= 2
    assert shared.events[-1].elapsed < shared.find(TimeSchedule).promotion_deadline + 0.05 * SECONDS


def test_more_time_gives_a_longer_search_and_always_leaves_time_for_the_final_training(tmp_path):
    journals = {
        seconds: simulate_search(1, 1, tmp_path / str(seconds), seconds=seconds) for seconds in (8, 30)
    }
    for seconds, each in journals.items():
        schedule = each.find(TimeSchedule)
        assert 0 < schedule.exploration_deadline < schedule.promotion_deadline < 0.85 * seconds
        first_rung_end = max(trial.elapsed for trial in each.trials.values() if not trial.rung)
        assert first_rung_end == pytest.approx(schedule.exploration_deadline, abs=0.1 * seconds)
        assert each.events[-1].elapsed < schedule.promotion_deadline + 0.05 * seconds
    short, long = (sum(trial.samples for trial in each.trials.values()) for each in journals.values())
    assert long > 2 * short and count_trials(journals[8].events) >= 8


@pytest.mark.parametrize(
    ("options", "member_count"),
    [({}, 6), ({"max_params": 700}, 3), ({"max_params": 300}, 1), ({"epochs": 1e7}, 1)],
)
def test_an_ensemble_is_as_large_as_the_budget_and_the_time_allow(options, member_count, tmp_path):
    space = {"operators": ["fc(24)"], "activations": ["relu"], "min_depth": 1, "max_depth": 1}
    events = simulate_search(1, 1, tmp_path / "run", blobs(), space=space, trials=1, **options).events
    best_trial = select_best_trial(events)
    assert Architecture.parse(best_trial.architecture).member_count == member_count
    assert best_trial.measures.params <= options.get("max_params", 20_000)


def test_warm_up_and_capture_are_not_measured_as_throughput(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def run(self, samples, after_step):
        while not self.steps or not after_step():
            self.steps += 1
            clock.now += 0.5 if self.steps <= 3 else 0.001 + self.batch * 1e-5

    training = make()
    training.data.device = SimpleNamespace(type="gpu")
    monkeypatch.setattr(throughput, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(trainer.Trainer, "run", run)
    monkeypatch.setattr(throughput, "Trainer", lambda *given: make(given[3]))
    model = throughput.measure_throughput(training.net.graph, training.data, ROWS, 1)
    assert model.estimate_seconds(training.net.graph, 64, 64) == pytest.approx(0.001 + 64e-5)
