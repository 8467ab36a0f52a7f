from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

from edgenas.tasks import TASKS
from edgenas.tasks.base import Predictions
from edgenas.tasks.classification import Classification
from edgenas.tasks.metrics import METRICS
from edgenas.tasks.regression import Regression
from edgenas.tasks.uncertainty import compute_baseline_score, compute_confidence_interval


def make_predictions(classes, weighted=True, metric="auprc"):
    rng = np.random.default_rng(0)
    targets = rng.integers(classes, size=300)
    # Rounding makes ties, which the curves must treat as one threshold.
    outputs = (rng.random((300, classes)) + 0.4 * np.eye(classes)[targets]).round(1) + 0.1
    task = Classification(metric, labels=tuple(map(str, range(classes))))
    return Predictions(
        task, targets, outputs / outputs.sum(1, keepdims=True), rng.random(300) if weighted else None
    )


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("weighted", [False, True])
def test_classification_scores_match_scikit_learn(classes, weighted):
    p = make_predictions(classes, weighted)
    hard, weights = (p.targets, p.predicted), {"sample_weight": p.weights}
    soft = (p.targets, p.outputs[:, 1]) if classes == 2 else (np.eye(classes)[p.targets], p.outputs)
    average = {"average": "binary" if classes == 2 else "macro"}
    found = p.task.compute_scores(p) | {name: METRICS[name].score(p) for name in ("auprc", "auroc")}
    assert found == pytest.approx(
        {
            "accuracy": reference.accuracy_score(*hard, **weights),
            "balanced-accuracy": reference.balanced_accuracy_score(*hard, **weights),
            "f1": reference.f1_score(*hard, **average, **weights),
            "precision": reference.precision_score(*hard, **average, **weights),
            "recall": reference.recall_score(*hard, **average, **weights),
            "auprc": reference.average_precision_score(*soft, **weights),
            "auroc": reference.roc_auc_score(*soft, **weights),
        }
    )


def test_regression_scores_match_scikit_learn_in_the_labels_units():
    targets, noise, weights = np.random.default_rng(0).random((3, 100)) * 1000
    p = Predictions(Regression("mse", scale=300), targets, (targets + noise / 9)[:, None], weights)
    functions = {
        "mse": reference.mean_squared_error,
        "mae": reference.mean_absolute_error,
        "r2": reference.r2_score,
    }
    expected = {
        name: function(targets, p.predicted, sample_weight=weights) for name, function in functions.items()
    }
    assert p.task.compute_scores(p) == pytest.approx(expected)
    assert [METRICS["mse"].normalize(error, p.task) for error in (0, 300**2)] == [100, 0]


def test_the_chosen_threshold_gives_the_best_f1():
    p = make_predictions(2)

    def f1_at(threshold):
        return METRICS["f1"].score(replace(p, task=replace(p.task, threshold=threshold)))

    assert f1_at(p.task.fit_threshold(p)) == pytest.approx(max(map(f1_at, np.linspace(0, 1, 400))))
    untuned = make_predictions(2, metric="accuracy")
    assert untuned.task.fit_threshold(untuned) is None


def test_intervals_hold_the_score_and_stay_open_at_full_marks():
    p = make_predictions(2)
    low, high = compute_confidence_interval(p, METRICS["auprc"])
    assert low < METRICS["auprc"].score(p) < high < low + 0.2
    perfect = Predictions(p.task, p.targets, np.eye(2)[p.targets])
    assert compute_confidence_interval(perfect, METRICS["accuracy"]) == pytest.approx((0.9874, 1.0), abs=1e-4)


def test_an_interval_over_groups_covers_the_true_score():
    random, task, covered = (
        np.random.default_rng(0),
        Classification("accuracy", labels=("a", "b")),
        [],
    )
    for _ in range(100):
        groups = np.repeat(np.arange(8), 50)
        is_right = random.random(400) < random.beta(2, 2, 8)[groups]
        predictions = Predictions(task, np.zeros(400, int), np.stack([is_right, ~is_right], axis=1) * 1.0)
        intervals = (
            compute_confidence_interval(predictions, METRICS["accuracy"], each) for each in (None, groups)
        )
        covered.append([low < 0.5 < high for low, high in intervals])
    by_rows, by_groups = np.mean(covered, axis=0)
    assert by_rows < 0.6 and by_groups > 0.9


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("accuracy", 0.75),
        ("balanced-accuracy", 0.5),
        ("f1", 0.4),
        ("auprc", 0.25),
        ("auroc", 0.5),
        ("mse", 0.1875),
        ("mae", 0.25),
        ("r2", 0),
    ],
)
def test_the_baseline_is_the_best_constant(metric, expected):
    is_regression = METRICS[metric].task == "regression"
    task = TASKS[METRICS[metric].task](metric, labels=() if is_regression else ("a", "b"))
    predictions = Predictions(task, np.array([0, 0, 0, 1]), np.zeros((4, task.outputs)))
    assert compute_baseline_score(predictions, METRICS[metric]) == pytest.approx(expected)
