"""--pareto-models: once the run's model is exported, trains smaller or larger ones, each as a run."""

import math
import shutil
from contextlib import closing
from dataclasses import replace

from edgenas.architecture.architecture import Architecture
from edgenas.clock import get_active_seconds
from edgenas.data.dataset import TestSet
from edgenas.errors import CheckFailed
from edgenas.records import ParetoModel, Result
from edgenas.run.context import RunContext
from edgenas.run.finalization.export import export_best_finalist
from edgenas.run.finalization.pareto_sizes import MIN_COST_RATIO, choose_architectures, compute_cost_ratio
from edgenas.run.observer import Observer
from edgenas.run.report import report
from edgenas.run.selection.search import select_finalists
from edgenas.run.warm_start.fine_tuning import InitialWeights, create_planner, read_initial_weights
from edgenas.run.workers import Workers
from edgenas.storage import events
from edgenas.storage.checkpoints import CheckpointStore
from edgenas.storage.journal import Journal
from edgenas.storage.run_config import InitialNetwork
from edgenas.storage.run_directory import RunDirectory
from edgenas.storage.weights import load_network
from edgenas.tuning.ranking import select_best_trial

# The search and its model get as much time as this many of the other models.
_MAIN_WEIGHT = 6
_MAX_RESERVED_FRACTION = 0.6
_MIN_MODEL_SECONDS = 2.0


def reserve_pareto_time(context: RunContext) -> None:
    """Move the deadline forward, so that the search and the final training plan without that time."""
    journal, count = context.journal, context.config.settings.pareto_models
    if (
        count
        and not journal.find(events.ParetoReserve)
        and (left := context.planner.get_seconds_left()) < math.inf
    ):
        seconds = max(left, 0) * min((count - 1) / (count - 1 + _MAIN_WEIGHT), _MAX_RESERVED_FRACTION)
        journal.append(events.Deadline(seconds=journal.get_elapsed_seconds() + left - seconds))
        journal.append(events.ParetoReserve(seconds=seconds))


def export_pareto_models(context: RunContext, test_set: TestSet) -> None:
    journal, result = context.journal, context.directory.require_result()
    # A round that kept the previous model keeps its Pareto models too.
    if not context.config.settings.pareto_models or result.pareto_models:
        return
    plan = journal.find(events.ParetoPlan) or _plan_models(context, result)
    directories = [
        RunDirectory(context.directory.pareto / f"model-{n + 1}") for n in range(len(plan.architectures))
    ]
    best_index = plan.architectures.index(result.architecture)
    _copy_best_model(context, directories[best_index], result)
    # Each starts from the weights of its neighbor on the side of the run's own model.
    pending = [*reversed(range(best_index)), *range(best_index + 1, len(directories))]
    for position, index in enumerate(pending):
        step = 1 if index < best_index else -1
        source = next(each for each in directories[index + step :: step] if each.result.exists())
        seconds = max(context.planner.get_seconds_left() / (len(pending) - position), _MIN_MODEL_SECONDS)
        observer = _ModelObserver(context.observer, f"Pareto model {position + 2} of {len(directories)}")
        try:
            _train_model(
                replace(context, observer=observer),
                directories[index],
                plan.architectures[index],
                source,
                seconds,
                test_set,
            )
        except CheckFailed as error:
            context.observer.warn(f"{directories[index].path} is left out. {error}")
            shutil.rmtree(directories[index].path, ignore_errors=True)
        journal.append(events.TrainingProgress(fraction=1))
    result.pareto_models = [
        ParetoModel(name=each.path.name, is_recommended=index == best_index, **exported.model_dump())
        for index, each in enumerate(directories)
        if (exported := each.read_result())
    ]
    result.seconds = round(journal.get_elapsed_seconds(), 1)
    context.directory.write_result(result)


class _ModelObserver(Observer):
    """Names the model in each phase, and hides its trials."""

    def __init__(self, observer: Observer, title: str) -> None:
        self._observer, self._title = observer, title

    def warn(self, message: str) -> None:
        self._observer.warn(message)

    def phase(self, name: str) -> None:
        self._observer.phase(self._title)

    def training(self, progress: float) -> None:
        self._observer.training(progress)


