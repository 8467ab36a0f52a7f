"""Under default settings, no model, signal or personal data is lost or leaked."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import soundfile

import edgenas
from edgenas.cli.summary import format_summary
from edgenas.data.loading import load
from edgenas.data.options import DataOptions
from edgenas.run.finalization import training as final_training
from edgenas.storage.events import FinalLength
from edgenas.training.device_dataset import share_as_tensor
from edgenas.training.frontend import make_frontend
from tests.data.reading import describe_inferences
from tests.hardware.sshd import sshd  # noqa: F401
from tests.samples import blobs, machines, vibrations


def resume_with_length(run, samples, monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setattr(
            final_training,
            "_plan_length",
            lambda _, trial: FinalLength(
                trial=trial.trial,
                architecture=trial.architecture,
                max_samples=samples,
                expected_samples=samples,
            ),
        )
        patch.setattr("edgenas.run.selection.search._explore", lambda *_: None)
        patch.setattr("edgenas.run.selection.search._select_promotions", lambda *_: [])
        return edgenas.resume(run, "1h", **options)


def test_a_model_is_replaced_only_by_one_that_is_no_worse(tmp_path, monkeypatch):
    run = tmp_path / "run"
    first = edgenas.train("digits", "conv(8) conv(16,s=2) gap", run, epochs=2)
    edgenas.export(run, fixed_batch=2)
    original = first.model_path.read_bytes()
    kept = resume_with_length(run, 200, monkeypatch)
    assert kept.model_path.read_bytes() == original and kept.test_score == first.test_score
    assert "Current" in format_summary(kept) and kept.current_model.startswith("the previous model")

    better = resume_with_length(run, 20_000, monkeypatch)
    assert better.test_score > first.test_score and better.current_model.endswith("previous/2")
    assert (run / "previous/2/model.onnx").read_bytes() == original and edgenas.verify(
        run / "previous/2"
    ) <= 1e-4
    inputs = np.load(run / "test_vectors.npz")["input"]
    outputs = [
        edgenas.predict(run / name, inputs).probabilities for name in ("model.onnx", "model-batch2.onnx")
    ]
    np.testing.assert_allclose(*outputs, atol=1e-6)
    assert edgenas.verify(run) <= 1e-4
    edgenas.export(run / "previous/2", fixed_batch=2).replace(run / "model-batch2.onnx")
    with pytest.raises(edgenas.CheckFailed, match=r"model-batch2\.onnx"):
        edgenas.verify(run)


def test_under_cross_validation_a_shortened_training_replaces_nothing(tmp_path, monkeypatch):
    data, run = vibrations(tmp_path / "data.npz", 60), tmp_path / "run"
    original = edgenas.train(data, "conv(8) gap", run, epochs=20).model_path.read_bytes()
    monkeypatch.setattr("edgenas.run.planning.planner.Planner.get_training_seconds_left", lambda *_: 1e-3)
    kept = resume_with_length(run, 1e6, monkeypatch)
    assert kept.model_path.read_bytes() == original and "a shorter training" in kept.current_model


@pytest.mark.skipif(sys.platform == "win32", reason="requires SIGSTOP")
def test_suspended_time_does_not_count(tmp_path):
    code = f"""
