import numpy as np
import pandas as pd
import pytest

from edgenas.errors import InputError
from tests.data.reading import assert_disjoint, assert_prediction_matches_test, describe_inferences, predicted


def recording(rows, first=0):
    """No value of x comes twice, so a shared value is a shared sample."""
    random = np.random.default_rng(first)
    return pd.DataFrame(
        {
            "time": np.arange(rows) / 50,
            "x": first + random.permutation(rows),
            "y": random.normal(size=rows).round(3),
        }
    )


def labelled(rows, first=0):
    return recording(rows, first).assign(activity=np.where(np.arange(rows) // 500 % 2, "walk", "sit"))


def write_directory(root, count, rows, first=0, **options):
    for at in range(count):
        path = root / ("wave", "punch")[at % 2] / f"person{at // 2}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        recording(rows + at, first + 10_000 * at).to_csv(path, index=False, **options)
    return root


def samples(windows):
    return np.unique(windows[:, 0])


@pytest.mark.parametrize("hop", [None, 3, 50])
def test_one_long_recording_is_split_in_blocks_that_share_no_sample(loaded, hop):
    data = loaded(labelled(6000), window=40, hop=hop)
    sensor = data.dataset.model_spec.input
    assert (sensor.columns, sensor.shape, sensor.hop) == (("x", "y"), (2, 40), hop or 20)
    assert "left out: time (time or a counter)" in describe_inferences(data)
    assert_disjoint(data, samples)
    assert len(data.dataset.rows) + len(data.test) > 0.8 * 6000 / sensor.hop


def test_windows_hold_their_rows_and_the_label_of_their_middle(loaded, tmp_path):
    test = labelled(600, first=50_000)
    test.to_csv(tmp_path / "test.csv", index=False)
    data = loaded(labelled(3000), window=40, hop=30, test=tmp_path / "test.csv")
    assert np.array_equal(data.test.inputs[2], test[["x", "y"]][60:100].T.astype(np.float32))
    assert data.test.targets.tolist() == [0] * 16 + [1] * 3
    assert_prediction_matches_test(tmp_path / "test.csv", data)
    assert predicted([tmp_path / "test.csv"], data.dataset.model_spec)[0][2].endswith("test.csv:62")


def test_no_window_spans_two_subjects(loaded):
    frame = pd.concat([labelled(1010, 10_000 * at).assign(subject=at) for at in range(6)])
    data = loaded(frame, window=40, group="subject")
    assert_disjoint(data, lambda windows: samples(windows) // 10_000)
    windows = predicted([frame], data.dataset.model_spec)[1]
    assert len(windows) == len(data.dataset.rows) + len(data.test)
    assert not np.ptp(windows[:, 0] // 10_000, axis=1).any()


@pytest.mark.parametrize("header", [True, False])
def test_files_in_class_directories_stay_whole(loaded, tmp_path, header):
    directory = write_directory(tmp_path / "old", 12, 100, header=header)
    (directory / "wave/short.csv").write_text(recording(9).to_csv(index=False, header=header))
    data = loaded(directory, window=20)
    assert data.dataset.model_spec.task.labels == ("punch", "wave")
    assert "1 shorter than a window" in describe_inferences(data)
    assert_disjoint(data, lambda windows: samples(windows) // 10_000)
    assert_disjoint(
        loaded(directory, window=20, group=r"person\d+|short"), lambda windows: samples(windows) // 20_000
    )
    test = write_directory(tmp_path / "new", 2, 50, first=500_000, header=header)
    assert_prediction_matches_test(test, loaded(directory, window=20, test=test))


def test_short_files_of_one_gesture_need_no_window(loaded, tmp_path):
    data = loaded(write_directory(tmp_path, 12, 60))
    assert (len(data.dataset.rows) + len(data.test), data.test.inputs.shape[1:]) == (12, (2, 71))


def test_files_with_a_column_of_labels(loaded, tmp_path):
    for at in range(5):
        labelled(1000, 10_000 * at).to_csv(tmp_path / f"{at}.csv", index=False)
    data = loaded(tmp_path, window=50, label="activity")
    assert data.dataset.model_spec.task.labels == ("sit", "walk")
    assert_disjoint(data, lambda windows: samples(windows) // 10_000)
    with pytest.raises(InputError, match="give --label a column"):
        loaded(tmp_path, window=50)


def test_bad_recordings_are_named(loaded, tmp_path):
    gap = labelled(2000)
    gap.loc[77, "y"] = np.nan
    for source, options, message in (
        (gap, {"window": 20}, "row 77, column 'y': an empty cell"),
        (labelled(2000), {"window": 5000}, "lower --window"),
        (labelled(2000), {"hop": 5}, "--hop does not apply to a table without --window"),
        (labelled(2000), {"window": 0}, "window.* 2"),
        (write_directory(tmp_path, 2, 5000), {}, "give --window"),
    ):
        with pytest.raises(InputError, match=message):
            loaded(source, **options)
