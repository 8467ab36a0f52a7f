"""Multi-label classification and multi-output regression, from the data to the predictions."""

import io
import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics as reference

import edgenas
from edgenas.data.loading import load
from edgenas.data.options import DataOptions
from edgenas.errors import InputError
from edgenas.tasks.base import Predictions
from edgenas.tasks.multi_label import MultiLabelClassification
from tests.samples import command

X = np.random.default_rng(0).normal(size=(900, 4)).astype(np.float32)
FLAGS = (X[:, :3] > [0, 1.3, -0.5]).astype(int)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(
    worn=np.where(FLAGS[:, 0], "yes", "no"), cracked=FLAGS[:, 1], colour=np.where(FLAGS[:, 2], "red", "tan")
)


@pytest.mark.parametrize(
    ("source", "options", "kind", "labels"),
    [
        ((X, FLAGS), {}, "multi-label", ("y0", "y1", "y2")),
        ((X, FLAGS), {"task": "regression"}, "multi-output", ("y0", "y1", "y2")),
        ((X, pd.DataFrame({"p": X[:, 0], "q": X[:, 1] > 0})), {}, "multi-output", ("p", "q")),
        ({"x": X[:, None].repeat(2, 1), "y": FLAGS, "classes": list("uvw")}, {}, "multi-label", tuple("uvw")),
        ((X, np.eye(2)[FLAGS[:, 0]]), {}, "classification", ("0", "1")),
        ((X, np.eye(2)[FLAGS[:, 0]]), {"task": "multi-label"}, "multi-label", ("y0", "y1")),
        ((X, X[:, :1]), {}, "regression", ()),
        (FRAME, {"label": ["worn", "cracked"]}, "multi-label", ("worn", "cracked")),
        (FRAME, {"label": ["a", "cracked"]}, "multi-output", ("a", "cracked")),
        (FRAME.rename(columns={"worn": "a,b"}), {"label": ["a,b"]}, "classification", ("no", "yes")),
    ],
)
def test_the_task_follows_from_the_labels(source, options, kind, labels, tmp_path):
    task = load(source, DataOptions(**options), tmp_path).dataset.model_spec.task
    assert (task.kind, task.labels) == (kind, labels)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ((X, FLAGS[:, 0]), {"task": "multi-label"}, "needs several label columns"),
        ((X, 2 * FLAGS), {"task": "classification"}, "0 or 1, but 'label' holds 2"),
        ((X, np.where(FLAGS, np.nan, 1)), {}, "holds nan at index 0"),
        ((X, 0 * FLAGS), {}, "nothing to learn"),
        ((X, FLAGS), {"test": (X, FLAGS[:, :2])}, r"not \(900, 3\)"),
        ({"x": X, "y": FLAGS, "classes": ["u", "v"]}, {}, "3 columns, which need different names"),
        (FRAME, {"label": ["worn", "colour"]}, "column 'colour'.* is not a number"),
        (FRAME, {"label": ["worn", "Worn"]}, "names a column twice"),
        (FRAME, {"label": ["worn", "cracked"], "window": 8}, "need a table without --window"),
    ],
)
def test_bad_labels_are_named(source, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(source, DataOptions(**options), tmp_path)


def test_groups_stay_apart_and_a_rare_label_is_on_every_side(tmp_path):
    frame = FRAME.assign(
        unit=np.arange(900) // 10, a=np.arange(900) // 10 * 37 % 90 + 0.5, cracked=X[:, 1] > 2.2
    )
    data = load(frame, DataOptions(label=["worn", "cracked"], group="unit"), tmp_path)
    assert len(data.dataset.folds) > 1
    for fold in data.dataset.folds:
        sides = [*map(data.dataset.rows.select, fold), data.test]
        assert sum(len(set(side.inputs[:, 0])) for side in sides) == 90
        assert all(side.targets[:, 1].any() for side in sides)


def test_a_wide_table_keeps_the_columns_of_every_output(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 80))).add_prefix("x")
    data = load(frame.assign(p=frame["x3"], q=frame["x70"]), DataOptions(label=["p", "q"]), tmp_path)
    names = {column.name for column in data.dataset.model_spec.input.columns}
    assert names >= {"x3", "x70"} and len(names) < 20


