"""Calibrates a trained network and chooses its threshold, from rows that it was not trained on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgenas.architecture.network import Network
from edgenas.records import Trial
from edgenas.run.evaluator import score_predictions
from edgenas.tasks.base import Predictions, Task, Threshold
from edgenas.tasks.metrics import Metric


class Validation(NamedTuple):
    score: float
    logit_factor: float
    # On the calibrated probabilities.
    threshold: Threshold | None


def validate_predictions(predictions: Predictions, metric: Metric) -> Validation:
    factor = predictions.task.fit_logit_factor(predictions)
    if predictions.task.detects_outliers:
        value, threshold = score_predictions(predictions, metric)
        return Validation(value, factor, threshold and predictions.task.scale_threshold(threshold, factor))
    value, threshold = score_predictions(
        replace(predictions, outputs=predictions.task.scale_logits(predictions.outputs, factor)), metric
    )
    return Validation(value, factor, threshold)


def get_trial_validation(trial: Trial, task: Task) -> Validation:
    """For a model that is trained on all rows, the out-of-fold predictions of its trial stand in."""
    assert trial.score is not None
    factor = trial.logit_factor or 1.0
    return Validation(trial.score, factor, trial.threshold and task.scale_threshold(trial.threshold, factor))


def apply_validation(network: Network, validation: Validation) -> Network:
    """Fold the factor into the output layers, at no cost in latency, and set the threshold."""
    factor, spec, threshold = np.float32(validation.logit_factor), network.model_spec, validation.threshold
    weights = {
        name: factor * each if name.startswith("layers.output") else each
        for name, each in network.weights.items()
    }
    if spec.task.detects_outliers:
        for node in network.graph.list_output_nodes():
            weights[f"layers.{network.layer_names[node.id]}.bias"][-1] -= threshold
        threshold = None
    factors = {node.id: validation.logit_factor for node in network.graph.list_output_nodes()}
    ranges = network.ranges and {
        node_id: (low * factors.get(node_id, 1), high * factors.get(node_id, 1))
        for node_id, (low, high) in network.ranges.items()
    }
    return Network(
        network.graph, replace(spec, task=replace(spec.task, threshold=threshold)), weights, ranges
    )
