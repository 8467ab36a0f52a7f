"""--task anomaly and --detect-unknown, from raw data to the model file."""

import io
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import edgenas
from edgenas.cli.main import cli
from edgenas.cli.summary import format_summary
from edgenas.tasks.anomaly import LABELS, AnomalyDetection
from edgenas.tasks.base import Predictions
from edgenas.tasks.false_alarms import fit_alarm_threshold
from tests.samples import stripes
from tests.test_docs import run_page

FAULTS = {"current": (20, 26), "vibration": (60, 63)}


def make_rows(count, seed):
    """`flow` follows `speed`, so a row can be anomalous with both in their usual ranges."""
    rng = np.random.default_rng(seed)
    speed = rng.normal(1500, 100, count)
    columns = {
        "speed": speed,
        "flow": speed / 50 + rng.normal(0, 0.2, count),
        "heat": rng.normal(60, 2, count),
    }
    return pd.DataFrame(columns).assign(mode=rng.choice(["day", "night"], count))


def make_recording(seconds, seed, faults=None):
    rng, times = np.random.default_rng(seed), np.arange(seconds * 100) / 100
    wave = np.sin(2 * np.pi * rng.uniform(4.9, 5.1) * times + rng.uniform(0, 6))
    columns = {"vibration": wave, "current": 8 + 0.5 * wave, "pressure": 3 - 0.2 * wave}
    log = pd.DataFrame({name: values + rng.normal(0, 0.05, len(times)) for name, values in columns.items()})
    for name, (start, end) in (faults or {}).items():
        log.loc[100 * start : 100 * end, name] += 1.5 * np.sin(
            2 * np.pi * 31 * times[100 * start : 100 * end + 1]
        )
    return log.assign(time_s=times).round(4)


