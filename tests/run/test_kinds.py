"""Each kind of data from raw files to `edgenas predict`, which must reproduce the test score."""

import io
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.metrics import f1_score

import edgenas
from tests.samples import blobs, command, machines, stripes, tones, vibrations

QUICK = {"trials": 2, "epochs": 15, "max_params": "3k", "device": "cpu"}


def predicted(run, source):
    done = command("predict", run.model_path, source, check=True)
    return pd.read_csv(io.StringIO(done.stdout), dtype={"prediction": str} if run.labels else None)


@pytest.mark.parametrize("make", [stripes, tones])
def test_directories(make, tmp_path):
    train = make(tmp_path / "train")
    for file in sorted(train.glob("*/*"))[::3]:
        (tmp_path / "test" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.move(file, tmp_path / "test" / file.parent.name)
    run = edgenas.search(train, tmp_path / "run", test=tmp_path / "test", **QUICK)
    rows = predicted(run, tmp_path / "test")
    assert (rows["input"].str.split("/").str[-2] == rows["prediction"]).mean() == run.test_score > 0.85
    assert run.architecture.startswith("input(") == (make is stripes)
    assert not (run.folder / ".edgenas-cache").exists()


@pytest.mark.gpu
@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("make", [stripes, tones, vibrations, lambda path: machines()])
def test_each_kind_trains_on_a_gpu(make, int8, tmp_path):
    options = QUICK | {"device": "cuda", "int8": int8, "max_int8_drop": 10}
    run = edgenas.search(make(tmp_path / "data.npz"), tmp_path / "run", **options)
    assert run.training_device == run.gpu.name and run.test_score > 0.75


@pytest.mark.gpu
@pytest.mark.skipif(
    "CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="requires onnxruntime-gpu"
)
@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("make", [stripes, tones, vibrations, lambda path: machines()])
def test_each_kind_passes_parity_on_the_cuda_provider(make, int8, tmp_path):
    options = QUICK | {"target": "host-cuda", "max_params": "30k", "int8": int8, "max_int8_drop": 10}
    run = edgenas.search(make(tmp_path / "data.npz"), tmp_path / "run", **options)
    assert run.provider == "CUDAExecutionProvider" and run.latency_ms > 0 and run.parity_max_abs <= 1e-4


def test_sensor_windows(tmp_path):
    x, y = np.load(vibrations(tmp_path / "all.npz")).values()
    np.savez(tmp_path / "split.npz", x_train=x[:120], y_train=y[:120], x_test=x[120:], y_test=y[120:])
    run = edgenas.search(tmp_path / "split.npz", tmp_path / "run", **QUICK)
    assert (
        (predicted(run, tmp_path / "split.npz")["prediction"].astype(int) == y[120:]).mean()
        == run.test_score
        > 0.9
    )


def test_sensor_recordings(tmp_path):
    moving = np.arange(6000) // 500 % 2
    noise = np.random.default_rng(0).normal(size=(2, 6000))
    frame = pd.DataFrame(
        {"x": noise[0] * (1 + 4 * moving), "y": noise[1], "label": np.where(moving, "run", "rest")}
    )
    frame[:4000].to_csv(tmp_path / "train.csv", index=False)
    frame[4000:].to_csv(tmp_path / "test.csv", index=False)
    run = edgenas.search(
        tmp_path / "train.csv", tmp_path / "run", window=25, hop=25, test=tmp_path / "test.csv", **QUICK
    )
    labels = frame["label"][4012::25].to_numpy()
    assert (predicted(run, tmp_path / "test.csv")["prediction"] == labels).mean() == run.test_score > 0.9


@pytest.mark.parametrize("label", ["failed", "heat"])
def test_tables_are_matched_by_column_name(label, tmp_path):
    train, test = machines()[:300], machines()[300:].replace({"north": "unseen"})
    run = edgenas.search(train, tmp_path / "run", label=label, test=test, **QUICK)
    test.drop(columns=label).iloc[:, ::-1].to_csv(tmp_path / "new.csv", sep=";", index=False)
    rows, truth = predicted(run, tmp_path / "new.csv")["prediction"], test[label].to_numpy()
    if label == "failed":
        assert (rows == truth).mean() == run.test_score > 0.75
    else:
        assert ((rows - truth) ** 2).mean() == pytest.approx(
            run.test_score, rel=1e-5
        ) and run.test_score < truth.var()


def test_a_rare_class_gets_a_threshold_that_predict_applies(tmp_path):
    x, _ = blobs(2000)
    y = (x[:, 0] + 0.4 * np.random.default_rng(1).normal(size=2000) > 1.8).astype(int)
    run = edgenas.search((x[:1500], y[:1500]), tmp_path / "run", test=(x[1500:], y[1500:]), **QUICK)
    found = edgenas.predict(run.model_path, x[1500:])
    assert (
        run.metric == "auprc"
        and ((found.probabilities[:, 1] >= run.threshold) == (found.predictions == 1)).all()
    )
    assert f1_score(y[1500:], found.predictions.astype(int)) == pytest.approx(run.test_scores["f1"])


def test_a_torch_dataset(tmp_path):
    dataset = torch.utils.data.TensorDataset(*map(torch.tensor, blobs()))
    assert edgenas.search(dataset, tmp_path / "run", **QUICK).test_score > 0.85


def test_class_names_stay_text_in_a_spreadsheet(tmp_path):
    x, y = blobs()
    run = edgenas.train((x, np.array(["=1+1", "-3"])[y]), "linear", tmp_path / "run", epochs=9)
    np.savez(tmp_path / "new.npz", x=x)
    assert set(predicted(run, tmp_path / "new.npz")["prediction"]) == {"'=1+1", "-3"}
