import json
import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper

import edgenas
from edgenas.backends.onnx.device import TargetDevice
from edgenas.data.loading import load
from edgenas.data.options import DataOptions
from edgenas.records import Trial
from edgenas.run.finalization import training as final_training
from edgenas.run.finalization.export import TIMING_ATTEMPTS
from edgenas.storage.events import Deadline, FinalistCheck, FinalLength, RungSchedule
from edgenas.storage.journal import read_events
from edgenas.training.trainer import Diverged
from edgenas.tuning.ranking import rank_trials
from tests.hardware.sshd import sshd  # noqa: F401
from tests.samples import blobs

QUICK = {"trials": 3, "epochs": 12, "device": "cpu"}


def read_trials(run):
    return [event for event in read_events(run.folder / "trials.jsonl") if isinstance(event, Trial)]


@pytest.fixture
def run_copy(digits_run, tmp_path):
    return shutil.copytree(digits_run.folder, tmp_path / "copy")


def test_a_search_exports_the_best_finalist_within_its_budgets(digits_run, tmp_path):
    run, test = digits_run, load("digits", DataOptions(), tmp_path).test
    outputs = onnxruntime.InferenceSession(run.model_path).run(None, {"input": test.inputs})[0]
    assert run.test_score == (outputs.argmax(1) == test.targets).mean() > 0.93
    assert run.architecture == rank_trials(read_trials(run))[0].architecture
    assert run.params == sum(p.numel() for p in run.network.parameters()) <= 8000
    assert run.size_bytes == run.model_path.stat().st_size
    assert (run.trials, run.latency_source, run.gpu) == (4, "measured", None)
    assert sum(block.latency_share for block in run.blocks) == pytest.approx(1)
    np.testing.assert_allclose(run.network(torch.tensor(test.inputs)).detach(), outputs, atol=1e-4)
    assert json.loads((run.folder / "result.json").read_text()) == run.model_dump(mode="json")
    page = (run.folder / "report.html").read_text()
    assert run.architecture in page


def test_verify_fails_when_one_layers_weights_change_and_export_repairs_it(run_copy, digits_run):
    assert edgenas.verify(run_copy) <= 1e-4
    model = onnx.load(run_copy / "model.onnx")
    name = next(node.input[1] for node in model.graph.node if node.op_type == "Conv")
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(1.02), name))
    onnx.save(model, run_copy / "model.onnx")
    with pytest.raises(edgenas.CheckFailed, match="Parity failed"):
        edgenas.verify(run_copy)
    assert edgenas.export(run_copy).read_bytes() == digits_run.model_path.read_bytes()


def test_no_model_appears_when_parity_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("edgenas.architecture.network.NORM_EPSILON", 1.0)
    with pytest.raises(edgenas.CheckFailed, match="Parity failed"):
        edgenas.train(blobs(), "fc(8)", tmp_path / "run", epochs=2)
    assert not list((tmp_path / "run").glob("*.onnx"))


def test_a_fixed_batch_gives_the_same_predictions(run_copy):
    fixed = edgenas.export(run_copy, fixed_batch=5)
    inputs = np.load(run_copy / "test_vectors.npz")["input"][:13]
    assert onnxruntime.InferenceSession(fixed).get_inputs()[0].shape[0] == 5
    np.testing.assert_allclose(
        *(edgenas.predict(model, inputs).probabilities for model in (fixed, run_copy)), atol=1e-6
    )


def test_another_trial_is_exported_beside_the_best_trial(run_copy, digits_run):
    other = next(trial for trial in rank_trials(read_trials(digits_run)) if trial.trial != digits_run.trial)
    model = edgenas.export(run_copy, other.trial)
    assert edgenas.open_run(model.parent).architecture == other.architecture
    assert (run_copy / "model.onnx").read_bytes() == digits_run.model_path.read_bytes()


