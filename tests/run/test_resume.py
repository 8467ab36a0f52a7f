import errno
import json
import signal
import subprocess
import time

import numpy as np
import pytest

import edgenas
from edgenas.run.finalization import training as final_training
from edgenas.storage.journal import Journal
from edgenas.storage.run_directory import RunDirectory
from tests.executors.ray_cluster import local_cluster
from tests.samples import EDGENAS, command, vibrations

OPTIONS = {"trials": 5, "max_params": "900", "epochs": 25, "device": "cpu", "workers": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return vibrations(tmp_path_factory.mktemp("data") / "data.npz", 60)


@pytest.fixture(scope="module")
def uninterrupted(data):
    return edgenas.search(data, data.parent / "whole", **OPTIONS)


def read_outcome(directory):
    events = [json.loads(line) for line in (directory / "trials.jsonl").read_text().splitlines()]
    trials = sorted(
        (e["trial"], e["rung"], e["architecture"], e.get("reward")) for e in events if e["event"] == "trial"
    )
    return trials, (directory / "model.onnx").read_bytes()


class StopsAt(edgenas.Observer):
    def __init__(self, stage):
        self.stage, self.first_progress = stage, None

    def phase(self, name):
        if name == self.stage:
            raise KeyboardInterrupt

    def trial(self, trial):
        self.phase(trial.trial)

    def training(self, progress):
        self.first_progress = self.first_progress or progress
        self.phase("half way" if progress > 0.5 else "")


def test_a_run_stopped_at_every_stage_equals_an_uninterrupted_one(data, uninterrupted, tmp_path, monkeypatch):
    monkeypatch.setattr(final_training, "CHECKPOINT_SECONDS", 0.02)
    with pytest.raises(KeyboardInterrupt):
        edgenas.search(data, tmp_path / "run", observer=StopsAt("measuring"), **OPTIONS)
    for stage in (2, 4, "playoff", "half way", "exporting"):
        with pytest.raises(KeyboardInterrupt):
            edgenas.resume(tmp_path / "run", observer=(observer := StopsAt(stage)))
        assert edgenas.report(tmp_path / "run").exists()
    assert observer.first_progress > 0.1
    assert read_outcome(edgenas.resume(tmp_path / "run").folder) == read_outcome(uninterrupted.folder)


def test_signals_and_kills_lose_nothing(data, uninterrupted, tmp_path):
    run, journal = tmp_path / "run", tmp_path / "run" / "trials.jsonl"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    arguments = ["search", data, "--out", run, *flags]
    for trials, sent in enumerate([signal.SIGKILL, signal.SIGINT, signal.SIGTERM], 1):
        process = subprocess.Popen(
            [*EDGENAS, *arguments],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(2, signal.SIG_DFL),
        )
        while process.poll() is None and not (
            journal.exists() and journal.read_text().count('"trained"') >= 2 * trials - 1
        ):
            time.sleep(0.01)
        process.send_signal(sent)
        message = process.communicate()[1]
        if sent != signal.SIGKILL:
            assert (
                process.returncode == 130
                and f"edgenas resume {run}" in message
                and "Traceback" not in message
            )
        arguments = ["resume", run]
    assert command(*arguments).returncode == 0
    assert read_outcome(run) == read_outcome(uninterrupted.folder)


def test_a_full_disk_stops_the_run_resumably(data, uninterrupted, tmp_path, monkeypatch):
    append = Journal.append

    def append_until_disk_full(self, event):
        if getattr(event, "trial", 0) == 3:
            with self.path.open("a") as file:
                file.write('{"elapsed":1')
            raise OSError(errno.ENOSPC, "No space left on device")
        return append(self, event)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Journal, "append", append_until_disk_full)
        edgenas.search(data, tmp_path / "run", **OPTIONS)
    assert read_outcome(edgenas.resume(tmp_path / "run").folder) == read_outcome(uninterrupted.folder)


def test_workers_and_a_ray_cluster_give_the_same_trials(data, tmp_path):
    options = {"strategy": "genetic", "trials": 5, "max_params": "1500", "epochs": 2, "device": "cpu"}
    local = edgenas.search(data, tmp_path / "local", workers=2, **options)
    with local_cluster(cpus=(1, 1)) as cluster:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        command("search", data, "--out", tmp_path / "ray", "--ray", cluster.address, *flags, check=True)
    assert read_outcome(tmp_path / "ray") == read_outcome(local.folder)


@pytest.fixture
def stopped(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        edgenas.search(
            vibrations(tmp_path / "data.npz", 60), tmp_path / "run", observer=StopsAt(2), **OPTIONS
        )
    return tmp_path / "run"


def test_changed_data_or_settings_and_a_second_process_are_refused(stopped, tmp_path):
    with RunDirectory(stopped).lock(), pytest.raises(edgenas.InputError, match="Another process"):
        edgenas.resume(stopped)
    x, y = np.load(tmp_path / "data.npz").values()
    np.savez(tmp_path / "data.npz", x=x * 2, y=y)
    with pytest.raises(edgenas.InputError, match=r"data\.npz has changed"):
        edgenas.resume(stopped)
    settings = stopped / "settings.json"
    settings.write_text(settings.read_text().replace('"seed": 0', '"seed": 1'))
    with pytest.raises(edgenas.InputError, match=r"edited.*seed"):
        edgenas.resume(stopped)
    settings.write_text(settings.read_text().replace('"format": 2', '"format": 3', 1))
    with pytest.raises(edgenas.InputError, match="newer edgenas"):
        edgenas.resume(stopped)


def test_the_best_so_far_can_be_exported_from_a_stopped_run(stopped):
    assert edgenas.verify(edgenas.export(stopped).parent) <= 1e-4


def test_more_time_searches_on_and_never_exports_a_worse_model(stopped):
    first = edgenas.resume(stopped)
    journal = (stopped / "trials.jsonl").read_bytes()
    assert edgenas.resume(stopped).seconds == first.seconds
    second = edgenas.resume(stopped, "6s")
    assert (stopped / "trials.jsonl").read_bytes().startswith(journal + b"{")
    assert (
        second.current_model
        and second.validation_score >= first.validation_score
        and edgenas.verify(stopped) <= 1e-4
    )
