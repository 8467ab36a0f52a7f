"""From the finalists to the files of a finished run. The test rows are scored here, once."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.network import Network
from edgenas.backends.base import MODEL_FILE, Backend, Timing
from edgenas.data.dataset import TestSet
from edgenas.errors import CheckFailed
from edgenas.files import write_atomically
from edgenas.records import Rejection, RejectionReason, Result, Trial
from edgenas.reporting.formatting import format_rejection
from edgenas.run.constraints import ConstraintChecker
from edgenas.run.context import RunContext
from edgenas.run.evaluator import describe_training_error, resize_rows
from edgenas.run.finalization.field_tests import fit_event_threshold, measure_events, measure_noise_scores
from edgenas.run.finalization.parity import check_network_parity, check_raw_parity
from edgenas.run.finalization.replacement import Comparison, back_up_model, compare_with_current
from edgenas.run.finalization.result import build_result
from edgenas.run.finalization.training import TrainedModel, train_finalist
from edgenas.run.report import write_predictions
from edgenas.storage.events import Deadline, FinalistCheck
from edgenas.storage.run_directory import RunDirectory, write_arrays
from edgenas.storage.weights import save_network
from edgenas.tasks.base import Predictions
from edgenas.training.trainer import Diverged
from edgenas.tuning.objective import compute_budget_usage

MAX_FINALISTS_TIMED, MAX_FINALISTS_TRAINED = 12, 3
# A busy moment only ever makes a model look slower, so one that reads over budget is timed again.
TIMING_ATTEMPTS = 5
# A rejection after training wastes that training, so a finalist must first leave this fraction of the budget.
LATENCY_MARGIN = 0.03
# The fraction of --time that the next finalist gets after a rejection, even if the run then ends late.
REPLACEMENT_FRACTION = 0.25


def export_best_finalist(context: RunContext, finalists: Sequence[Trial], test_set: TestSet) -> None:
    """Export the first finalist that trains, and whose own files pass the checks and the budgets."""
    journal, training_count = context.journal, 0
    # The fastest is a last resort. Those that only lacked the margin get their turn when no other passes.
    fastest = min(finalists, key=lambda trial: trial.measures.latency_ms or 0)
    timed = finalists[:MAX_FINALISTS_TIMED]
    for margin, trial in product((LATENCY_MARGIN, 0), timed if fastest in timed else [*timed, fastest]):
        check = journal.find(FinalistCheck, trial=trial.trial, architecture=trial.architecture)
        if not check or (not margin and check.rejection and check.rejection.has_margin):
            rejection = _check_latency(context.checker, Architecture.parse(trial.architecture), margin)
            check = journal.append(
                FinalistCheck(trial=trial.trial, architecture=trial.architecture, rejection=rejection)
            )
        if check.rejection:
            continue
        if (training_count := training_count + 1) > MAX_FINALISTS_TRAINED:
            break
        if not (rejection := _finalize_trial(context, trial, test_set)):
            return
        if context.planner.get_seconds_left() < (
            seconds := REPLACEMENT_FRACTION * (context.config.settings.time or 0)
        ):
            journal.append(Deadline(seconds=journal.get_elapsed_seconds() + seconds))
        journal.append(check.model_copy(update={"rejection": rejection}))
        context.directory.final_checkpoint.unlink(missing_ok=True)
    best = journal.find(FinalistCheck, trial=finalists[0].trial, architecture=finalists[0].architecture)
    assert best
    raise CheckFailed(
        f"No model could be exported. The best was {best.architecture}: {format_rejection(best.rejection)}"
    )


def _finalize_trial(context: RunContext, trial: Trial, test_set: TestSet) -> Rejection | None:
    context.observer.phase("training the winner")
    try:
        return export_trained_model(context, train_finalist(context, trial), test_set)
    except (Diverged, MemoryError, RuntimeError) as error:
        failure = describe_training_error(error)
        return Rejection(reason=failure.reason, detail=failure.detail)
    except CheckFailed as error:
        return Rejection(reason=RejectionReason.CHECK_FAILED, detail=str(error))


def _measure_latency(backend: Backend, network: Network, limit_ms: float, attempts: int) -> Timing | None:
    for _ in range(attempts):
        if not (timing := backend.measure_latency(network, thorough=True)) or timing.median_ms <= limit_ms:
            break
    return timing


def _check_latency(checker: ConstraintChecker, architecture: Architecture, margin: float) -> Rejection | None:
    if "latency_ms" not in checker.budgets:
        return None
    limit = (1 - margin) * checker.budgets["latency_ms"]
    timing = _measure_latency(checker.backend, checker.make_untrained(architecture), limit, 2)
    usage = compute_budget_usage({"latency_ms": timing.median_ms if timing else None}, {"latency_ms": limit})
    return usage.get_rejection(has_latency_margin=bool(margin))


def export_trained_model(context: RunContext, trained: TrainedModel, test_set: TestSet) -> Rejection | None:
    context.observer.phase("exporting")
    directory, backend, budgets, network = (
        context.directory,
        context.checker.backend,
        context.checker.budgets,
        trained.network,
    )
    fold = context.planner.final_fold or context.planner.dataset.folds[0]
    network = fit_event_threshold(backend, network, context.planner.dataset.rows, fold.validation)
    timing = _measure_latency(backend, network, budgets.get("latency_ms", np.inf), TIMING_ATTEMPTS)
    costs = backend.measure_costs(network, thorough=True)
    costs.latency_ms = timing.median_ms if timing else trained.trial.measures.latency_ms
    if rejection := compute_budget_usage(costs.__dict__, budgets).get_rejection():
        return rejection
    files = backend.export(network)
    predictor = backend.load_predictor(files)
    comparison = compare_with_current(context, trained, predictor)
    if comparison and not comparison.replaces and (current := directory.read_result()):
        _write_result(directory, current, comparison)
        return None

    test = resize_rows(test_set.rows, network.model_spec, directory.cache)
    test_set, vectors = replace(test_set, rows=test), np.array(test.inputs[test.select_parity_rows()])
    parity = check_network_parity(backend, network, files, vectors, on_device=True)
    predictions = Predictions(network.model_spec.task, test.targets, predictor(test.inputs), test.weights)
    check_raw_parity(predictor, predictions, test_set, bool(network.ranges))
    result = build_result(context, trained, costs, timing, parity, predictions, test_set)
    result.noise_scores = measure_noise_scores(predictor, test, context.evaluator.metric)
    result.event_test = measure_events(predictor, test)
    if comparison:
        back_up_model(directory, context.journal.round, list(files))
    save_network(directory.weights, network)
    for batch in directory.list_model_batches():
        write_atomically(directory.get_batch_model(batch), backend.export(network, batch)[MODEL_FILE])
    write_arrays(
        directory.test_vectors, {"input": vectors, "output": predictor.compute_first_output(vectors)}
    )
    write_predictions(directory, predictions, test_set, network.model_spec.input)
    directory.write_files(files)
    _write_result(directory, result, comparison)
    return None


def _write_result(directory: RunDirectory, result: Result, comparison: Comparison | None) -> None:
    result.current_model = comparison.note if comparison else None
    directory.write_result(result)
