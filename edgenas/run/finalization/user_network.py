"""Exports, verifies and scores a network that the user has trained further."""

from copy import deepcopy

import numpy as np
import torch

from edgenas.backends.parity import check_parity
from edgenas.data.dataset import TestSet
from edgenas.errors import CheckFailed, InputError
from edgenas.records import CostMetrics, Result, Trial
from edgenas.reporting.formatting import format_rejection
from edgenas.run.context import RunContext
from edgenas.run.evaluator import resize_rows
from edgenas.run.finalization.export import export_trained_model
from edgenas.run.finalization.training import TrainedModel, quantize_model
from edgenas.storage.run_directory import RunDirectory
from edgenas.storage.weights import load_network
from edgenas.training.network import DynamicNet
from edgenas.training.trainer import Diverged, Trainer, predict_rows


def copy_user_network(net: object, source: RunDirectory) -> DynamicNet:
    """Return a float32 copy on the CPU, in evaluation mode. `net` must be a version of the run's network."""
    if not isinstance(net, DynamicNet):
        raise InputError(f"network= must be the DynamicNet of Run.network, not a {type(net).__name__}")
    stored = load_network(source.weights)
    shapes = {name: tuple(tensor.shape) for name, tensor in net.state_dict().items()}
    has_same_spec = (net.model_spec.input, net.model_spec.task.labels) == (
        stored.model_spec.input,
        stored.model_spec.task.labels,
    )
    if not has_same_spec or net.graph.nodes != stored.graph.nodes:
        raise InputError(f"network= is not that of {source.path}: its layers, input or labels differ")
    if changed := shapes.items() ^ {(name, array.shape) for name, array in stored.weights.items()}:
        raise InputError(f"network= has a tensor that was added, removed or resized: {min(changed)[0]}")
    copy = deepcopy(net).cpu().eval()
    for parameter in copy.layers.parameters():
        parameter.data = parameter.data.float()
    return copy


def export_user_network(context: RunContext, test_set: TestSet, user_net: DynamicNet, source: Result) -> None:
    """In fp32 the weights and the threshold are exported as they are, without a new calibration."""
    context.observer.phase("validating")
    planner, network = context.planner, user_net.to_network()
    fold = planner.final_fold or planner.dataset.folds[0]
    net, data = (
        DynamicNet.from_network(network),
        context.evaluator.get_device_dataset(network.model_spec, "cpu"),
    )
    try:
        predictions = predict_rows(net, data, fold.validation, exact=True)
    except Diverged:
        raise CheckFailed("The network's outputs are not finite: its training has diverged") from None
    # Hooks and an overridden `forward` would not be in the exported graph.
    inputs = resize_rows(test_set.rows.select(test_set.rows.select_parity_rows()), network.model_spec).inputs

    @torch.no_grad()
    def run_network(module: DynamicNet, batch: np.ndarray) -> np.ndarray:
        return module(torch.tensor(batch)).numpy()

    check_parity(
        lambda batch: run_network(net, batch), inputs, run_network(user_net, inputs), network.model_spec.task
    )
    costs = CostMetrics.model_validate(source.model_dump(include=set(CostMetrics.model_fields)))
    trial = Trial(
        trial=source.trial, architecture=source.architecture, phase="given", status="trained", measures=costs
    )
    trained = TrainedModel(
        trial, network, context.evaluator.metric.score(predictions), "model", 0, 0, None, True
    )
    if context.config.is_int8:
        recipe = planner.make_recipe(planner.lengths.min_samples)
        trained = quantize_model(context, trained, Trainer(net, data, fold.train, recipe, 0), fold.validation)
    if rejection := export_trained_model(context, trained, test_set):
        raise CheckFailed(f"The network cannot be exported: {format_rejection(rejection)}")