def _plan_models(context: RunContext, result: Result) -> events.ParetoPlan:
    journal, checker, count = context.journal, context.checker, context.config.settings.pareto_models or 0
    chosen = choose_architectures(
        Architecture.parse(result.architecture),
        checker.model_spec,
        count,
        lambda each: not checker.check(each)[1],
    )
    ratio = compute_cost_ratio(chosen[-1], chosen[0], checker.model_spec)
    if len(chosen) < count or ratio < MIN_COST_RATIO:
        found = f"{len(chosen)} models, {ratio:.1f}x apart in cost" if chosen[1:] else "1 model"
        context.observer.warn(
            f"--pareto-models: the budgets leave only {found}. Raise them to see larger ones"
        )
    if any(isinstance(each, events.ParetoPlan) for each in journal.decisions):
        for path in context.directory.pareto.glob("model-*"):
            shutil.rmtree(path)
    if reserve := journal.find(events.ParetoReserve):
        end = journal.get_elapsed_seconds() + context.planner.get_seconds_left() + reserve.seconds
        journal.append(events.Deadline(seconds=end))
    return journal.append(events.ParetoPlan(architectures=[each.text for each in chosen]))


def _open_model_run(
    context: RunContext,
    directory: RunDirectory,
    architecture: str,
    seconds: float,
    source: RunDirectory | None,
) -> Journal:
    """Write the files of a run that trains `architecture` from the weights in `source`, unless they exist."""
    directory.path.mkdir(parents=True, exist_ok=True)
    journal = Journal(directory.journal, get_active_seconds())
    if not journal.find(events.RunStarted):
        config = context.config.derive(
            architecture, seconds if seconds < math.inf else None, context.config.command
        )
        directory.write_files(context.directory.read_files([directory.rows.name]))
        if source:
            config = config.model_copy(update={"initial_network": _describe_source(source)})
            directory.write_files({directory.initial_weights.name: source.weights.read_bytes()})
        directory.write_config(config)
        journal.append(context.planner.throughput.model_copy())
        if probe := context.journal.find(events.AugmentationProbe):
            journal.append(probe.model_copy(update={"starting_points": []}))
        source_name = context.checker.backend.latency_source
        journal.append(events.RunStarted(config=config.model_dump(mode="json"), latency_source=source_name))
    return journal


def _describe_source(source: RunDirectory) -> InitialNetwork:
    result = source.require_result()
    return InitialNetwork(architecture=result.architecture, pretrained=result.pretrained)


def _copy_best_model(context: RunContext, directory: RunDirectory, result: Result) -> None:
    main, journal = (
        context.directory,
        _open_model_run(context, directory, result.architecture, math.inf, None),
    )
    if not journal.find(events.RunFinished):
        stored = (main.weights, main.test_vectors, main.predictions, main.result)
        exported = context.checker.backend.export(load_network(main.weights))
        directory.write_files(main.read_files([*exported, *(path.name for path in stored)]))
        _finish_model_run(directory, journal)


def _train_model(
    context: RunContext,
    directory: RunDirectory,
    architecture: str,
    source: RunDirectory,
    seconds: float,
    test_set: TestSet,
) -> None:
    dataset = context.planner.dataset
    # A table's network trains in seconds, and the length that is tuned for it holds only from scratch.
    inherits = not context.planner.lengths.is_length_tuned
    journal = _open_model_run(context, directory, architecture, seconds, source if inherits else None)
    if journal.find(events.RunFinished):
        return
    config = directory.read_config()
    with directory.lock(), closing(Workers(config.settings)) as workers:
        workers.devices = context.planner.workers.devices
        workers.start(context.evaluator)
        initial_weights = read_initial_weights(directory, config, dataset.model_spec.task)
        if initial_weights and len(dataset.folds) > 1:
            initial_weights = _load_fold_weights(context, initial_weights)
        planner = create_planner(dataset, config, journal, workers, len(test_set.rows), initial_weights)
        checkpoints = CheckpointStore(directory.checkpoints, len(dataset.folds))
        own = RunContext(
            directory,
            config,
            journal,
            checkpoints,
            planner,
            context.checker,
            context.evaluator,
            context.observer,
            {},
        )
        export_best_finalist(own, select_finalists(own), test_set)
        _finish_model_run(directory, journal)
        shutil.rmtree(directory.checkpoints, ignore_errors=True)
        directory.remove_temporary_files()


def _load_fold_weights(context: RunContext, final_weights: InitialWeights) -> InitialWeights:
    """Under cross-validation the final model has trained on every row, but its trial's folds have not."""
    trial = select_best_trial(context.journal.events)
    if not (trial and context.checkpoints.contains(trial)):
        return final_weights
    architecture, folds = Architecture.parse(trial.architecture), context.checkpoints.load(trial)
    return final_weights._replace(architecture=architecture, folds=folds)


def _finish_model_run(directory: RunDirectory, journal: Journal) -> None:
    report(directory.path)
    journal.append(events.RunFinished(trial=directory.require_result().trial))
