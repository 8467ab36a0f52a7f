"""Starts or resumes a run, and takes it to the end."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgenas.architecture.space_settings import space_settings
from edgenas.backends.registry import create_backend, remove_unsupported_blocks
from edgenas.clock import get_active_seconds
from edgenas.data.dataset import InferredOption, LoadedData, TestSet
from edgenas.data.loading import load
from edgenas.errors import EdgenasError, InputError, make_unknown_name_error
from edgenas.files import write_atomically
from edgenas.hardware.target import load_target
from edgenas.records import Batch, Event, Trial
from edgenas.run.min_score import validate_min_score
from edgenas.run.observer import Observer
from edgenas.run.resuming import refuse_changed_settings
from edgenas.run.stored_data import get_locator, reload_data
from edgenas.run.workers import Workers
from edgenas.shell import join_command, shorten_path
from edgenas.storage.checkpoints import CheckpointStore
from edgenas.storage.command import format_repeat_command
from edgenas.storage.events import (
    Deadline,
    ParetoPlan,
    ParetoReserve,
    PretrainedSources,
    RoundStarted,
    RunFinished,
    RunStarted,
    StageCompleted,
)
from edgenas.storage.journal import Journal, read_events
from edgenas.storage.rows import StoredRows, write_rows
from edgenas.storage.run_config import InitialNetwork, RunConfig
from edgenas.storage.run_directory import RunDirectory, RunPath
from edgenas.storage.settings import Settings, gather_options, resolve_settings
from edgenas.strategies.registry import list_strategy_names
from edgenas.tasks.metrics import find_metric
from edgenas.tuning.ranking import rank_trials, select_best_trial
from edgenas.units import SECONDS

if TYPE_CHECKING:
    from edgenas.run.context import RunContext


# The fraction of the checkpoint store that a finished run keeps, for a later `resume --time`.
_FINISHED_CHECKPOINT_FRACTION = 0.04

type _ExportModel = Callable[["RunContext", TestSet], None]


def start_run(
    data: Any, out: str | Path | None, options: Mapping[str, Any], observer: Observer
) -> RunDirectory:
    started = _get_start_time(observer)
    if not isinstance(out, str | Path | None):
        raise InputError("`out` is the run's directory; pass arrays as one tuple, as in search((x, y))")
    if isinstance(options.get("warm_start"), PathLike):
        options = {**options, "warm_start": fspath(options["warm_start"])}
    given = gather_options(options)
    test = given.pop("test", None)
    settings = resolve_settings(given)
    if isinstance(settings.pretrained, str):
        settings = settings.model_copy(update={"pretrained": get_locator(settings.pretrained)})
    earlier = None
    if settings.warm_start:
        from edgenas.run.warm_start.earlier_run import EarlierRun

        earlier = EarlierRun(settings.warm_start)
        settings = earlier.inherit_settings(settings, data)
    target = earlier.config.target if earlier and "target" not in given else load_target(settings.target)
    if settings.clock_mhz:
        if not target.cpu:
            raise InputError(f"--clock-mhz requires a Cortex-M target, not {target.name}")
        target = target.model_copy(update={"clock_mhz": settings.clock_mhz})
    if settings.strategy not in list_strategy_names():
        raise make_unknown_name_error("strategy", settings.strategy, list_strategy_names())
    if settings.metric:
        find_metric(settings.metric)
    space_settings(settings.space, "image")
    directory = RunDirectory(out) if out is not None else RunDirectory.find_unused(_get_run_name(data))

    def prepare(workers: Workers) -> tuple[RunConfig, LoadedData]:
        loaded = (
            earlier.load_data(data, test, settings, directory.cache)
            if earlier
            else load(data, settings.get_data_options(test), directory.cache)
        )
        workers.select_devices(observer)
        model_spec = loaded.dataset.model_spec
        validate_min_score(settings.min_score, model_spec.task.metric)
        config = RunConfig(
            name=loaded.name,
            data=get_locator(data),
            test=None if test is None else get_locator(test) or "",
            fingerprint=loaded.fingerprint,
            metric=model_spec.task.metric,
            higher_is_better=find_metric(model_spec.task.metric, model_spec.task).higher_is_better,
            command=format_repeat_command(data, options),
            settings=settings.model_copy(update={"workers": workers.count}),
            target=target,
            space=remove_unsupported_blocks(space_settings(settings.space, model_spec.input.kind), target),
            initial_network=earlier.describe_network(can_narrow="arch" not in given) if earlier else None,
        )
        write_rows(directory.rows, StoredRows(loaded.row_roles, model_spec, loaded.earlier_roles))
        if earlier:
            write_atomically(directory.initial_weights, earlier.directory.weights.read_bytes())
            earlier.copy_augmentations(journal, model_spec.task.labels)
        directory.write_config(config)
        return config, loaded

    with directory.create():
        journal = Journal(directory.journal, started)
        _execute_run(directory, settings, journal, observer, prepare, _search_and_export)
    return directory


def resume_run(
    run: RunPath, extra_seconds: float | None, data: Any, test: Any, observer: Observer
) -> RunDirectory:
    started = _get_start_time(observer)
    directory = RunDirectory(run)
    config = directory.read_config()
    with directory.lock():
        journal = Journal(directory.journal, started)
        refuse_changed_settings(directory, config, journal.events)
        if journal.find(RunFinished) and not extra_seconds:
            return directory

        def prepare(workers: Workers) -> tuple[RunConfig, LoadedData]:
            loaded = reload_data(directory, config, data, test, directory.cache)
            workers.select_devices(observer)
            if extra_seconds:
                _add_time(directory, config, journal, extra_seconds, started)
            return config, loaded

        _execute_run(directory, config.settings, journal, observer, prepare, _search_and_export)
    return directory


def train_trial(
    source: RunDirectory,
    trial: Trial,
    directory: RunDirectory,
    time_text: str | None,
    data: Any,
    test: Any,
    observer: Observer,
) -> None:
    """Train one trial of `source` as a run of its own, on the same splits and under the same budgets."""
    started, config = _get_start_time(observer), source.read_config()
    seconds = config.settings.time if time_text is None else SECONDS.parse(time_text)
    pretrained = (trial.pretrained and _find_source(source, trial.pretrained)) or False
    command = join_command(["edgenas", "export", shorten_path(source.path), "--trial", str(trial.trial)])
    derived = config.derive(trial.architecture, seconds, command, pretrained)
    derived = derived.model_copy(update={"initial_network": config.initial_network})
    _derive_run(
        source, directory, derived, source.initial_weights, data, test, observer, started, _search_and_export
    )


def export_network(
    source: RunDirectory, net: object, directory: RunDirectory, data: Any, test: Any, observer: Observer
) -> None:
    """Export a user's version of the network of `source` as a run of its own, with the same splits."""
    from edgenas.run.finalization.user_network import copy_user_network, export_user_network

    started, result = _get_start_time(observer), source.require_result()
    command = f"edgenas.export({shorten_path(source.path)!r}, network=network)"
    initial = InitialNetwork(architecture=result.architecture, pretrained=result.pretrained)
    config = source.read_config().derive(result.architecture, None, command)
    config = config.model_copy(update={"initial_network": initial})
    export = partial(export_user_network, user_net=copy_user_network(net, source), source=result)
    _derive_run(source, directory, config, source.weights, data, test, observer, started, export)