def test_multi_label_scores_are_macro_averages_over_the_labels_that_occur():
    outputs = 1 / (1 + np.exp(1 - 2 * FLAGS - X[:, [3, 0, 3]]))
    task = MultiLabelClassification("f1", labels=tuple("abcd"), threshold=(0.3, 0.8, 0.5, 0.5))
    predictions = Predictions(task, np.pad(FLAGS, ((0, 0), (0, 1))), np.pad(outputs, ((0, 0), (0, 1))))
    scores = task.compute_scores(predictions)
    assert scores["f1"] == pytest.approx(
        reference.f1_score(FLAGS, outputs >= [0.3, 0.8, 0.5], average="macro")
    )
    assert scores["auprc"] == pytest.approx(reference.average_precision_score(FLAGS, outputs))


def test_a_multi_label_table_from_the_command_line_to_the_int8_model(tmp_path):
    frame = FRAME.drop(columns="colour").assign(weight=1 + FLAGS[:, 2]).rename(columns={"cracked": "=<b>"})
    frame[:600].to_csv(train := tmp_path / "train.csv", index=False)
    (test_frame := frame[600:]).to_csv(test := tmp_path / "test.csv", index=False)
    options = ["--label", "worn", "--label", "=<b>", "--weight", "weight", "--test", test, "--int8"]
    options += ["--arch", "fc(64)", "--epochs", "100", "--max-int8-drop", "5", "--out", tmp_path / "run"]
    summary = command("train", train, *options, check=True).stdout
    run = edgenas.open_run(tmp_path / "run")
    assert "Output =<b>" in summary and "--label worn --label" in run.command
    assert run.metric == "auprc" and min(scores["auprc"] for scores in run.output_scores.values()) > 0.8
    assert edgenas.verify(run.folder) < 1e-4

    decisions = onnxruntime.InferenceSession(run.model_path).run(None, {"input": X[600:]})[0] >= 0.5
    f1 = reference.f1_score(FLAGS[600:, :2], decisions, average=None, sample_weight=test_frame["weight"])
    assert f1 == pytest.approx([scores["f1"] for scores in run.output_scores.values()])
    printed = pd.read_csv(io.StringIO(command("predict", run.folder, test, check=True).stdout))
    assert list(printed) == ["input", "worn", "'=<b>", "p(worn)", "p(=<b>)"]
    np.testing.assert_array_equal(printed.iloc[:, 1:3], decisions)
    first = json.loads(command("predict", run.folder, test, "--json", check=True).stdout.splitlines()[0])
    assert first["prediction"] == dict(zip(run.labels, decisions[0], strict=True))


def test_multi_label_images_are_probed_searched_and_resumed(tmp_path):
    """A flip moves each stripe to the other's side, so it must not be used."""
    images = np.random.default_rng(0).integers(100, size=(900, 8, 8, 1), dtype=np.uint8)
    for side, label in ((slice(0, 2), 0), (slice(6, 8), 2)):
        images[FLAGS[:, label] == 1, :, side] += 100
    source = (images, FLAGS[:, [0, 2]].astype(bool))
    run = edgenas.search(
        source, tmp_path / "run", trials=2, epochs=12, max_params="3k", device="cpu", workers=1
    )
    assert "flip" not in run.augmentations and run.test_score > 0.9
    predictions = edgenas.predict(run.folder, images).predictions
    assert predictions.dtype == bool and (predictions == source[1]).mean() > 0.9
    (run.folder / "result.json").unlink()
    lines = (journal := run.folder / "trials.jsonl").read_text().splitlines(keepends=True)
    last_trial = max(index for index, line in enumerate(lines) if json.loads(line)["event"] == "trial")
    journal.write_text("".join(lines[: last_trial + 1]))
    assert edgenas.resume(run.folder, data=source).threshold == run.threshold


def test_outputs_on_different_scales_are_all_learnt(tmp_path):
    y = np.stack([1e-4 * X[:, 0], 1e5 * (X[:, 1] + X[:, 2]), 1e9 + X[:, 3].astype(float)], axis=1)
    source = {"x_train": X[:600], "y_train": y[:600], "x_test": X[600:], "y_test": y[600:]}
    run = edgenas.train(source, "fc(32)", tmp_path / "run", epochs=40, device="cpu")
    r2 = reference.r2_score(
        y[600:], edgenas.predict(run.folder, X[600:]).predictions, multioutput="raw_values"
    )
    assert r2 == pytest.approx([scores["r2"] for scores in run.output_scores.values()])
    assert r2.min() > 0.98 and run.test_score == pytest.approx(r2.mean())
    code = "import sys, numpy, edgenas; edgenas.predict(sys.argv[1], numpy.ones(4)); "
    code += "print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, run.folder], text=True) == "False\n"
