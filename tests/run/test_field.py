"""Perturbations that keep the label, the choice of the robust candidate, and the walk-through."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

import edgenas
from edgenas.backends.onnx.predictor import OnnxPredictor
from edgenas.data.dataset import Rows
from edgenas.data.splits.name_groups import find_name_groups
from edgenas.records import CostMetrics, Trial
from edgenas.specs import AudioSpec, ModelSpec, SensorSpec
from edgenas.tasks.classification import Classification
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import fork_seeded_rng
from edgenas.training.perturbation import Augmenter
from edgenas.training.recipe import PERTURBATIONS, Augmentation
from edgenas.tuning.ranking import select_smallest_tie
from tests import test_docs
from tests.recordings import EVENTS, RATE, RECORDING, write_clips
from tests.samples import blobs, random_inputs

AUDIO = AudioSpec(1024, 8000, 128, 64, 16, level=0.3, background=("noise",))
TASK = Classification("accuracy", labels=("noise", "word"))


def apply_augmentation(spec, inputs, targets, rows, **probabilities):
    data, indices = DeviceDataset(Rows(inputs, targets), ModelSpec(spec, TASK), "cpu"), torch.tensor(rows)
    with fork_seeded_rng(0, data.device):
        augmented = Augmenter(data, rows, Augmentation(**probabilities))(data.take(indices), indices)
    return data.features(rows), augmented


@pytest.mark.parametrize("name", PERTURBATIONS)
@pytest.mark.parametrize("spec", [AUDIO, SensorSpec(2, 300, (0, 0), (1, 1))], ids=["spectrum", "waveform"])
def test_each_perturbation_changes_its_fraction_of_the_batch(spec, name):
    rows = np.arange(600)
    before, after = apply_augmentation(spec, random_inputs(spec, 600), rows % 2, rows, **{name: 0.3})
    assert 0.23 < ((after - before).abs().amax(dim=(1, 2, 3)) > 1e-3).float().mean() < 0.37


@pytest.mark.parametrize("has_noise_rows", [True, False])
def test_the_noise_class_is_mixed_in_from_training_rows_alone(has_noise_rows):
    """The noise class is a whistle, which synthetic noise never is."""
    inputs, targets = np.tile(np.sin(0.3 * np.arange(1024, dtype="f4")), (400, 1)), np.ones(400, int)
    inputs[200:], targets[200:] = np.sin(2.4 * np.arange(1024)), 0
    rows = np.arange(400 if has_noise_rows else 200)
    bands = apply_augmentation(AUDIO, inputs, targets, rows, noise=1)[1][:200].mean(dim=(2, 3))
    whistling_fraction = (bands[:, 14] - bands[:, 11] > 1.5).float().mean()
    assert 0.3 < whistling_fraction < 0.5 if has_noise_rows else whistling_fraction < 0.05


def make_tones(amplitudes, frequencies):
    random, labels = np.random.default_rng(0), np.arange(800) % len(amplitudes)
    phases = np.take(frequencies, labels)[:, None] * np.arange(256) + random.uniform(0, 7, (800, 1))
    tones = np.take(amplitudes, labels)[:, None] * np.sin(phases) + random.normal(0, 0.02, phases.shape)
    return tones[:, None].astype("f4"), labels


@pytest.mark.parametrize(
    ("data", "unsafe", "safe"),
    [
        (make_tones([1, 0.5, 1], [0.5, 0.5, 2.5]), {"gain", "filter"}, {"noise"}),
        (make_tones([1, 1], [1.5, 1.7]), {"warp"}, {"gain", "noise"}),
    ],
    ids=["loudness", "pitch"],
)
def test_a_perturbation_that_destroys_the_label_is_not_used(data, unsafe, safe, tmp_path):
    run = edgenas.train(data, "spectrum(64,32,16) conv(8) gap", tmp_path / "run", epochs=20, split="random")
    assert safe <= set(run.augmentations) and not unsafe & set(run.augmentations)
    assert run.test_score > 0.97 and run.noise_scores[2].score > 0.9


def test_a_smaller_network_wins_a_tie_only_if_it_is_as_robust():
    def make_trial(params, perturbed_score):
        costs = CostMetrics(params=params, macs=params, depth=1, size_bytes=1, ram_bytes=1)
        scores = {"normalized_score": 100, "perturbed_score": perturbed_score}
        return Trial(trial=params, architecture="gap", phase="", status="trained", measures=costs, **scores)

    assert (
        select_smallest_tie([make_trial(900, 99), make_trial(300, 98.5), make_trial(100, 90)], 1).trial == 300
    )


def test_the_runs_of_a_hash_are_not_groups():
    random, speakers = np.random.default_rng(0), np.arange(1200) // 4
    hashes = [f"{each:08x}" for each in random.integers(2**32, size=300)]
    names = [f"{row % 4}/{hashes[speaker]}_nohash_0.wav" for row, speaker in enumerate(speakers)]
    traits = random.normal(size=(300, 8))[speakers] + random.normal(size=(1200, 8))
    assert len(np.unique(find_name_groups(names, traits, np.arange(1200) % 4, 1200, {}).keys)) == 300


def test_background_needs_signals_and_a_known_class(tmp_path):
    with pytest.raises(edgenas.InputError, match="--background needs"):
        edgenas.train(blobs(), "linear", tmp_path / "table", background=0)
    with pytest.raises(edgenas.InputError, match="class"):
        edgenas.train(make_tones([1, 1], [1, 2]), "gap", tmp_path / "sensor", background="idle")


def test_the_walkthrough_goes_from_clips_to_events(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shorten_command = test_docs.shortened
    monkeypatch.setattr(
        test_docs,
        "shortened",
        lambda words: shorten_command(words) + ["--epochs", "20", "--quiet"] * ("search" in words),
    )
    write_clips(Path("words"))
    soundfile.write("kitchen.wav", RECORDING, RATE)
    assert test_docs.run_page("docs/signals.md") == 4
    printed = capsys.readouterr().out
    events = pd.read_csv(io.StringIO(printed[printed.index("input,time,prediction,duration") :]), nrows=4)
    assert events["prediction"].tolist() == [label for _, label in EVENTS]
    np.testing.assert_allclose(events["time"], [time for time, _ in EVENTS], atol=0.15)

    run, spec = edgenas.open_run("spotter"), OnnxPredictor(Path("spotter/model.onnx")).model_spec.input
    assert run.architecture.startswith("spectrum(") and {"gain", "noise"} <= set(run.augmentations)
    assert [each.snr_db for each in run.noise_scores] == [None, 20, 10, 5, 0]
    default = next(each for each in run.event_test.rates if each.threshold == spec.event_threshold)
    assert spec.background == ("noise",) and default.miss_count + default.false_alarm_count <= 1
    page = Path("spotter/report.html").read_text()
    assert "Score against noise" in page and "False alarms an hour" in page
