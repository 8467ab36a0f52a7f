from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from edgenas.reporting.classification import ClassificationSection
from edgenas.reporting.regression import MAX_POINTS, RegressionSection
from tests.reporting import runs


def weighted(run):
    weights = np.random.default_rng(1).integers(1, 9, len(run.predictions.targets)).astype(float)
    return replace(run.predictions, weights=weights)


def test_weighted_matrix_and_class_scores_match_scikit_learn():
    run = runs.images()
    rows = weighted(run)
    found = ClassificationSection(run.result, rows)
    pair, weights = (rows.targets, rows.predicted), {"sample_weight": rows.weights}
    fractions = metrics.confusion_matrix(*pair, normalize="true", **weights)
    np.testing.assert_allclose(found.make_matrix()["data"][0]["z"], fractions, atol=1e-4)
    precision, recall, *_ = metrics.precision_recall_fscore_support(*pair, average=None, **weights)
    for score in found.compute_class_scores():
        index = runs.ANIMALS.index(score.label)
        assert (score.precision, score.recall) == pytest.approx((precision[index], recall[index]))
    wrong = metrics.confusion_matrix(*pair, **weights) * (1 - np.eye(10))
    assert [confusion.rows for confusion in found.list_confusions(3)] == sorted(wrong.flat, reverse=True)[:3]


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("digits", [1, 7])
def test_the_area_under_the_drawn_curve_is_the_average_precision(positive, digits):
    run = runs.rare_binary()
    rows = replace(weighted(run), outputs=run.predictions.outputs.round(digits))
    line = ClassificationSection(run.result.model_copy(update={"positive": positive}), rows).make_curve()[
        "data"
    ][0]
    expected = metrics.average_precision_score(
        rows.targets == positive, rows.outputs[:, positive], sample_weight=rows.weights
    )
    assert np.diff(line["x"]) @ line["y"][1:] == pytest.approx(expected, abs=2e-3)


def test_a_detector_is_described_by_its_anomaly_score():
    run = runs.rare_binary()
    result = run.result.model_copy(update={"task": "anomaly", "threshold": None})
    section = ClassificationSection(result, run.predictions)
    assert section.make_curve()["data"][2]["name"] == "exported: threshold 0"
    row, values = next(iter(section.describe_worst_rows().items()))
    normal_logit, anomaly_logit = np.log(run.predictions.outputs[row])
    assert float(values["Anomaly score"]) == pytest.approx(anomaly_logit - normal_logit, rel=1e-3)


def test_a_class_without_test_rows_has_no_curve_and_no_score():
    run = runs.rare_binary()
    found = ClassificationSection(run.result, replace(run.predictions, targets=0 * run.predictions.targets))
    assert found.make_curve() is None
    assert [score.label for score in found.compute_class_scores()] == ["0"]
    assert found.make_matrix()["data"][0]["z"][1] == [0, 0]


def test_of_many_classes_the_matrix_keeps_those_with_errors():
    run = runs.images([f"class {index}" for index in range(150)])
    targets = run.predictions.targets
    rows = replace(run.predictions, predicted=np.where(targets == 149, 0, targets))
    found = ClassificationSection(run.result, rows)
    matrix = found.make_matrix()
    assert len(matrix["data"][0]["z"]) == 100
    assert matrix["layout"]["yaxis"]["ticktext"][-1] == "class 149"
    assert matrix["data"][0]["z"][-1][0] == 1
    assert {values["Actual"] for values in found.describe_worst_rows().values()} <= {"class 149"}


def test_a_sampled_scatter_keeps_the_worst_rows_and_the_histogram_keeps_all():
    rows = runs.regression().predictions
    found = RegressionSection(None, rows)
    list_drawn_charts = found.make_scatter()["data"][0]["x"]
    assert MAX_POINTS <= len(list_drawn_charts) < len(rows.targets)
    assert set(rows.targets[rows.worst_rows].tolist()) <= set(list_drawn_charts)
    assert sum(found.make_histogram()["data"][0]["y"]) == len(rows.targets)