def _derive_run(
    source: RunDirectory,
    directory: RunDirectory,
    config: RunConfig,
    initial_weights: Path,
    data: Any,
    test: Any,
    observer: Observer,
    started: float,
    export_model: _ExportModel,
) -> None:
    def prepare(workers: Workers) -> tuple[RunConfig, LoadedData]:
        loaded = reload_data(source, config, data, test, directory.cache)
        workers.select_devices(observer)
        directory.write_files(source.read_files([source.rows.name]))
        if config.initial_network:
            write_atomically(directory.initial_weights, initial_weights.read_bytes())
        directory.write_config(config)
        return config, loaded

    with directory.create():
        journal = Journal(directory.journal, started)
        _execute_run(directory, config.settings, journal, observer, prepare, export_model)


def _find_source(directory: RunDirectory, backbone_name: str) -> str:
    choices = (event for event in read_events(directory.journal) if isinstance(event, PretrainedSources))
    return next(choices).sources[backbone_name]


def _get_start_time(observer: Observer) -> float:
    """Return the run's start on the clock that leaves out suspensions."""
    return observer.started() - time.monotonic() + get_active_seconds()


def _execute_run(
    directory: RunDirectory,
    settings: Settings,
    journal: Journal,
    observer: Observer,
    prepare: Callable[[Workers], tuple[RunConfig, LoadedData]],
    export_model: _ExportModel,
) -> None:
    """`prepare` loads the data while the workers start. No reference to the data outlives the search."""
    try:
        with closing(Workers(settings)) as workers:
            _run_stages(directory, *prepare(workers), journal, workers, observer, export_model)
    except EdgenasError as error:
        # The frames would keep the cache mapped, and the message says all that a user needs.
        error.__context__ = None
        raise error.with_traceback(None) from None
    directory.remove_temporary_files()


def _run_stages(
    directory: RunDirectory,
    config: RunConfig,
    loaded: LoadedData,
    journal: Journal,
    workers: Workers,
    observer: Observer,
    export_model: _ExportModel,
) -> None:
    from edgenas.run.report import report

    with ExitStack() as stack:
        context = _open_context(stack, directory, config, loaded, journal, workers, observer)
        export_model(context, loaded.test_set)
        report(directory.path)
        journal.append(RunFinished(trial=getattr(directory.read_result(), "trial", None)))
        context.checkpoints.evict(rank_trials(journal.events), fraction=_FINISHED_CHECKPOINT_FRACTION)


