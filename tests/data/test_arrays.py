import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from edgenas.errors import InputError
from tests.data.reading import assert_prediction_matches_test, describe_inferences, predicted

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (60, 10, 12, 3), np.uint8)
LABELS = np.arange(60) % 3


def test_offline_built_ins_equal_scikit_learns(loaded):
    from sklearn.datasets import load_breast_cancer, load_digits

    for name, original in (("digits", load_digits()), ("breast-cancer", load_breast_cancer())):
        data = loaded(name)
        inputs = np.concatenate([data.dataset.rows.inputs, data.test.inputs])
        targets = np.concatenate([data.dataset.rows.targets, data.test.targets])
        ours = np.column_stack([inputs.reshape(len(inputs), -1), targets]).astype(np.float32)
        theirs = np.column_stack([original.data, original.target]).astype(np.float32)
        assert np.array_equal(np.unique(ours, axis=0), np.unique(theirs, axis=0))
        assert data.dataset.model_spec.task.labels == tuple(map(str, original.target_names))
    assert [column.name for column in data.dataset.model_spec.input.columns] == list(original.feature_names)


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": IMAGES, "Y": LABELS},
        {"train_images": IMAGES * 1.0, "train_labels": LABELS[:, None]},
        {"x_train": IMAGES.astype(np.float32), "y_train": np.eye(3)[LABELS]},
        {"x": IMAGES.transpose(0, 3, 1, 2), "y": LABELS.astype(str)},
        {"x": IMAGES.astype(np.int64), "y": LABELS.astype("S")},
        {"x": np.concatenate([IMAGES, np.full_like(IMAGES[..., :1], 255)], axis=3), "y": LABELS * 1.0},
    ],
)
def test_every_way_to_save_images_gives_the_same_data(loaded, tmp_path, arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    assert loaded(tmp_path / "data.npz").fingerprint == loaded((IMAGES, LABELS)).fingerprint


def test_a_torch_dataset_is_read_item_by_item(loaded):
    class Pairs:
        classes = ("rock", "paper", "scissors")

        def __len__(self):
            return len(IMAGES)

        def __getitem__(self, at):
            return IMAGES[at].transpose(2, 0, 1), int(LABELS[at])

    data = loaded(Pairs())
    assert data.dataset.model_spec.task.labels == Pairs.classes
    assert np.array_equal(data.test.inputs, loaded((IMAGES, LABELS)).test.inputs)


def test_given_parts_are_kept_and_not_copied(loaded):
    train = IMAGES[:42]
    arrays = {"x_train": train, "y_train": LABELS[:42], "x_test": IMAGES[51:], "y_test": LABELS[51:]}
    assert np.shares_memory(loaded(arrays).dataset.rows.inputs, train)
    data = loaded(arrays | {"x_val": IMAGES[42:51], "y_val": LABELS[42:51]})
    (fold,) = data.dataset.folds
    assert np.array_equal(data.dataset.rows.inputs[fold.validation], IMAGES[42:51])
    assert np.array_equal(data.test.inputs, IMAGES[51:])
    assert data.dataset.model_spec.input.mean == pytest.approx(train.mean(axis=(0, 1, 2)))
    assert data.dataset.model_spec.input.std == pytest.approx(train.std(axis=(0, 1, 2)))


@pytest.mark.parametrize(
    ("inputs", "options", "shape"),
    [
        (IMAGES, {"input_size": 6}, (5, 6, 3)),
        (IMAGES[..., 0], {}, (10, 12, 1)),
        ((IMAGES - 120.0) / 60, {}, (10, 12, 3)),
        (RANDOM.normal(size=(60, 50, 3)), {}, (3, 50)),
        (RANDOM.integers(-900, 900, (60, 9, 50), np.int16), {}, (9, 50)),
        (np.column_stack([RANDOM.normal(size=(60, 4)), np.ones(60)]), {}, (5,)),
    ],
)
def test_prediction_reads_arrays_as_training_did(loaded, tmp_path, inputs, options, shape):
    path = tmp_path / "data.npz"
    np.savez(path, x_train=inputs[:45], y_train=LABELS[:45], x_test=inputs[45:], y_test=LABELS[45:])
    data = loaded(path, **options)
    assert data.dataset.model_spec.input.shape == shape == data.test.inputs.shape[1:]
    assert_prediction_matches_test(path, data)
    assert_prediction_matches_test(inputs[45:], data)
    assert np.array_equal(predicted([inputs[45]], data.dataset.model_spec)[1], data.test.inputs[:1])


def test_a_frame_and_a_series_keep_their_names(loaded):
    frame = pd.DataFrame({"speed": RANDOM.normal(size=60), "gear": pd.Categorical(["low", "high"] * 30)})
    data = loaded((frame, pd.Series(["a", "b", "c"] * 20)))
    columns = data.dataset.model_spec.input.columns
    assert [(column.name, column.categories) for column in columns] == [
        ("speed", ()),
        ("gear", ("high", "low")),
    ]
    assert data.dataset.model_spec.task.labels == ("a", "b", "c")


@pytest.mark.parametrize(
    ("labels", "kind", "metric", "positive"),
    [
        (np.arange(400) % 2, "classification", "accuracy", 1),
        (np.arange(400) >= 44, "classification", "accuracy", 0),
        (np.arange(400) < 20, "classification", "auprc", 1),
        (np.minimum(np.arange(400) // 10, 2), "classification", "balanced-accuracy", 1),
        (np.arange(400) % 25, "classification", "accuracy", 1),
        (np.arange(400) % 60 + 18, "regression", "mse", 1),
        (RANDOM.normal(size=400), "regression", "mse", 1),
    ],
)
def test_task_and_metric_follow_from_the_labels(loaded, labels, kind, metric, positive):
    task = loaded((RANDOM.normal(size=(400, 2)), labels)).dataset.model_spec.task
    assert (task.kind, task.metric, task.positive) == (kind, metric, positive)


def test_task_and_metric_can_be_given(loaded):
    data = loaded({"x": IMAGES, "y": LABELS, "notes": LABELS}, task="regression", metric="mae")
    task = data.dataset.model_spec.task
    assert (task.metric, task.center) == ("mae", pytest.approx(data.dataset.rows.targets.mean()))
    assert "arrays not used: notes" in describe_inferences(data)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"a": IMAGES}, {}, "no array x"),
        ({"x": IMAGES}, {}, "no labels"),
        ({"x": IMAGES, "y": LABELS[:9]}, {}, "60 inputs"),
        ({"x": IMAGES, "y": LABELS * 0}, {}, "only one class"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, {}, "Python objects"),
        ({"x": IMAGES, "y": np.where(np.arange(60) == 7, np.nan, LABELS)}, {}, "nan at index 7"),
        (
            {"x": np.where(np.arange(60) == 4, np.inf, np.ones((3, 50, 60))).T, "y": LABELS},
            {},
            "inf at index 4",
        ),
        ({"x": IMAGES, "y": LABELS, "classes": ["a", "b"]}, {}, "label 2 has no name"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES[:3], "y_test": [0, 1, 9]}, {}, "lacks: '9'"),
        ({"x": IMAGES, "y": LABELS}, {"window": 8}, "--window does not apply"),
        ({"x": IMAGES, "y": LABELS}, {"task": "regresion"}, "Did you mean 'regression'"),
    ],
)
def test_bad_arrays_are_named(loaded, tmp_path, arrays, options, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(InputError, match=message):
        loaded(tmp_path / "data.npz", **options)


def test_bad_sources_are_named(loaded, tmp_path):
    (tmp_path / "cut.npz").write_bytes(b"PK\3\4 cut short")
    for source, message in (
        ("digts", "Did you mean 'digits'"),
        ("no.csv", "No such"),
        (tmp_path / "cut.npz", "damaged"),
    ):
        with pytest.raises(InputError, match=message):
            loaded(source)


def test_images_are_read_without_heavy_imports(tmp_path):
    code = """
import sys, pathlib
from edgenas.data.inputs import read_inputs
from edgenas.data.loading import load
from edgenas.data.options import DataOptions
data = load("digits", DataOptions(), pathlib.Path(sys.argv[1]))
list(read_inputs([data.test.inputs], data.dataset.model_spec))
print(*{"torch", "sklearn", "pandas", "pyarrow", "scipy", "soundfile"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).strip() == ""
