"""Runs that the first release wrote open whole."""

import json
import shutil

import pytest

import edgenas
from edgenas.storage.journal import read_events
from edgenas.storage.run_directory import RunDirectory
from tests.run.format_1 import STORED, make_images, make_table


@pytest.mark.parametrize(("name", "data"), [("table", make_table()), ("images", make_images())])
def test_a_finished_run_predicts_verifies_reports_exports_and_resumes(name, data, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    inputs, expected = (
        data if name == "table" else data[0],
        list((run / "predictions.txt").read_text().strip()),
    )
    assert edgenas.open_run(run).format == 1 and edgenas.verify(run) <= 1e-4 and edgenas.report(run).exists()
    for model in (
        run / "model.onnx",
        edgenas.export(run, fixed_batch=3),
        edgenas.export(run, out=tmp_path / "again.onnx"),
    ):
        assert list(edgenas.predict(model, inputs).predictions) == expected
    other = next(number for number in (1, 2, 3) if number != edgenas.open_run(run).trial)
    assert edgenas.verify(edgenas.export(run, other, data=data).parent) <= 1e-4
    assert edgenas.resume(run, "3s", data=data).current_model and edgenas.verify(run) <= 1e-4


def test_a_stopped_run_ends_with_the_trials_of_an_uninterrupted_one(tmp_path):
    run = edgenas.resume(shutil.copytree(STORED / "stopped", tmp_path / "run"), data=make_table())
    resumed, whole = (
        [
            each.architecture
            for each in read_events(RunDirectory(path).journal)
            if each.event == "trial" and not each.rung
        ]
        for path in (run.folder, STORED / "table")
    )
    assert resumed == whole and run.test_rows == edgenas.open_run(STORED / "table").test_rows
    assert run.test_score > 2 * run.baseline_score


def test_a_run_stopped_in_its_final_training_continues_from_its_checkpoint(tmp_path):
    run, progress = shutil.copytree(STORED / "stopped-training", tmp_path / "run"), []
    observer = type("Recorder", (edgenas.Observer,), {"training": progress.append})()
    resumed, uninterrupted = (
        edgenas.resume(run, data=make_table(), observer=observer),
        edgenas.open_run(STORED / "table"),
    )
    assert 0.5 < progress[0] < 0.55 and resumed.architecture == uninterrupted.architecture
    assert resumed.test_score == pytest.approx(uninterrupted.test_score, abs=0.01)


def test_the_report_of_an_old_run_names_no_host_or_directory(tmp_path):
    run = shutil.copytree(STORED / "table", tmp_path / "run")
    config = json.loads((run / "settings.json").read_text())
    config["settings"]["remote"] = "ssh://kim@bench7"
    config["command"] = "edgenas search /home/kim/parts.csv --remote ssh://kim@bench7"
    (run / "settings.json").write_text(json.dumps(config))
    page = edgenas.report(run).read_text()
    assert "edgenas search parts.csv --remote ssh://USER@HOST" in page and "kim@" not in page