import os, signal, time
from pathlib import Path
from edgenas.storage.journal import Journal
from edgenas.clock import get_active_seconds
journal, started = Journal(Path({str(tmp_path / "trials.jsonl")!r}), get_active_seconds()), time.monotonic()
time.sleep(1.3)
print(flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
print(journal.get_elapsed_seconds(), time.monotonic() - started)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        time.sleep(2)
        process.send_signal(signal.SIGCONT)
        active, total = map(float, process.stdout.read().split())
    assert active > 0.5 and total - active > 1.9


def test_a_run_named_like_its_built_in_data_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edgenas.train("digits", "gap", "digits", epochs=1)
    assert json.loads((tmp_path / "digits/settings.json").read_text())["data"] == "digits"
    assert resume_with_length("digits", 100, monkeypatch).current_model


def make_glyphs(contrast):
    random, labels = np.random.default_rng(0), np.arange(900) % 2
    images = random.integers(0, 120, (900, 10, 10), np.uint8)
    glyph = np.array([[1, 1, 1], [1, 0, 0], [1, 1, 0], [1, 0, 0]], "u1") * contrast
    for image, label, (row, column) in zip(images, labels, random.integers(1, 6, (900, 2)), strict=True):
        image[row : row + 4, column : column + 3] += glyph[:, ::-1] if label else glyph
    return images, labels


def make_pulses(is_regression=False):
    random = np.random.default_rng(0)
    delays = random.random(900) if is_regression else np.arange(900) % 2
    pulses = np.exp(-(((np.arange(64) - 28 - 4 * delays[:, None]) / 2) ** 2)) + random.normal(
        0, 0.05, (900, 64)
    )
    return pulses[:, None].astype("f4"), delays


def make_faint_channels():
    """The class is a small offset between two strong, equal channels, which mixing would swamp."""
    random, labels = np.random.default_rng(0), np.arange(900) % 2
    common = random.normal(0, 1, (900, 1, 1)) + random.normal(0, 0.05, (900, 1, 16))
    return np.concatenate([common, common + 0.1 * labels[:, None, None]], axis=1), labels


@pytest.mark.parametrize(
    ("data", "architecture", "unsafe", "safe", "min_score"),
    [
        (make_glyphs(130), "conv(16) conv(16) gmp", {"flip"}, {"shift"}, 0.9),
        (make_glyphs(1), "conv(8) gmp", {"flip", "shift", "cutout"}, set(), 0),
        (make_pulses(), "conv(8,s=2) flatten", {"shift"}, {"mixing"}, 0.97),
        (make_pulses(True), "conv(8,s=2) flatten", {"shift"}, set(), 0.9),
        (make_faint_channels(), "conv(8,k=1) gap", {"mixing"}, {"shift"}, 0.9),
    ],
)
def test_an_augmentation_is_used_only_on_evidence(data, architecture, unsafe, safe, min_score, tmp_path):
    run = edgenas.train(data, architecture, tmp_path / "run", epochs=16)
    assert safe <= set(run.augmentations) and not unsafe & set(run.augmentations)
    assert run.test_scores.get("r2", run.test_score) >= min_score


def test_a_probe_at_chance_starts_the_search_at_full_resolution(tmp_path):
    run = edgenas.search(make_glyphs(1), tmp_path / "run", trials=1, epochs=8, max_params="10k")
    first, second, *_ = run.architecture.split()
    assert run.augmentations == []
    assert "pool" not in first and "s=2" not in first and second.startswith("conv")


class Notes(edgenas.Observer):
    def begun(self, directory, inferences, metric, left):
        self.inferences = inferences


@pytest.mark.parametrize("shape", [(3, 48), (12, 12, 1)])
def test_a_saturated_sample_is_named_and_does_no_harm(shape, tmp_path):
    x, y = np.load(vibrations(tmp_path / "data.npz", 300)).values()
    x[5, :, 10] = 65535
    run = edgenas.train(
        (x.reshape(-1, *shape), y),
        "conv(8) conv(8) gap",
        tmp_path / "run",
        epochs=10,
        observer=(notes := Notes()),
    )
    assert run.test_score > 0.95 and re.search(r"outliers, clipped: in \w+ 5\b", describe_inferences(notes))


VALUES = np.random.default_rng(0).normal(size=1500)
DESTRUCTIVE = np.where(np.arange(1500) % 500 == 7, -9999, VALUES)


@pytest.mark.parametrize(
    ("inputs", "labels", "note"),
    [
        (VALUES, 1.7e9 + 10 * VALUES, ""),
        (np.exp(2 * VALUES), 3 * np.exp(2 * VALUES), ""),
        (VALUES, DESTRUCTIVE, "outlier labels, not trained on: -9999, -9999, -9999 in row 7, 507, 1007"),
        (DESTRUCTIVE, VALUES, "outliers, limited: a (row 7, 507, 1007)"),
    ],
)
def test_extreme_regressions_are_learnt_and_scored_as_written(inputs, labels, note, tmp_path):
    frame = pd.DataFrame({"a": inputs, "target": labels})
    run = edgenas.train(
        frame[:1200], "linear", tmp_path / "run", test=frame[1200:], epochs=40, observer=(notes := Notes())
    )
    errors = edgenas.predict(run.model_path, frame[1200:]).predictions - labels[1200:]
    assert run.test_score == pytest.approx(np.mean(errors**2), rel=1e-4) and run.test_score > 0
    assert run.test_scores["r2"] > 0.97 and note in describe_inferences(notes)


def write_sounds(root, make_clip):
    random = np.random.default_rng(0)
    for index in range(60):
        (root / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        soundfile.write(root / "ab"[index % 2] / f"{index}.wav", *make_clip(index % 2, random))
    return root


@pytest.mark.parametrize(("hertz", "expected"), [(2000, 16_000), (10_000, 24_000), (20_000, 48_000)])
def test_the_sample_rate_keeps_where_the_classes_differ(hertz, expected, tmp_path):
    def make_clip(label, random):
        tone = np.sin(2 * np.pi * hertz * random.uniform(0.97, 1.03) * np.arange(9600) / 48_000)
        return 0.2 * label * tone + random.normal(0, 0.05, 9600), 48_000

    sounds = write_sounds(tmp_path / "sounds", make_clip)
    assert load(sounds, DataOptions(), tmp_path).dataset.model_spec.input.sample_rate == expected
    assert load(sounds, DataOptions(sample_rate=8000), tmp_path).dataset.model_spec.input.sample_rate == 8000


def test_mixed_sample_rates_do_not_become_the_class(tmp_path):
    def make_clip(label, random):
        rate = (8000, 16_000)[label]
        return np.fft.irfft(np.fft.rfft(random.normal(0, 0.1, 16_000))[: rate // 2 + 1]) * rate / 16_000, rate

    data = load(write_sounds(tmp_path / "sounds", make_clip), DataOptions(), tmp_path)
    rows = data.dataset.rows
    bands = (
        make_frontend(data.dataset.model_spec.input)(share_as_tensor(rows.inputs)).mean(dim=(2, 3)).numpy()
    )
    difference = bands[rows.targets == 0].mean(axis=0) - bands[rows.targets == 1].mean(axis=0)
    assert np.ptp(difference) < 0.06 and "mixed sample rates: 8000, 16000 Hz" in describe_inferences(data)


@pytest.mark.parametrize(
    ("spelling", "count"),
    [
        ("user{}@clinic.example", 40),
        ("user{}@clinic.example", 3),
        ("Kim Lee{}", 10),
        ("+49 30 55501{:02}", 5),
    ],
)
def test_identifiers_that_do_not_help_stay_out_of_the_model(spelling, count, tmp_path):
    values = [spelling.format(number) for number in np.random.default_rng(0).integers(count, size=400)]
    run = edgenas.train(
        machines().assign(contact=values), "linear", tmp_path / "run", label="failed", epochs=2
    )
    assert not any(values[0].encode() in file.read_bytes() for file in run.folder.rglob("*.*"))
    assert run.stored_columns == ["model"] and "category names of model" in format_summary(run)


def test_shared_files_hold_no_host_or_absolute_path(sshd, tmp_path):  # noqa: F811
    machines().to_csv(tmp_path / "data.csv", index=False)
    options = {"target": "raspberry-pi-4", "remote": sshd.url, "epochs": 1}
    run = edgenas.train(tmp_path / "data.csv", "linear", tmp_path / "run", **options)
    for name in ("result.json", "report.html", "model.onnx"):
        content = (run.folder / name).read_bytes()
        assert (
            str(tmp_path).encode() not in content and sshd.url.removeprefix("ssh://").encode() not in content
        )
    assert "data.csv" in run.command and run.parity_runtimes[1] == "CPUExecutionProvider on the remote device"


def test_an_ensemble_is_shown_and_exported_as_what_it_is(tmp_path):
    run = edgenas.search(
        blobs(), tmp_path / "run", trials=2, epochs=5, target="jetson-orin-nano", strategy="genetic"
    )
    page = (run.folder / "report.html").read_text()
    assert run.architecture.startswith("ensemble") and "one member of the exported ensemble" in page
    marker = re.search(
        r'"x":\[([\d.]+)\],"y":\[[\d.]+\],"customdata":\[\d+\],"hovertext":\["[^"]*"\],'
        r'"mode":"markers","marker":."symbol":"circle-open"',
        page,
    )
    assert float(marker[1]) == pytest.approx(run.size_bytes, rel=0.01)
    member = edgenas.open_run(edgenas.export(run.folder, run.trial, data=blobs()).parent)
    assert run.architecture.endswith(member.architecture) and member.size_bytes < 0.6 * run.size_bytes
    assert (
        run.parity_runtimes == ["CPUExecutionProvider on the training machine"]
        and "Nothing ran on the target" in page
    )
