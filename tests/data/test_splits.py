import numpy as np
import pandas as pd
import pytest

from edgenas.errors import InputError
from tests.data.reading import assert_disjoint, describe_inferences, sides


def table(rows, classes=2):
    return np.random.default_rng(0).normal(size=(rows, 2)), np.arange(rows) % classes


def images(rows, classes=2):
    return np.random.default_rng(0).integers(0, 256, (rows, 8, 8), np.uint8), np.arange(rows) % classes


def list_row_bytes(inputs):
    return [row.tobytes() for row in inputs]


@pytest.mark.parametrize(
    ("make", "rows", "classes", "folds", "validation", "test"),
    [
        (table, 500, 2, 5, 400, 100),
        (table, 5000, 2, 3, 4000, 1000),
        (table, 20_000, 2, 1, 2000, 4000),
        (table, 100_000, 10, 1, 4000, 10_000),
        (images, 300, 3, 3, 240, 60),
        (images, 2000, 10, 1, 320, 400),
        (images, 50_000, 100, 1, 5000, 5000),
    ],
)
def test_sizes_follow_the_rows_and_classes(loaded, make, rows, classes, folds, validation, test):
    data = loaded(make(rows, classes))
    held = np.concatenate([fold.validation for fold in data.dataset.folds])
    assert (len(data.dataset.folds), len(held), len(set(held)), len(data.test)) == (
        folds,
        validation,
        validation,
        test,
    )
    assert np.ptp(np.bincount(data.test.targets)) <= 1
    for fold in data.dataset.folds:
        assert sorted([*fold.train, *fold.validation]) == list(range(rows - test))


def test_a_rare_class_is_cross_validated(loaded):
    data = loaded((table(20_000)[0], np.arange(20_000) < 300))
    assert [data.dataset.rows.targets[fold.validation].sum() for fold in data.dataset.folds] == [80, 80, 80]


def test_the_seed_fixes_the_split(loaded):
    first, again, other = (loaded(table(200), seed=seed).fingerprint for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("seed", range(8))
def test_every_class_trains(loaded, seed):
    inputs, labels = table(63, 3)
    labels[:3] = 3, 4, 4
    data = loaded((inputs, labels), seed=seed)
    assert all(len(set(data.dataset.rows.targets[fold.train])) == 5 for fold in data.dataset.folds)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("groups", [3, 7, 60])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_groups_stay_on_one_side(loaded, seed, groups, task):
    random = np.random.default_rng(seed)
    subject = random.integers(0, groups, 400)
    frame = pd.DataFrame(
        {"who": 2**60 + subject, "a": subject + random.random(400) / 2, "label": np.arange(400) % 3}
    )
    data = loaded(frame, group="who", task=task, seed=seed)
    assert data.dataset.model_spec.input.shape == (1,)
    assert_disjoint(data, lambda inputs: inputs[:, 0].astype(int))


def test_duplicates_stay_on_one_side(loaded):
    for inputs, labels in (table(100), images(100)):
        data = loaded((np.concatenate([inputs] * 3), np.tile(labels, 3)))
        assert len(data.dataset.rows) + len(data.test) == 300
        assert_disjoint(data, list_row_bytes)


def test_duplicates_across_groups_do_not_straddle(loaded):
    inputs, labels = images(200)
    inputs[100:140] = inputs[:40]
    data = loaded({"x": inputs, "y": labels, "groups": np.arange(200) // 20})
    assert_disjoint(data, list_row_bytes)
    assert "rows not used" in describe_inferences(data)


def test_copies_of_given_test_rows_leave_the_training_data(loaded):
    inputs, labels = images(100)
    data = loaded((inputs[:80], labels[:80]), test=(inputs[70:], labels[70:]))
    assert (len(data.dataset.rows), len(data.test)) == (70, 30)
    assert "10 rows not used" in describe_inferences(data)


def test_a_test_set_given_as_validation_too_is_not_validated_on(loaded):
    x, y = images(100)
    assert_disjoint(
        loaded({"x": x[:80], "y": y[:80], "x_val": x[80:], "y_val": y[80:]}, test=(x[80:], y[80:])),
        list_row_bytes,
    )


def test_a_table_of_few_possible_rows_has_them_all_on_each_side(loaded):
    inputs = np.random.default_rng(0).integers(0, 2, (800, 3))
    for fold in sides(loaded((inputs, inputs[:, 0] ^ inputs[:, 1]))):
        assert [len(np.unique(side, axis=0)) for side in fold] == [8, 8, 8]


@pytest.mark.parametrize(("recordings", "hop"), [(2, 8), (2, 1), (20, 16)])
def test_overlap_is_found_in_shuffled_windows(loaded, recordings, hop):
    random = np.random.default_rng(0)
    signals = random.permutation(8000).reshape(recordings, -1).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(signals, 32, axis=1)[:, ::hop]
    labels = np.repeat(np.arange(recordings) % 2, windows.shape[1])
    order = random.permutation(len(labels))
    data = loaded((windows.reshape(-1, 1, 32)[order], labels[order]))
    assert_disjoint(data, np.unique)
    assert len(data.dataset.rows) + len(data.test) > 0.6 * len(labels)


def test_splits_that_would_leak_are_rejected(loaded):
    x, y = images(60)
    for arrays, options, message in (
        ({"x": x[:6], "y": y[:6]}, {}, "only 6 labelled rows"),
        ({"x": x, "y": y, "groups": y}, {}, "too few groups"),
        ({"x": x, "y": np.arange(60) < 2}, {}, "class 'True' has too few"),
        ({"x": x, "y": y}, {"test": (x, y)}, "repeats the training data"),
        (
            {"x": x, "y": y, "groups": y},
            {"test": {"x": ~x, "y": y, "groups": y * 0}},
            "100.0% of the test rows share a group",
        ),
    ):
        with pytest.raises(InputError, match=message):
            loaded(arrays, **options)