def test_the_next_finalist_is_exported_when_the_best_trials_file_is_over_budget(tmp_path, monkeypatch):
    measure, train, trained = TargetDevice.measure_latency, final_training.train_finalist, []
    readings = count()

    def slow_once_trained(self, model, thorough=False):
        is_trained = len(trained) == 1 and next(readings) < TIMING_ATTEMPTS
        return replace(measure(self, model), median_ms=90 if is_trained else 1)

    monkeypatch.setattr(TargetDevice, "measure_latency", slow_once_trained)
    monkeypatch.setattr(
        "edgenas.run.finalization.export.train_finalist",
        lambda *given: trained.append(given[1]) or train(*given),
    )
    run = edgenas.search(blobs(), tmp_path / "run", max_latency="9ms", **QUICK)
    assert len(trained) == 2 and run.architecture == trained[1].architecture and run.latency_ms == 1


def test_a_finalist_with_no_latency_margin_is_rejected_before_training(tmp_path, monkeypatch):
    measure, readings = TargetDevice.measure_latency, count()

    def close_at_first(self, model, thorough=False):
        return replace(measure(self, model), median_ms=8.9 if thorough and next(readings) < 2 else 1)

    monkeypatch.setattr(TargetDevice, "measure_latency", close_at_first)
    run = edgenas.search(blobs(), tmp_path / "run", max_latency="9ms", latency_weight=0.1, **QUICK)
    events = read_events(run.folder / "trials.jsonl")
    kinds = list(map(type, events))
    assert (kinds.count(FinalistCheck), kinds.count(FinalLength)) == (2, 1)


def test_a_finalist_that_only_just_fits_is_exported_when_no_other_fits(tmp_path, monkeypatch):
    measure, timed = TargetDevice.measure_latency, []

    def only_the_best_fits(self, model, thorough=False):
        if not thorough:
            return replace(measure(self, model), median_ms=1)
        timed.append([tensor.dims for tensor in onnx.load_from_string(model).graph.initializer])
        return replace(measure(self, model), median_ms=8.9 if timed[-1] == timed[0] else 90)

    monkeypatch.setattr(TargetDevice, "measure_latency", only_the_best_fits)
    monkeypatch.setattr("edgenas.run.selection.search.MAX_ENSEMBLE_MEMBERS", 1)
    run = edgenas.search(blobs(), tmp_path / "run", max_latency="9ms", **QUICK)
    assert run.latency_ms == 8.9 and any(shapes != timed[0] for shapes in timed)


def test_the_replacement_for_a_rejected_finalist_gets_time_to_train(tmp_path, monkeypatch):
    train, seconds_left = final_training.train_finalist, []

    def first_diverges_at_the_end(context, trial):
        seconds_left.append(context.planner.get_seconds_left())
        if len(seconds_left) == 1:
            context.journal.append(Deadline(seconds=context.journal.get_elapsed_seconds()))
            raise Diverged
        return train(context, trial)

    monkeypatch.setattr("edgenas.run.finalization.export.train_finalist", first_diverges_at_the_end)
    edgenas.search(blobs(), tmp_path / "run", time="1h", **QUICK)
    assert 800 < seconds_left[1] <= 900


@pytest.mark.parametrize(("slow_index", "promoted_indices"), [(0, []), (1, [0])])
def test_no_candidate_overtakes_the_best_trial_that_had_no_time_for_the_next_rung(
    slow_index, promoted_indices, tmp_path, monkeypatch
):
    def seconds(planner, job, job_count):
        is_slow = (
            job.samples == 400 and rank_trials(planner.journal.trials.values())[slow_index].trial == job.key
        )
        return 1e5 if is_slow else 1

    schedule = RungSchedule(rungs=[200, 600], expected_trainings=3)
    monkeypatch.setattr("edgenas.run.planning.budget.plan_rungs", lambda *given: schedule)
    monkeypatch.setattr("edgenas.run.planning.planner.Planner.estimate_job_seconds", seconds)
    run = edgenas.search("digits", tmp_path / "run", time="1h", trials=3, epochs=1, max_params=3000)
    first = [trial.trial for trial in rank_trials(trial for trial in read_trials(run) if not trial.rung)]
    promoted = [first.index(trial.trial) for trial in read_trials(run) if trial.rung]
    assert promoted[:1] == promoted_indices and slow_index not in promoted
    assert promoted or run.trial == first[0]


