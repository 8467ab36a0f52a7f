"""Reading and splitting data for --task anomaly and --detect-unknown."""

import numpy as np
import pandas as pd
import pytest
import soundfile

from edgenas.data.loading import load
from edgenas.data.normal_labels import find_normal_labels, match_normal_labels
from edgenas.data.options import DataOptions
from edgenas.errors import InputError

X = np.random.default_rng(0).normal(size=(100, 3)).round(4)
TABLE = pd.DataFrame(X, columns=["a", "b", "c"])
IS_RARE = np.arange(100) % 20 == 0


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr("edgenas.data.synthetic.outliers._MAX_TABLE_ROWS", 500)
    monkeypatch.setattr("edgenas.data.synthetic.outliers._MAX_ROWS", 200)
    return lambda source, **options: load(source, DataOptions(**{"task": "anomaly"} | options), tmp_path)


@pytest.mark.parametrize(
    "counts, expected",
    [
        ({"run": 5}, ["run"]),
        ({"abnormal": 50, "Normal": 10, "worn": 5}, ["Normal"]),
        ({"not ok": 5, "OK": 5}, ["OK"]),
        ({"no_fault": 5, "fault": 5}, ["no_fault"]),
        ({"idle": 5, "busy": 5, "bearingFault": 5}, ["idle", "busy"]),
        ({"-1": 5, "1": 95}, ["1"]),
        ({"1": 60, "0": 40}, ["0"]),
        ({"idle": 60, "busy": 40}, ["idle", "busy"]),
    ],
)
def test_the_normal_classes(counts, expected):
    assert list(find_normal_labels(counts)) == expected


@pytest.mark.parametrize(
    "counts, trained, expected",
    [
        ({"0": 9, "1": 9, "2": 9}, ["1", "2"], ["1", "2"]),
        ({"0": 9}, ["1", "2"], []),
        ({"good": 9, "crack": 9}, ["recordings"], ["good"]),
        ({"0": 1, "1": 99}, ["normal"], ["0"]),
        ({"1": 9}, ["normal"], []),
        ({"'-1'": 90, "'1'": 10}, ["normal"], ["'-1'"]),
    ],
)
def test_the_normal_classes_of_test_data(counts, trained, expected):
    assert list(match_normal_labels(counts, trained)) == expected


@pytest.mark.parametrize("source", [X, TABLE, TABLE.assign(state="fine"), (X, np.zeros(100))])
def test_every_column_of_unlabelled_data_is_an_input(read, source):
    loaded = read(source)
    assert loaded.dataset.model_spec.input.shape == (3,) and not loaded.test.targets.any()


def test_a_constant_reading_is_an_input(read):
    assert read(TABLE.assign(volts=3.3)).dataset.model_spec.input.shape == (4,)


def test_the_shortest_windows(read):
    assert read(TABLE, window=2).dataset.rows.outlier_count


@pytest.mark.parametrize("name", ["Class", "is_fraud", "result"])
def test_only_the_test_table_needs_labels(read, name):
    loaded = read(TABLE, test=(TABLE + 1).assign(**{name: IS_RARE.astype(int)}))
    np.testing.assert_array_equal(loaded.test.targets, IS_RARE)


def test_anomalies_are_only_tested_on(read):
    inputs = X + 1000 * IS_RARE[:, None]
    loaded = read((inputs, np.where(IS_RARE, "b", "a")))
    assert loaded.test.targets.sum() == IS_RARE.sum()
    assert np.abs(loaded.dataset.rows.inputs).max() < 500
    chosen = read((inputs, np.array(["a", "b", "c", "d"] * 25)), normal=["b", "c"])
    assert chosen.test.targets.sum() == 50


def test_validation_groups_are_unseen_and_consecutive(read):
    groups = np.arange(400) % 20
    windows = np.random.default_rng(0).normal(size=(400, 2, 32)) + 100 * groups[:, None, None]
    dataset = read({"x": windows, "groups": groups}).dataset
    fold, found = dataset.final_fold, np.rint(dataset.rows.inputs.mean(axis=(1, 2)) / 100)
    held = found[fold.validation[dataset.rows.targets[fold.validation] == 0]]
    assert not np.isin(held, found[fold.train]).any()
    assert np.count_nonzero(np.diff(held)) + 1 == len(set(held)) > 1
    is_synthetic = dataset.rows.targets[dataset.rows.sample_epoch(fold.train, 0)] > 0
    assert is_synthetic.mean() == pytest.approx(dataset.rows.outlier_fraction, abs=0.01)


def test_a_long_sound_file_is_cut_into_clips(read, tmp_path):
    (tmp_path / "sounds").mkdir()
    soundfile.write(tmp_path / "sounds/fan.wav", np.random.default_rng(0).normal(0, 0.1, 2000 * 60), 2000)
    loaded = read(tmp_path / "sounds")
    assert loaded.test.inputs.shape[1] == 2000 and len(loaded.dataset.final_fold.train) > 25
    with pytest.raises(InputError, match="--task anomaly"):
        read(tmp_path / "sounds", task=None)


def test_a_class_named_unknown_becomes_the_last(read):
    labels = np.array(["Unknown", "yes", "no", "yes"] * 25)
    loaded = read((X, labels), task=None, detect_unknown=True)
    assert loaded.dataset.model_spec.task.labels == ("no", "yes", "unknown")
    assert np.bincount(loaded.test.targets).tolist() == [5, 10, 5]


@pytest.mark.parametrize(
    "source, options, message",
    [
        ((X, np.zeros(100)), {"task": None}, "only one class.*--task anomaly"),
        (X, {"task": None}, "no labels.*--task anomaly"),
        (
            (X, X[:, 0]),
            {"task": None, "detect_unknown": True},
            "needs the task classification, not regression",
        ),
        (X, {"detect_unknown": True}, "needs the task classification, not anomaly"),
        ((X, IS_RARE), {"task": None, "false_alarm_rate": 0.1}, "applies only with"),
        ((X, IS_RARE), {"normal": "Flase"}, "False"),
        ((X, np.array(["fault", "broken"] * 50)), {}, "name the normal ones"),
        ((X, X[:, :2]), {}, "one label for each sample"),
        (X[:5], {}, "only 5 normal rows"),
        (X, {"test": (X + 1, np.arange(100) % 3)}, "unclear which"),
    ],
)
def test_errors(read, source, options, message):
    with pytest.raises(InputError, match=message):
        read(source, **options)
