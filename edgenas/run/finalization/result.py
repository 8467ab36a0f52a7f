"""Builds result.json for an exported model."""

import numpy as np

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_macs, count_params, estimate_training_cost
from edgenas.architecture.frontend import count_frontend_macs, get_feature_shape
from edgenas.architecture.network import Network
from edgenas.backends.base import Backend, Parity, Timing, estimate_latency
from edgenas.data.dataset import Rows, TestSet
from edgenas.hardware.doctor import read_versions
from edgenas.records import BlockSummary, CostMetrics, Result, Variant
from edgenas.run.context import RunContext
from edgenas.run.finalization.training import TrainedModel
from edgenas.run.finalization.unused_budget import explain_unused_latency
from edgenas.specs import TableSpec
from edgenas.storage.events import Initialization
from edgenas.tasks.base import Predictions
from edgenas.tasks.metrics import Metric, find_metric
from edgenas.tasks.uncertainty import compute_baseline_score, compute_confidence_interval
from edgenas.training.devices import get_device_name


def build_result(
    context: RunContext,
    trained: TrainedModel,
    costs: CostMetrics,
    timing: Timing | None,
    parity: Parity,
    predictions: Predictions,
    test_set: TestSet,
) -> Result:
    metric_name = predictions.task.select_test_metric(predictions.targets)
    backend, metric, config = context.checker.backend, find_metric(metric_name), context.config
    task, test, test_score = predictions.task, test_set.rows, metric.score(predictions)
    spec, variants = trained.network.model_spec.input, {}
    if trained.fp32:
        variants["fp32"] = _measure_fp32_variant(backend, *trained.fp32, test, metric)
        variants["int8"] = Variant(
            validation_score=trained.validation_score,
            test_score=test_score,
            size_bytes=costs.size_bytes,
            latency_ms=costs.latency_ms,
        )
    attempts = [trial for trial in context.journal.trials.values() if trial.status != "rejected"]
    estimate = estimate_latency(backend, trained.network.graph, spec)
    initialization = context.journal.find(Initialization)
    max_training_cost = (initialization and initialization.max_training_cost) or np.inf
    cost_fraction = estimate_training_cost(trained.network.graph) / max_training_cost
    inherited_weights = initial.pretrained if (initial := config.initial_network) else None
    return Result(
        **costs.model_dump(),
        architecture=trained.trial.architecture,
        trial=trained.trial.trial,
        data=config.name,
        kind=spec.kind,
        task=task.kind,
        labels=list(task.labels),
        positive=task.positive if task.outputs == 2 and not task.is_multi_output else None,
        threshold=task.threshold,
        metric=metric_name,
        validation_metric=task.metric,
        false_alarm_rate=getattr(task, "false_alarm_rate", None),
        validation_score=trained.validation_score,
        test_score=test_score,
        validation_source=trained.validation_source,
        higher_is_better=metric.higher_is_better,
        test_interval=compute_confidence_interval(predictions, metric, test_set.groups),
        baseline_score=compute_baseline_score(predictions, metric),
        test_groups=len(np.unique(test_set.groups)),
        grouping=test_set.grouping,
        calibration_error=task.compute_calibration_error(predictions),
        test_rows=len(test),
        test_scores=task.compute_scores(predictions),
        output_scores=task.compute_output_scores(predictions),
        latency_source=backend.latency_source,
        latency_margin=estimate.margin if estimate and not timing else None,
        latency_threads=estimate.threads if estimate else None,
        latency_calibration=estimate.source if estimate else None,
        latency_unmeasured_fraction=estimate.unmeasured_fraction if estimate else None,
        energy_millijoules=estimate.energy_millijoules if estimate else None,
        unused_latency=explain_unused_latency(context.checker, trained.trial, costs, attempts, cost_fraction),
        latency_p95_ms=timing.p95_ms if timing else None,
        peak_memory_bytes=timing.peak_memory_bytes if timing else None,
        parity_max_abs=parity.max_abs,
        parity_rows=len(test.select_parity_rows()),
        parity_runtimes=parity.runtimes,
        stored_columns=[each.name for each in spec.columns if each.categories]
        if isinstance(spec, TableSpec)
        else [],
        augmentations=list(context.planner.augmentations),
        pretrained=context.backbones[name].description
        if (name := trained.trial.pretrained)
        else inherited_weights,
        warm_start=initial.run if initial else None,
        precision="int8" if trained.network.ranges else "fp32",
        variants=variants,
        budgets=config.get_budgets(),
        target=config.target.name,
        provider=config.target.provider,
        runtime=timing.runtime if timing else None,
        blocks=_summarize_blocks(backend, trained.network, Architecture.parse(trained.trial.architecture)),
        trials=max(1, sum(trial.rung == 0 for trial in attempts)),
        seconds=round(context.journal.get_elapsed_seconds(), 1),
        training_seconds=round(trained.seconds, 1),
        final_epochs=round(trained.epochs, 1),
        gpu=trained.gpu,
        training_device=get_device_name(context.planner.workers.devices[0]),
        versions=read_versions(),
        command=config.get_shareable_command(),
    )


def _measure_fp32_variant(
    backend: Backend, network: Network, validation_score: float, test: Rows, metric: Metric
) -> Variant:
    outputs = backend.load_predictor(backend.export(network))(test.inputs)
    timing = backend.measure_latency(network, thorough=True)
    return Variant(
        validation_score=validation_score,
        test_score=metric.score(Predictions(network.model_spec.task, test.targets, outputs, test.weights)),
        size_bytes=backend.measure_costs(network).size_bytes,
        latency_ms=timing.median_ms if timing else None,
    )


def _summarize_blocks(backend: Backend, network: Network, architecture: Architecture) -> list[BlockSummary]:
    graph, input_spec, fractions = network.graph, network.model_spec.input, backend.profile_blocks(network)
    shape, summaries = get_feature_shape(input_spec), []
    for index, name in enumerate(
        ["preprocessing", *(block.text for block in architecture.blocks), "output"], -1
    ):
        nodes = [node for node in graph.nodes[1:] if node.block == index]
        shape = nodes[-1].shape if nodes else shape
        macs = count_macs(graph, nodes) if index >= 0 else count_frontend_macs(input_spec)
        fraction = None if fractions is None else fractions.get(index, 0.0)
        summaries.append(
            BlockSummary(
                name=name, shape=shape, params=count_params(graph, nodes), macs=macs, latency_share=fraction
            )
        )
    return summaries