def test_a_starting_point_is_not_rejected_for_timing_noise(tmp_path, monkeypatch):
    measure, seen = TargetDevice.measure_latency, set()

    def slower_the_second_time(self, model, thorough=False):
        again = model in seen and not thorough
        seen.add(model)
        return replace(measure(self, model), median_ms=90 if again else 1)

    monkeypatch.setattr(TargetDevice, "measure_latency", slower_the_second_time)
    first = read_trials(edgenas.search(blobs(), tmp_path / "run", max_latency="9ms", **QUICK))[0]
    assert (first.phase, first.status) == ("starting points", "trained")


@pytest.mark.parametrize(
    ("budget", "measure", "limit"),
    [("max_macs", "macs", 30_000), ("max_size", "size_bytes", 9000), ("max_ram", "ram_bytes", 2500)],
)
def test_each_computed_budget_holds_for_every_training(budget, measure, limit, tmp_path):
    run = edgenas.search("digits", tmp_path / "run", trials=2, epochs=1, **{budget: limit})
    assert all(
        getattr(trial.measures, measure) <= limit for trial in read_trials(run) if trial.status != "rejected"
    )
    assert limit / 3 < getattr(run, measure) <= limit


def test_the_test_rows_steer_nothing(tmp_path):
    (x, y), weights = blobs(300), []
    for name, labels in (("true", y[200:]), ("wrong", 1 - y[200:])):
        run = edgenas.search((x[:200], y[:200]), tmp_path / name, test=(x[200:], labels), **QUICK)
        weights.append(run.model_path.read_bytes())
    assert weights[0] == weights[1] and run.test_score < 0.15


def test_int8_is_shown_beside_fp32_and_verifies(tmp_path):
    run = edgenas.train("digits", "conv(16,s=2) conv(48) conv(96) gap", tmp_path / "run", epochs=3, int8=True)
    fp32, int8 = run.variants["fp32"], run.variants["int8"]
    assert run.precision == "int8" and run.test_score == int8.test_score > fp32.test_score - 0.02 > 0.9
    assert run.size_bytes == int8.size_bytes < fp32.size_bytes / 3
    assert edgenas.verify(run.folder) <= 1e-4


@pytest.mark.parametrize("recovers", [True, False])
def test_int8_that_costs_too_much_is_fine_tuned_and_then_gated(recovers, tmp_path, monkeypatch):
    measure = final_training.measure_ranges
    # A grid that is far too narrow clips the features, which training can learn its way around.
    narrow = (lambda low, high: (low / 2.5, high / 2.5)) if recovers else (lambda low, high: (0, 1e9))
    monkeypatch.setattr(
        final_training, "measure_ranges", lambda *given: {n: narrow(*r) for n, r in measure(*given).items()}
    )
    phases = []
    options = {
        "int8": True,
        "epochs": 3.5,
        "max_int8_drop": 4,
        "observer": type("", (edgenas.Observer,), {"phase": phases.append})(),
    }
    if recovers:
        assert edgenas.train("digits", "conv(16) conv(16) gap", tmp_path / "run", **options).test_score > 0.85
    else:
        with pytest.raises(edgenas.CheckFailed, match="int8 costs"):
            edgenas.train("digits", "conv(16) conv(16) gap", tmp_path / "run", **options)
    assert "fine-tuning for int8" in phases and (tmp_path / "run" / "model.onnx").exists() == recovers