def _search_and_export(context: "RunContext", test_set: TestSet) -> None:
    # Imported here so that bad input is refused without waiting for torch.
    from edgenas.run.finalization.export import export_best_finalist
    from edgenas.run.finalization.pareto import export_pareto_models, reserve_pareto_time
    from edgenas.run.selection.search import select_finalists
    from edgenas.run.warm_start.selection import select_narrowed_finalists

    reserve_pareto_time(context)
    initial = context.config.initial_network
    # On a resumed run this only replays the journal.
    finalists = (select_narrowed_finalists if initial and initial.can_narrow else select_finalists)(context)
    context.planner.workers.close()
    if not context.journal.find(ParetoPlan):
        export_best_finalist(context, finalists, test_set)
    export_pareto_models(context, test_set)


def _get_total_seconds_left(journal: Journal, time_limit: float | None) -> float:
    from edgenas.run.planning.planner import get_seconds_left

    reserve = None if journal.find(ParetoPlan) else journal.find(ParetoReserve)
    return get_seconds_left(journal, time_limit) + (reserve.seconds if reserve else 0)


def _open_context(
    stack: ExitStack,
    directory: RunDirectory,
    config: RunConfig,
    loaded: LoadedData,
    journal: Journal,
    workers: Workers,
    observer: Observer,
) -> "RunContext":
    from edgenas.run.constraints import ConstraintChecker
    from edgenas.run.context import RunContext
    from edgenas.run.evaluator import Evaluator
    from edgenas.run.initial_weights import load_backbones
    from edgenas.run.warm_start.fine_tuning import create_planner, read_initial_weights
    from edgenas.training.devices import get_device_name
    from edgenas.training.shards import limit_torch_threads

    dataset, settings, budgets = loaded.dataset, config.settings, config.get_budgets()
    stack.enter_context(limit_torch_threads())
    backend = stack.enter_context(closing(create_backend(config.target, settings.remote, config.is_int8)))
    backend.connect()
    if ("latency_ms" in budgets or settings.latency_weight) and not backend.latency_source:
        advice = backend.format_latency_advice(settings.target)
        raise InputError(
            f"The latency on {config.target.name} is unknown. {advice}. --max-macs needs neither"
        )
    journal.decide(
        RunStarted,
        lambda: RunStarted(config=config.model_dump(mode="json"), latency_source=backend.latency_source),
    )
    checker = ConstraintChecker(
        backend, dataset.model_spec, budgets, config.is_int8, bool(settings.latency_weight)
    )
    evaluator = Evaluator(dataset, find_metric(config.metric), directory.cache, settings.max_gpu_memory)
    initial_weights = read_initial_weights(directory, config, dataset.model_spec.task)
    planner = create_planner(dataset, config, journal, workers, len(loaded.test), initial_weights)
    device_names = ", ".join(map(get_device_name, workers.devices))
    inferences = (*loaded.inferences, InferredOption("training device", device_names, "--device"))
    # The observer may outlive the run, so it gets nothing that keeps the data mapped.
    observer.begun(
        directory.path, inferences, config.metric, partial(_get_total_seconds_left, journal, settings.time)
    )
    _subscribe_observer(observer, journal)
    backbones = load_backbones(config, dataset, journal, observer)
    workers.start(evaluator)
    checkpoints = CheckpointStore(directory.checkpoints, len(dataset.folds))
    return RunContext(
        directory, config, journal, checkpoints, planner, checker, evaluator, observer, backbones
    )


def _subscribe_observer(observer: Observer, journal: Journal) -> None:
    best_trial = None

    def notify(event: Event | None) -> None:
        nonlocal best_trial
        if isinstance(event, Trial):
            observer.trial(event)
        is_irrelevant = isinstance(event, Batch) or getattr(event, "status", "") == "rejected"
        if not is_irrelevant and (trial := select_best_trial(journal.events)) and trial is not best_trial:
            observer.best_trial(best_trial := trial)

    for trial in journal.trials.values():
        observer.recall(trial)
    notify(None)
    journal.on_event = notify


def _add_time(
    directory: RunDirectory, config: RunConfig, journal: Journal, seconds: float, started: float
) -> None:
    used_seconds = journal.get_elapsed_seconds() - (get_active_seconds() - started)
    deadline = found.seconds if (found := journal.find(Deadline)) else config.settings.time
    is_finished = journal.find(RunFinished)
    if deadline is None and not is_finished:
        # The run has no time limit to add to.
        return
    journal.append(Deadline(seconds=max(used_seconds, 0 if is_finished else deadline or 0) + seconds))
    if (
        is_finished
        or not journal.find(StageCompleted, stage="selection")
        or not directory.final_checkpoint.exists()
    ):
        journal.append(RoundStarted())


def _get_run_name(data: Any) -> str:
    return re.sub(r"[^\w-]+", "-", Path(get_locator(data) or "run").stem) or "run"
