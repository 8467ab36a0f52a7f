import json
import shutil

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import edgenas
from edgenas.backends.onnx.graph_costs import count_graph_costs
from edgenas.cli.evaluating import _format_evaluation
from edgenas.cli.main import cli
from tests.api.options import UNTIMED
from tests.samples import blobs, machines, stripes, tones


def write_classifier(path, input_shape, nodes, weights, input_type=TensorProto.FLOAT):
    """`nodes` lead from the tensor x to the tensor y."""
    graph = helper.make_graph(
        [
            helper.make_node(operator, inputs, [output], **options)
            for operator, inputs, output, options in nodes
        ],
        "classifier",
        [helper.make_tensor_value_info("x", input_type, input_shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(array, np.float32), name) for name, array in weights.items()],
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def write_recordings(directory):
    rng = np.random.default_rng(0)
    for index in range(16):
        (parent := directory / ("train", "test")[index >= 12] / ("slow", "fast")[index % 2]).mkdir(
            parents=True, exist_ok=True
        )
        wave = np.sin(np.arange(160) * (0.5 + 0.1 * (index % 2))) + rng.normal(0, 1, 160)
        pd.DataFrame({"time": np.arange(160) / 50, "x": wave}).to_csv(parent / f"{index}.csv", index=False)
    return directory


def make_weighted_table(directory):
    frame = machines(600).assign(importance=np.arange(600) % 3 + 1)
    frame[:450].to_csv(directory / "old.csv", index=False)
    frame[450:].iloc[:, ::-1].to_csv(directory / "new.csv", index=False)
    options = {"test": directory / "new.csv", "label": "failed", "weight": "importance", "metric": "f1"}
    return directory / "old.csv", options


def make_outputs(is_binary):
    x = blobs(300)[0]
    y = (x[:, :2] + x[:, 2:] > 0) * 1 if is_binary else x[:, :2] * [1, 100] + x[:, 2:]
    return {"x_train": x[:240], "y_train": y[:240], "x_test": x[240:], "y_test": y[240:]}, {}


@pytest.mark.parametrize(
    ("make_data", "architecture"),
    [
        (make_weighted_table, "linear"),
        (lambda _: make_outputs(True), "linear"),
        (lambda _: make_outputs(False), "linear"),
        (lambda path: (write_recordings(path / "data"), {"window": 16}), "conv(4) gap"),
        (
            lambda path: (tones(path / "data", 12), {"test": tones(path / "test", 7), "split": "random"}),
            "conv(4) gap",
        ),
    ],
    ids=["table", "multi-label", "multi-output", "recordings", "audio"],
)
def test_a_runs_test_data_gives_its_reported_score(make_data, architecture, tmp_path):
    data, options = make_data(tmp_path)
    run = edgenas.train(data, architecture, tmp_path / "run", epochs=1, **options, **UNTIMED)
    for source in (options.get("test", data), run):
        result = edgenas.evaluate(run.model_path, source)
        assert (result.metric, result.row_count) == (run.metric, run.test_rows)
        assert (result.score, result.baseline_score) == pytest.approx((run.test_score, run.baseline_score))
    assert result.interval == pytest.approx(run.test_interval)
    assert result.worst_errors[0].source in _format_evaluation(result)


def test_rows_that_the_run_used_are_counted_and_the_others_scored_apart(digits_run, capsys):
    result = edgenas.evaluate(digits_run, "digits")
    assert result.row_count - result.used_row_count == digits_run.test_rows
    assert result.unused_score == pytest.approx(digits_run.test_score)
    cli(["evaluate", str(digits_run.model_path), "digits"], standalone_mode=False)
    assert f"trained or validated on {result.used_row_count:,} of these rows" in capsys.readouterr().out
    with pytest.raises(edgenas.ScoreBelowMinimum, match="worse than --min-score 100") as failure:
        edgenas.evaluate(digits_run, "digits", min_score="100%")
    assert failure.value.result.score == result.score


def test_unknown_classes_are_named_and_each_error_has_its_file(tmp_path):
    photos = stripes(tmp_path / "photos", 15, 16)
    run = edgenas.train(photos, "input(12) conv(8) gap", tmp_path / "run", epochs=40, **UNTIMED)
    (photos / "down" / "1.png").rename(photos / "across" / "misfiled.png")
    shutil.copytree(photos / "down", photos / "diagonal")
    result = edgenas.evaluate(
        shutil.copy(run.model_path, tmp_path), shutil.make_archive(tmp_path / "new", "zip", photos)
    )
    assert result.model_dump()["unknown_classes"] == {"diagonal": {"row_count": 14, "predicted": "down"}}
    assert [(each.source, each.expected, each.predicted) for each in result.worst_errors] == [
        ("across/misfiled.png", "across", "down")
    ]
    assert result.score == 29 / 30 and result.used_row_count is None
    assert (result.classes["across"].recall, result.classes["down"].precision) == (15 / 16, 14 / 15)
    pd.DataFrame({"file": ["down/3.png", "across/3.png"], "label": "down"}).to_csv(
        photos / "labels.csv", index=False
    )
    assert edgenas.evaluate(run, photos / "labels.csv").score == 0.5
    with pytest.raises(edgenas.InputError, match="knows none of the data's classes"):
        edgenas.evaluate(run, (np.zeros((3, 16, 16, 3), np.uint8), ["a", "b", "a"]))


def test_another_tools_image_classifier_gets_its_layout_and_pixel_scaling(tmp_path):
    for index in range(12):
        (directory := tmp_path / "photos" / ("bright", "dark")[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 14), (200 - 120 * (index % 2) + index,) * 3).save(directory / f"{index}.png")
    nodes = [
        ("GlobalAveragePool", ["x"], "pooled", {}),
        ("Flatten", ["pooled"], "flat", {}),
        ("Gemm", ["flat", "w", "b"], "y", {}),
    ]
    # The decision boundary is at a brightness of 0.5.
    model = write_classifier(tmp_path / "own.onnx", [1, 3, 8, 8], nodes, {"w": [[9, 0]] * 3, "b": [0, 13.5]})
    result = edgenas.evaluate(model, tmp_path / "photos")
    assert result.score == 1 and any("(pixel - 0) / 255" in note for note in result.notes)
    assert edgenas.evaluate(model, tmp_path / "photos", std=1).score == 0.5
    assert edgenas.evaluate(model, tmp_path / "photos", labels="dark,bright", std="255,255,255").score == 0
    images = np.repeat(np.uint8([200, 80]), 16 * 16 * 3).reshape(2, 16, 16, 3)
    assert edgenas.evaluate(model, (images, [0, 1])).score == 1
    with pytest.raises(edgenas.InputError, match=r"has 2 classes.*--labels"):
        edgenas.evaluate(model, tmp_path / "photos", labels="a,b,c")
    with pytest.raises(edgenas.InputError, match="takes N x 3 x 8 x 8, but the data is N x 4"):
        edgenas.evaluate(model, blobs())


def test_another_tools_table_classifier_is_scored_on_a_runs_test_rows(tmp_path):
    x, y = blobs()
    pd.DataFrame(x).add_prefix("x").assign(id=range(len(x)), outcome=np.array(["no", "yes"])[y]).to_csv(
        tmp_path / "data.csv", index=False
    )
    run = edgenas.train(tmp_path / "data.csv", "linear", tmp_path / "run", epochs=1, **UNTIMED)
    model = write_classifier(
        tmp_path / "own.onnx", ["n", 4], [("MatMul", ["x", "w"], "y", {})], {"w": [[1], [1], [0], [0]]}
    )
    is_right = (x[:, 0] + x[:, 1] > 0) == y
    assert edgenas.evaluate(model, tmp_path / "data.csv").score == pytest.approx(is_right.mean())
    test_rows = np.load(run.folder / "test_predictions.npz")["source_row_numbers"] - 2
    assert edgenas.evaluate(model, run).score == pytest.approx(is_right[test_rows].mean())


def test_parameters_and_macs_are_counted_in_any_file(digits_run, tmp_path):
    nodes = [
        ("Conv", ["x", "filters"], "features", {"group": 2, "strides": [2, 2]}),
        ("BatchNormalization", ["features", *"gbmv"], "normalized", {}),
        ("Flatten", ["normalized"], "flat", {}),
        ("Gemm", ["flat", "w"], "y", {"transB": 1}),
    ]
    weights = {"filters": np.ones((6, 2, 3, 3)), "w": np.ones((5, 54))} | dict.fromkeys("gbmv", np.ones(6))
    content = write_classifier(tmp_path / "own.onnx", ["n", 4, "side", "side"], nodes, weights).read_bytes()
    assert count_graph_costs(content, {"side": 7}) == (108 + 12 + 270, 9 * 108 + 270)
    own = count_graph_costs(digits_run.model_path.read_bytes(), {})
    assert own.macs == digits_run.macs and own.params == pytest.approx(digits_run.params, rel=0.05)


def test_the_command_prints_json(digits_run, capsys):
    cli(["evaluate", str(digits_run.model_path), str(digits_run.folder), "--json"], standalone_mode=False)
    result = json.loads(capsys.readouterr().out)
    assert (result["metric"], result["score"]) == ("accuracy", digits_run.test_score) and len(
        result["classes"]
    ) == 10