def test_a_remote_device_times_candidates_and_checks_parity(sshd, tmp_path):  # noqa: F811
    run = edgenas.search(
        blobs(), tmp_path / "run", target="raspberry-pi-4", remote=sshd.url, max_latency="9ms", **QUICK
    )
    assert run.latency_source == "measured" and onnxruntime.__version__ in run.runtime
    assert edgenas.verify(run.folder, sshd.url) <= 1e-4 and not list(sshd.home.iterdir())


def test_a_device_out_of_reach_gets_no_invented_latency(tmp_path):
    with pytest.raises(
        edgenas.InputError, match=r"--remote.*calibrate raspberry-pi-4 --script.*--measurements"
    ):
        edgenas.search(blobs(), tmp_path / "run", target="raspberry-pi-4", max_latency="1ms")
    run = edgenas.search(blobs(), tmp_path / "run", target="raspberry-pi-4", **QUICK)
    assert run.latency_ms is None and run.latency_source is None


def test_the_built_in_calibration_holds_each_candidate_to_its_own_margin(tmp_path):
    run = edgenas.search(blobs(), tmp_path / "run", target="raspberry-pi-5", max_latency="0.1ms", **QUICK)
    assert (run.latency_source, run.latency_threads) == ("estimated", 1)
    assert run.latency_margin > edgenas.load_target("raspberry-pi-5").calibration["fp32"].margin
    assert 0.05 < run.latency_ms * (1 + run.latency_margin) <= 0.1
    assert 1.3 < run.energy_millijoules / run.latency_ms < 1.6 and run.latency_unmeasured_fraction > 0.9
    page = (run.folder / "report.html").read_text()
    assert "one thread" in page and "HW-NAS-Bench-360" in page and "Extrapolated" in page


def test_only_the_targets_operators_are_used(tmp_path):
    allowed = ["Sub", "Mul", "Where", "IsNaN", "Clip", "Div", "Sqrt", "Add", "Gemm", "Relu", "Softmax"]
    (tmp_path / "board.toml").write_text(f"operators = {allowed}")
    run = edgenas.search(blobs(), tmp_path / "run", target=tmp_path / "board.toml", **QUICK)
    assert {node.op_type for node in onnx.load(run.model_path).graph.node} <= set(allowed)


@pytest.mark.parametrize("preset", ["paper", "hivenas", "hivenas-b", "hivenas-c"])
def test_presets_run_their_own_space_and_recipes(preset, tmp_path):
    short = {"epochs": 1, "batch": 32}
    x, y = np.random.default_rng(0).integers(0, 255, (60, 8, 8, 3), np.uint8), np.arange(60) % 2
    run = edgenas.search(
        (x, y), tmp_path / "run", preset=preset, proxy=short, final=short, max_macs="4M", trials=3
    )
    settings = json.loads((run.folder / "settings.json").read_text())["settings"]
    assert settings["depth_penalty"] == (0.5 if preset == "paper" else 0)
    assert settings["final"]["optimizer"] == ("adam" if preset == "paper" else "sgd")
    for trial in rank_trials(read_trials(run)):
        assert trial.reward == pytest.approx(
            100 * trial.score - settings["depth_penalty"] * trial.measures.depth
        )


def test_a_zero_cost_screen_rejects_candidates_untrained(tmp_path):
    options = {"strategy": "random", "zero_cost": "synflow", "proxy": {"epochs": 1}, "workers": 1}
    run = edgenas.search(blobs(), tmp_path / "run", trials=24, **options)
    assert {trial.reason for trial in read_trials(run)} == {None, "low zero-cost score"}


@pytest.mark.gpu
@pytest.mark.parametrize("workers", [1, 3])
def test_a_search_on_a_gpu_records_its_readings(workers, tmp_path):
    run = edgenas.search(
        "digits", tmp_path / "run", trials=8, device="cuda", workers=workers, max_gpu_memory="6GB"
    )
    assert run.test_score > 0.95 and all(trial.gpu.name for trial in rank_trials(read_trials(run)))
