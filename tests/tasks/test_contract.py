"""What every task that trains on labels must do, from raw labels to the model file."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.network import make_untrained_network
from edgenas.backends.onnx.predictor import OnnxPredictor
from edgenas.backends.onnx.writer import write_model
from edgenas.data.loading import load
from edgenas.data.options import DataOptions
from edgenas.tasks import TASKS
from edgenas.tasks.base import Predictions
from edgenas.tasks.metrics import METRICS, find_metric
from edgenas.tasks.uncertainty import compute_baseline_score, compute_confidence_interval
from edgenas.training.network import DynamicNet

ARCHITECTURE = Architecture.parse("fc(8)")


# Those that detect outliers train on synthetic rows, and are in test_detection.py.
LABELLED_TASKS = {kind: task for kind, task in TASKS.items() if not task.detects_outliers}


@pytest.fixture(scope="module", params=LABELLED_TASKS.values(), ids=LABELLED_TASKS)
def dataset(request, tmp_path_factory):
    task_type = request.param
    x = np.random.default_rng(0).normal(size=(400, 3))
    y = x * [1e-3, 1, 1e4] + [0, 5, 0] if task_type.is_continuous else (x > [1.6, 0, -0.5]).astype(int)
    source = (x, y if task_type.is_multi_output else y[:, 0])
    dataset = load(source, DataOptions(task=task_type.kind), tmp_path_factory.mktemp("cache")).dataset
    assert type(dataset.model_spec.task) is task_type
    return dataset


def make_network(model_spec):
    return DynamicNet(ARCHITECTURE.lower(model_spec), model_spec)


@pytest.fixture(scope="module")
def predictions(dataset):
    """Noisy outputs, from logits that followed the gradient of the training loss."""
    task, targets = dataset.model_spec.task, dataset.rows.targets
    logits = torch.zeros(len(targets), task.outputs, requires_grad=True)
    for _ in range(10):
        losses = task.compute_training_losses(logits, torch.tensor(task.encode_targets(targets)), 0)
        logits = logits - 0.4 * torch.autograd.grad(losses.sum(), logits)[0]
    logits = logits.detach() + 0.4 * torch.randn(logits.shape, generator=torch.Generator().manual_seed(0))
    outputs = make_network(dataset.model_spec).apply_output_steps(logits, 1).numpy()
    losses = task.compute_training_losses(logits, torch.tensor(task.encode_targets(targets)), 0)
    np.testing.assert_allclose(task.compute_losses(outputs, targets), losses, rtol=1e-3, atol=1e-5)
    return Predictions(task, targets, outputs)


def test_decisions_have_the_shape_of_the_targets(predictions):
    decoded = predictions.task.decode_outputs(predictions.outputs, False)
    assert predictions.predicted.shape == decoded.shape == predictions.targets.shape
    assert predictions.losses.shape == (len(predictions.targets),)


def test_a_lower_training_loss_beats_the_baseline_in_every_metric(predictions):
    task = predictions.task
    assert find_metric(task.metric, task)
    for metric in (each for each in METRICS.values() if each.task in task.metric_kinds):
        score, baseline = metric.score(predictions), compute_baseline_score(predictions, metric)
        assert metric.normalize(baseline, task) < metric.normalize(score, task) <= 100
    low, high = compute_confidence_interval(predictions, METRICS[task.metric])
    assert low <= METRICS[task.metric].score(predictions) <= high


def test_a_weight_counts_as_repeated_rows(predictions):
    weights = np.random.default_rng(0).integers(1, 4, len(predictions.targets))
    repeated = predictions.select(np.repeat(np.arange(len(weights)), weights))
    weighted, task = replace(predictions, weights=weights.astype(float)), predictions.task
    assert task.compute_scores(weighted) == pytest.approx(task.compute_scores(repeated))
    assert task.compute_calibration_error(weighted) == pytest.approx(task.compute_calibration_error(repeated))


def test_each_output_is_scored(predictions):
    task = predictions.task
    assert tuple(task.compute_output_scores(predictions)) == (task.labels if task.is_multi_output else ())


def test_calibration_keeps_the_decisions(predictions):
    task, outputs = predictions.task, predictions.outputs
    threshold, factor = task.fit_threshold(predictions), task.fit_logit_factor(predictions)
    assert (threshold is not None) == task.has_tuned_threshold
    scaled = replace(task, threshold=threshold and task.scale_threshold(threshold, factor))
    expected = replace(task, threshold=threshold).decide(outputs)
    np.testing.assert_array_equal(scaled.decide(task.scale_logits(outputs, factor)), expected)


def test_the_model_file_holds_the_task_and_its_decision(dataset, predictions):
    task = replace(predictions.task, threshold=predictions.task.fit_threshold(predictions))
    model_spec, inputs = replace(dataset.model_spec, task=task), dataset.rows.inputs
    network = replace(
        make_untrained_network(ARCHITECTURE.lower(model_spec), model_spec), model_spec=model_spec
    )
    predictor = OnnxPredictor(write_model(network).SerializeToString())
    assert predictor.model_spec == model_spec
    first_output, scored = predictor.compute_first_output(inputs), predictor(inputs)
    assert not task.find_changed_decisions(first_output, scored, 0).any()
    assert task.find_changed_decisions(first_output[::-1], scored, 0).any()

    net = make_network(model_spec).eval()
    net.load_state_dict({name: torch.tensor(each) for name, each in network.weights.items()}, strict=False)
    expected = net(torch.tensor(inputs)).detach().numpy()
    assert task.compute_output_errors(first_output, expected).max() < 1e-4
