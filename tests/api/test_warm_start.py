import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import edgenas
from edgenas.data.row_roles import Role, RowRoles
from tests.api.options import UNTIMED
from tests.run import format_1
from tests.samples import blobs, machines

IMAGES, DIGITS = (load_digits().images * 15).astype(np.uint8), load_digits().target
ARCHITECTURE = "conv(16) conv(32,pool=max) conv(32) gap"


def read_test_indices(run, key="source_array_indices"):
    return np.load(run.folder / "test_predictions.npz")[key]


def read_files(run):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in run.folder.rglob("*") if path.is_file()
    }


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A run without the digit 0, and the indices of its rows."""
    rows = np.flatnonzero(DIGITS[:1500] != 0)
    directory = tmp_path_factory.mktemp("earlier")
    return edgenas.train(
        (IMAGES[rows], DIGITS[rows]), ARCHITECTURE, directory, epochs=6, max_params="20k", **UNTIMED
    ), rows


def test_more_data_and_a_new_class_continue_the_weights_and_keep_used_rows_out_of_the_test(earlier, tmp_path):
    (old, old_rows), order = earlier, np.random.default_rng(0).permutation(len(DIGITS))
    before, data = read_files(old), (IMAGES[order], DIGITS[order])
    run = edgenas.search(data, tmp_path / "run", warm_start=old, epochs=1, trials=1)
    old_test, test = old_rows[read_test_indices(old)], order[read_test_indices(run)]
    assert set(test) & set(old_rows) == set(old_test) and len(test) == pytest.approx(
        0.2 * len(DIGITS), rel=0.05
    )
    assert (run.architecture, run.target, run.budgets["params"]) == (ARCHITECTURE, old.target, 20_000)
    assert (
        run.labels == list("0123456789") and run.warm_start == old.folder.name and read_files(old) == before
    )
    fresh = edgenas.train(data, ARCHITECTURE, tmp_path / "fresh", epochs=1, **UNTIMED)
    assert 1 - run.test_score < 0.5 * (1 - fresh.test_score)
    assert edgenas.evaluate(run, run).score == run.test_score


def test_a_tighter_budget_prunes_the_network_and_a_later_run_still_knows_the_first_ones_rows(
    earlier, tmp_path
):
    (old, rows), options = earlier, {"epochs": 4, "trials": 1}
    subset = rows[:1000]
    run = edgenas.search(
        (IMAGES[subset], DIGITS[subset]), tmp_path / "small", warm_start=old, max_params="5k", **options
    )
    assert 3000 < run.params <= 5000 and run.test_score > 0.9
    last = edgenas.search(
        (IMAGES[rows], DIGITS[rows]), tmp_path / "last", warm_start=run, epochs=0.1, trials=1
    )
    assert set(read_test_indices(last)) <= set(read_test_indices(old))


def test_a_table_keeps_its_groups_and_its_input_and_resumes(tmp_path):
    frame = machines(900).assign(unit=np.arange(900) % 30)
    frame[:500].to_csv(path := tmp_path / "machines.csv", index=False)
    old = edgenas.train(path, "fc(8)", tmp_path / "old", label="failed", group="unit", epochs=2, **UNTIMED)
    frame.loc[880:, "model"] = "east"
    frame.to_csv(path, index=False)

    class StopsInTraining(format_1.StopsHalfWay):
        def begun(self, folder, inferences, metric, left):
            assert any("model = east" in each.value for each in inferences)

    with pytest.raises(KeyboardInterrupt):
        edgenas.search(path, tmp_path / "new", warm_start=old, epochs=2, trials=1, observer=StopsInTraining())
    old_rows = read_test_indices(old, "source_row_numbers") - 2
    old.folder.rename(tmp_path / "moved")
    new_rows = read_test_indices(edgenas.resume(tmp_path / "new"), "source_row_numbers") - 2
    assert set(frame["unit"][new_rows]) == set(frame["unit"][old_rows]) and new_rows.max() >= 500


def test_a_series_is_tested_only_after_what_the_earlier_run_used(tmp_path):
    steps = np.arange(6000)
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=6000), "label": steps // 100 % 2})
    old = edgenas.train(
        frame, "conv(4) gap", tmp_path / "old", window=16, split="time", epochs=0.2, **UNTIMED
    )
    # The last fifth of this shorter recording begins among the rows that were trained on.
    run = edgenas.search(frame[:5400], tmp_path / "new", warm_start=old, epochs=0.2, trials=1)
    old_rows, rows = (read_test_indices(each, "source_row_numbers") for each in (old, run))
    assert old_rows.min() - 16 <= rows.min() <= old_rows.min() + 16


@pytest.mark.parametrize(
    ("name", "make_data"), [("table", format_1.make_table), ("images", format_1.make_images)]
)
def test_the_test_rows_of_a_format_1_run_are_recognized_by_their_outputs(name, make_data, tmp_path):
    old = edgenas.open_run(format_1.STORED / name)
    run = edgenas.search(make_data(), tmp_path / "run", warm_start=old, epochs=1, trials=1)
    inputs = make_data()[0] if name == "images" else make_data()
    rows = read_test_indices(run, "source_array_indices" if name == "images" else "source_row_numbers")
    outputs, stored = (
        edgenas.predict(old, inputs).probabilities[rows],
        np.load(old.folder / "test_predictions.npz")["outputs"],
    )
    assert len(rows) >= 0.8 * old.test_rows
    assert np.abs(outputs[:, None] - stored).max(axis=2).min(axis=1).max() < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_size": 16}, "--input-size must stay 8"),
        ({"strategy": "random"}, "--strategy does not apply"),
        ({"test": (IMAGES[1:5], DIGITS[1:5])}, "leaves [0-4] test rows"),
        ({"data": machines()}, "takes image data, but this is table data"),
    ],
)
def test_what_a_warm_start_cannot_do_is_refused(options, message, earlier, tmp_path):
    with pytest.raises(edgenas.InputError, match=message):
        edgenas.search(**{"data": (IMAGES, DIGITS)} | options, out=tmp_path / "run", warm_start=earlier[0])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "option", [{"task": "anomaly"}, {"detect_unknown": True}], ids=["anomaly", "unknown"]
)
def test_a_detector_is_updated_and_scored(option, tmp_path):
    x, y = blobs(1500)
    x, y = np.vstack([x, x[:40] + 8]), np.append(np.array(["left", "right"])[y], ["broken"] * 40)
    test = (x[1200:], y[1200:])
    old = edgenas.train(
        (x[:600], y[:600]), "fc(16)", tmp_path / "old", test=test, epochs=8, **option, **UNTIMED
    )
    run = edgenas.search(
        (x[:1200], y[:1200]), tmp_path / "new", warm_start=old, test=test, epochs=2, trials=1
    )
    assert run.labels == old.labels and run.test_scores["false-alarm-rate"] < 0.04
    assert run.test_scores["detection-rate"] >= old.test_scores["detection-rate"]
    for result in (edgenas.evaluate(run, test), edgenas.evaluate(run, run)):
        assert (result.metric, result.score) == (run.metric, pytest.approx(run.test_score))


def test_equal_rows_take_the_stored_roles_in_order():
    stored = RowRoles(np.uint64([7, 3, 7]), np.int8([Role.TRAINING, Role.VALIDATION, Role.TEST]))
    roles = stored.find_roles(np.uint64([9, 7, 7, 3, 7]))
    assert roles.tolist() == [Role.UNUSED, Role.TRAINING, Role.TEST, Role.VALIDATION, Role.UNUSED]
