"""Raw values into model.onnx, and argmax, give the decision that was scored."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import edgenas
from edgenas.cli.summary import format_summary
from edgenas.data.images import pixels
from edgenas.data.tables import encoding
from edgenas.tasks.base import OutputStep, Predictions
from edgenas.tasks.classification import Classification
from tests.samples import blobs, stripes

RANDOM = np.random.default_rng(0)


def run_firmware(run, values):
    session = onnxruntime.InferenceSession(run.model_path)
    dtype = {"float": "f4", "double": "f8", "uint8": "u1"}[session.get_inputs()[0].type[7:-1]]
    return session.run(None, {"input": np.asarray(values, dtype)})[0].argmax(axis=1)


def make_rare_class(positive=1):
    x, _ = blobs(2000)
    return x, np.where(x[:, 0] + np.random.default_rng(1).normal(size=2000) > 2.3, positive, 1 - positive)


def make_positions(center, spread):
    frame = pd.DataFrame(
        center + np.random.default_rng(0).normal(0, spread, (400, 2)), columns=["lat", "lon"]
    )
    return frame, (frame.lat > center).astype(int)


def make_thermal_images():
    random, labels = np.random.default_rng(0), np.arange(160) % 2
    frames = 29_300 + random.normal(0, 20, (160, 1, 1)) + random.normal(0, 4, (160, 12, 12))
    frames[labels == 1, 4:8, 4:8] += 100
    return frames.astype("u2"), labels


@pytest.mark.parametrize(
    ("architecture", "positive", "options"),
    [
        ("fc(8)", 1, {}),
        ("ensemble(3) fc(8)", 0, {}),
        ("ensemble(2) fc(8)", 1, {"int8": True, "max_int8_drop": 20}),
    ],
)
def test_the_threshold_is_in_the_graph(architecture, positive, options, tmp_path):
    x, y = make_rare_class(positive)
    run = edgenas.train(
        (x[:1500], y[:1500]), architecture, tmp_path / "run", test=(x[1500:], y[1500:]), epochs=8, **options
    )
    decisions, predicted = run_firmware(run, x[1500:]), edgenas.predict(run.model_path, x[1500:])
    assert np.array_equal(decisions, predicted.predictions) and run.threshold < 0.45
    assert (decisions[y[1500:] == positive] == positive).mean() == run.test_scores["recall"] > 0.25
    scores, probabilities = onnxruntime.InferenceSession(run.model_path).run(None, {"input": x[1500:]})
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert np.array_equal(scores[:, positive] >= run.threshold, decisions == positive)
    assert edgenas.verify(run.folder) <= 1e-4


@pytest.mark.parametrize(("center", "spread", "dtype"), [(48.8566, 0.002, "float32"), (1e9, 1, "float64")])
def test_offsets_are_in_the_graph(center, spread, dtype, tmp_path):
    frame, labels = make_positions(center, spread)
    run = edgenas.train((frame, labels), "linear", tmp_path / "run", epochs=30)
    assert run.network.model_spec.input.dtype == dtype and (run_firmware(run, frame) == labels).mean() > 0.95


def test_16_bit_and_float_images_keep_their_values(tmp_path):
    frames, labels = make_thermal_images()
    for index, (frame, label) in enumerate(zip(frames, labels, strict=True)):
        for suffix, values in (("png", frame), ("tif", frame.astype("f4"))):
            (tmp_path / suffix / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(tmp_path / suffix / str(label) / f"{index}.{suffix}")
    for name, source in (("files", tmp_path / "png"), ("array", (frames, labels))):
        run = edgenas.train(source, "conv(8) gmp", tmp_path / name, epochs=20)
        assert run.test_score == 1 and np.array_equal(run_firmware(run, frames[..., None]), labels)
        for other in (tmp_path / "png", tmp_path / "tif", frames[np.argsort(labels)]):
            assert np.array_equal(
                edgenas.predict(run.model_path, other).predictions.astype(int), np.sort(labels)
            )
    with pytest.raises(edgenas.InputError, match="the training images from 29"):
        edgenas.predict(run.model_path, (frames // 257).astype("u1"))


def break_threshold(monkeypatch):
    steps = [OutputStep("probabilities", "softmax"), OutputStep("scores", "affine")]
    monkeypatch.setattr(Classification, "list_output_steps", lambda task: steps[: 1 + bool(task.threshold)])
    return make_rare_class(), "linear"


def break_offsets(monkeypatch):
    fit = encoding.fit_columns
    monkeypatch.setattr(
        "edgenas.data.tables.fitting.fit_columns",
        lambda *given: (replace(fit(*given)[0], dtype="float32"), {}),
    )
    return make_positions(1e9, 1), "linear"


def break_pixel_range(monkeypatch):
    describe = pixels.infer_image_spec
    monkeypatch.setattr(
        "edgenas.data.arrays.reading.infer_image_spec", lambda *given: describe(*given[:3], True)
    )
    frames, labels = make_thermal_images()
    return (frames, labels), "conv(8) gmp"


@pytest.mark.parametrize("plant_fault", [break_threshold, break_offsets, break_pixel_range])
def test_parity_fails_if_the_caller_would_have_to_help(plant_fault, tmp_path, monkeypatch):
    data, architecture = plant_fault(monkeypatch)
    with pytest.raises(edgenas.CheckFailed, match="Parity failed: from the raw data"):
        edgenas.train(data, architecture, tmp_path / "run", epochs=10)
    assert not (tmp_path / "run" / "model.onnx").exists()


def test_probabilities_are_calibrated_on_rows_that_did_not_train(digits_run):
    stored = np.load(digits_run.folder / "test_predictions.npz")
    predictions = Predictions(Classification("accuracy"), stored["targets"], stored["outputs"])
    assert predictions.task.compute_calibration_error(predictions) == pytest.approx(
        digits_run.calibration_error
    )
    assert digits_run.calibration_error < 0.03 and (stored["outputs"].max(axis=1) >= 0.95).mean() > 0.7
    assert (
        digits_run.validation_source == "model"
        and abs(digits_run.validation_score - digits_run.test_score) < 0.05
    )


def test_a_model_that_beats_no_guess_says_so_first(digits_run, tmp_path):
    x, y = RANDOM.normal(size=(600, 4)), RANDOM.random(600) < 0.15
    run = edgenas.train((x, y), "linear", tmp_path / "run", epochs=5)
    assert run.baseline_score == pytest.approx(1 - y.mean(), abs=0.01) and run.validation_source == "trial"
    assert format_summary(run).startswith("Warning: the model does not beat the baseline")
    assert "does not beat" in (run.folder / "report.html").read_text()
    assert format_summary(digits_run).startswith("Network") and digits_run.baseline_score < 0.11


@pytest.mark.parametrize("labels", [[0, 1], [False, True], ["0", "1"], [0.5, 2.0], ["no", "yes"]])
def test_predictions_have_the_type_of_the_labels(labels, tmp_path):
    x, y = blobs()
    frame = pd.DataFrame(x, columns=list("abcd")).assign(label=np.array(labels)[y])
    frame.to_csv(tmp_path / "data.csv", index=False)
    sources = [(frame, frame.label), ((x, frame.label.to_numpy()), frame.label)]
    for index, (source, expected) in enumerate(
        [*sources, (tmp_path / "data.csv", pd.read_csv(tmp_path / "data.csv").label)]
    ):
        run = edgenas.train(source, "linear", tmp_path / str(index), epochs=60)
        predicted = edgenas.predict(run.model_path, x)
        assert (predicted.predictions == expected).mean() > 0.85
        assert [type(label) for label in predicted.labels] == [type(expected.tolist()[0])] * 2


def test_a_random_split_of_an_image_folder_keeps_its_class_names(tmp_path):
    from torchvision import datasets, transforms

    images = datasets.ImageFolder(stripes(tmp_path / "images", count=15, side=16), transforms.ToTensor())
    train, test = torch.utils.data.random_split(images, [24, 6], torch.Generator().manual_seed(0))
    run = edgenas.train(train, "conv(8) gap", tmp_path / "run", test=test, epochs=30)
    predicted = edgenas.predict(run.model_path, tmp_path / "images" / "down")
    assert run.labels == ["across", "down"] and set(predicted.predictions) == {"down"}


@pytest.mark.parametrize("trained_on", [("TRUE", "FALSE"), (1, 0), ("yes", "no")])
def test_booleans_are_read_in_any_spelling(trained_on, tmp_path, caplog):
    flow, is_open = RANDOM.normal(size=200), RANDOM.random(200) < 0.5

    def spell(words):
        return pd.DataFrame({"flow": flow, "open": np.where(is_open, *words), "label": is_open ^ (flow > 1)})

    model = edgenas.train(spell(trained_on), "fc(8)", tmp_path / "run", epochs=3).model_path
    outputs = [
        edgenas.predict(model, spell(words)).probabilities
        for words in (trained_on, (1, 0), (True, False), ("Y", "N"))
    ]
    assert all(np.array_equal(each, outputs[0]) for each in outputs)
    with pytest.raises(edgenas.InputError, match="column 'open'"):
        edgenas.predict(model, spell(("auf", "zu")))
    edgenas.predict(model, spell((None, None)))
    assert "column 'open': the model knows none of its values" in caplog.text


def test_a_log_at_another_rate_is_resampled(tmp_path):
    def record(hertz, rate, unit=1000):
        seconds = np.arange(8 * rate) / rate
        wave = (
            9.8
            + np.sin(2 * np.pi * hertz * seconds + RANDOM.uniform(0, 6))
            + RANDOM.normal(0, 0.1, len(seconds))
        )
        return pd.DataFrame(
            {"timestamp": unit * (seconds + RANDOM.uniform(0, 1e-3, len(seconds))), "az": wave}
        )

    for index in range(20):
        label, rate = ("walk", "run")[index % 2], 50 if index < 16 else 25
        (tmp_path / "logs" / label).mkdir(parents=True, exist_ok=True)
        record(1.5 * (1 + index % 2), rate).to_csv(tmp_path / "logs" / label / f"{index}.csv", index=False)
    run = edgenas.train(
        tmp_path / "logs", "conv(8,k=5) conv(8,k=5) gap", tmp_path / "run", window=64, epochs=30
    )
    for log, expected in (
        (record(3, 100), "run"),
        (record(3, 200, unit=1), "run"),
        (record(1.5, 25), "walk"),
    ):
        assert list(edgenas.predict(run.model_path, log).predictions) == [expected] * 11