def make_windows(frequencies, count, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(frequencies, count)
    phases = (
        labels[:, None, None] * np.arange(48) / 8 + rng.uniform(0, 6, (count, 1, 1)) + np.array([[0], [1]])
    )
    return (np.sin(phases) + np.array([[0], [2]]) + rng.normal(0, 0.1, phases.shape)).astype(
        np.float32
    ), labels


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    faults = make_rows(40, 1)
    faults["flow"] = 60 - faults["flow"] + np.where(faults["speed"] > 1500, -2, 2)
    data = pd.concat([make_rows(1200, 0).assign(label="ok"), faults.assign(label="leak")])
    out = tmp_path_factory.mktemp("table") / "run"
    return edgenas.train(data, "fc(32) fc(16)", out, task="anomaly", epochs=1.5, max_size="8KB")


def test_labelled_anomalies_give_the_test_score(table_run):
    assert (table_run.labels, table_run.metric) == (["normal", "anomaly"], "auroc")
    assert table_run.test_rows == 240 + 40
    assert table_run.test_score > 0.98 and table_run.baseline_score == 0.5
    assert table_run.size_bytes <= 8000
    assert 'id="anomaly-scores"' in (table_run.folder / "report.html").read_text()


def test_the_threshold_is_in_the_graph(table_run):
    predicted = edgenas.predict(table_run.model_path, make_rows(4000, 2))
    is_flagged = predicted.predictions == "anomaly"
    assert is_flagged.mean() <= 0.02
    np.testing.assert_array_equal(is_flagged, predicted.probabilities.argmax(axis=1))
    np.testing.assert_array_equal(is_flagged, predicted.anomaly_scores > 0)


def test_evaluate_scores_what_the_data_allows(table_run):
    assert edgenas.evaluate(table_run, table_run).score == pytest.approx(table_run.test_score)
    rows = make_rows(200, 3)
    assert edgenas.evaluate(table_run, rows).metric == "false-alarm-rate"
    hot = rows.assign(heat=90, label="overheated")
    assert (edgenas.evaluate(table_run, hot).metric, edgenas.evaluate(table_run, hot).score) == (
        "detection-rate",
        1,
    )
    mixed = edgenas.evaluate(table_run, pd.concat([rows.assign(label="ok"), hot]))
    assert (mixed.metric, mixed.score) == ("auroc", 1)


def test_predict_names_the_column_that_contributed(table_run, tmp_path, capsys):
    typical = pd.DataFrame(
        {"speed": [1500] * 3, "flow": 30, "heat": [60, 90, 60], "mode": ["day", "day", "test"]}
    )
    typical.to_csv(tmp_path / "rows.csv", index=False)
    cli(["predict", str(table_run.model_path), str(tmp_path / "rows.csv")], standalone_mode=False)
    rows = pd.read_csv(io.StringIO(capsys.readouterr().out), keep_default_na=False)
    assert rows["prediction"].tolist() == ["normal", "anomaly", "anomaly"]
    assert (rows["anomaly_score"] > 0).tolist() == [False, True, True]
    assert rows["contributors"].tolist() == ["", "heat", "mode"]


def test_the_walkthrough_reports_each_fault_once(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("healthy").mkdir()
    for seed in range(8):
        make_recording(60, seed).to_csv(f"healthy/{seed}.csv", index=False)
    make_recording(80, 8, FAULTS).to_csv("week.csv", index=False)
    monkeypatch.setattr("tests.test_docs.shortened", shorten_search)
    assert run_page("docs/anomalies.md") == 2
    summary, header, rows = capsys.readouterr().out.partition("input,time,")
    assert "only the false alarm rate was measured" in summary and "Test AUROC" not in summary
    alarms = pd.read_csv(io.StringIO(header + rows))
    assert alarms["contributors"].tolist() == list(FAULTS)
    np.testing.assert_allclose(alarms["time"], np.mean(list(FAULTS.values()), axis=1), atol=1)


def shorten_search(words):
    index = words.index("--time") if "--time" in words else None
    return [*words[:index], "--trials", "1", "--epochs", "20", *words[index + 2 :]] if index else words


@pytest.mark.parametrize("target", ["host-cpu", "portable-c"])
def test_a_classifier_flags_what_it_has_not_seen(tmp_path, target):
    if target == "portable-c":
        pytest.importorskip("ziglang")
    data, (x, y) = make_windows([3, 8], 800, 0), make_windows([3, 8, 17], 300, 1)
    options = {"detect_unknown": True, "false_alarm_rate": 0.02, "test": (x, y), "target": target}
    run = edgenas.train(data, "conv(12,k=5,s=2) conv(16,s=2) gap", tmp_path / "run", epochs=30, **options)
    assert (run.labels, run.task, run.threshold) == (["3", "8", "unknown"], "classification", None)
    assert run.test_scores["false-alarm-rate"] <= 0.04 and "False alarms" in format_summary(run)
    predicted, known = edgenas.predict(run.model_path, x), x[y != 17]
    assert (
        predicted.labels == (3, 8, "unknown") and np.mean(predicted.predictions[y != 17] == y[y != 17]) > 0.95
    )
    auroc = roc_auc_score(y == 17, predicted.anomaly_scores)
    assert auroc > 0.9 and run.test_scores["unknown-auroc"] == pytest.approx(auroc, abs=0.02)
    assert edgenas.evaluate(run, (x, y)).scores["unknown-auroc"] == pytest.approx(auroc)
    for inputs in (np.random.default_rng(0).normal(size=known.shape), 0 * known, 9.81 * known):
        assert np.mean(edgenas.predict(run.model_path, inputs).predictions == "unknown") >= 0.95
    # The only operator after the output layer is that of every classifier.
    assert [node.op_type for node in onnx.load(run.model_path).graph.node[-2:]] == ["Gemm", "Softmax"]


def test_images_need_no_classes_and_survive_int8(tmp_path):
    stripes(tmp_path / "photos", count=60, side=16)
    normal, other = sorted((tmp_path / "photos").iterdir())[:2]
    options = {"task": "anomaly", "epochs": 60, "int8": True, "max_int8_drop": 5}
    run = edgenas.train(normal, "conv(8,s=2) conv(8) gap", tmp_path / "run", **options)
    assert (run.metric, run.baseline_score, list(run.test_scores)) == ("false-alarm-rate", None, [run.metric])
    scores = [edgenas.predict(run.model_path, each).anomaly_scores for each in (normal, other)]
    assert np.median(scores[0]) < 0 and scores[0].max() < scores[1].min()


@pytest.mark.parametrize("count, rate", [(2000, 0.01), (100, 0.01), (100, 0.001), (30, 0.1)])
def test_the_mean_false_alarm_rate_is_near_the_requested_one(count, rate):
    draws = np.random.default_rng(0).exponential(size=(300, count))
    assert rate / 5 < np.mean([np.exp(-fit_alarm_threshold(each, rate)) for each in draws]) <= rate


def test_groups_that_differ_raise_the_threshold():
    rng = np.random.default_rng(0)
    scores = (rng.normal(size=(4, 250)) + np.array([[0], [2], [1], [-1]])).ravel()
    assert fit_alarm_threshold(scores, 0.01) > fit_alarm_threshold(rng.permutation(scores), 0.01) + 1


@pytest.mark.parametrize("learns_distance", [False, True])
def test_gross_validation_rows_raise_only_a_distance_threshold(learns_distance):
    task = AnomalyDetection("auroc", labels=LABELS, learns_distance=learns_distance)
    odds = np.exp(np.where(np.arange(1000) < 30, 15.0, -2.0))
    outputs = np.column_stack([np.ones(1000), odds]) / (1 + odds[:, None])
    assert (task.fit_threshold(Predictions(task, np.zeros(1000, int), outputs)) > 15) == learns_distance


def test_equal_scores_raise_no_alarm():
    assert 3 < fit_alarm_threshold(np.full(50, 3.0), 0.01) < 3.1
