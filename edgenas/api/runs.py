"""The commands that train or check a network, as functions."""

import warnings
from contextlib import closing
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import PrivateAttr

from edgenas.errors import CheckFailed, InputError
from edgenas.records import Result, Trial
from edgenas.run.min_score import check_min_score, validate_min_score
from edgenas.run.observer import Observer
from edgenas.shell import join_command
from edgenas.storage.journal import read_events
from edgenas.storage.min_score import parse_min_score
from edgenas.storage.run_directory import RunDirectory, RunPath, read_arrays
from edgenas.tuning.ranking import select_best_trial
from edgenas.units import SECONDS

if TYPE_CHECKING:
    from edgenas.architecture.network import Network, Weights
    from edgenas.backends.base import Backend
    from edgenas.training.network import DynamicNet

# Each network that `Run.network` gave out, with its run directory and the weights that it had then.
_LOADED_NETWORKS: WeakKeyDictionary["DynamicNet", tuple[Path, "Weights"]] = WeakKeyDictionary()


class Run(Result):
    """A finished run: the fields of result.json, its files, and the trained network."""

    _directory: RunDirectory = PrivateAttr()
    _network: "DynamicNet | None" = PrivateAttr(None)
    # The data as it was passed, so that `export` does not need arrays passed again.
    _data: Any = PrivateAttr(None)
    _test: Any = PrivateAttr(None)

    def __fspath__(self) -> str:
        """Makes a Run valid wherever a run directory is."""
        return str(self.folder)

    @property
    def folder(self) -> Path:
        return self._directory.path

    @property
    def model_path(self) -> Path:
        return self._directory.model

    @property
    def network(self) -> "DynamicNet":
        from edgenas.storage.weights import load_network
        from edgenas.training.network import DynamicNet

        if self._network is None:
            self._network = DynamicNet.from_network(stored := load_network(self._directory.weights))
            _LOADED_NETWORKS[self._network] = self.folder.resolve(), stored.weights
        return self._network


def open_run(run: RunPath) -> Run:
    """Open the finished run in the directory `run`."""
    directory = RunDirectory(run)
    opened = Run(**directory.require_result().__dict__)
    opened._directory = RunDirectory(directory.path.absolute())
    return opened


def search(
    data: Any, out: str | Path | None = None, *, observer: Observer | None = None, **options: Any
) -> Run:
    """Search, then train, export, verify and report the best trial. Options are the command line's."""
    from edgenas.run.pipeline import start_run

    return _open_finished_run(
        start_run(data, out, options, observer or Observer()), data, options.get("test")
    )


def train(data: Any, arch: str, out: str | Path | None = None, **options: Any) -> Run:
    """Train and export one architecture, given in text form or by name."""
    return search(data, out, arch=str(arch), **options)


def resume(
    run: RunPath,
    time: str | None = None,
    *,
    data: Any = None,
    test: Any = None,
    observer: Observer | None = None,
) -> Run:
    """Continue a stopped run; `time` adds more. Data that came from Python, or has moved, is passed again."""
    from edgenas.run.resuming import is_finished

    if time is None and is_finished(directory := RunDirectory(run)):
        return _open_finished_run(directory, data, test)
    from edgenas.run.pipeline import resume_run

    seconds = None if time is None else SECONDS.parse(time)
    return _open_finished_run(resume_run(run, seconds, data, test, observer or Observer()), data, test)


def export(
    run: RunPath,
    trial: int | None = None,
    *,
    network: "DynamicNet | None" = None,
    out: str | Path | None = None,
    time: str | None = None,
    fixed_batch: int | None = None,
    min_score: float | str | None = None,
    data: Any = None,
    test: Any = None,
    observer: Observer | None = None,
) -> Path:
    """Write the model again. Return its path.

    With `trial`, or a `network` that the user has trained further, the model gets a run directory of its own,
    `out`, with its score in result.json. `network` defaults to `run.network` if that has changed.
    """
    source, observer = RunDirectory(run), observer or Observer()
    config, result, directory = source.read_config(), source.read_result(), source
    min_score = None if min_score is None else parse_min_score(min_score)
    validate_min_score(min_score, config.metric)
    if fixed_batch is not None and not 1 <= fixed_batch <= 4096:
        raise InputError("--fixed-batch must be from 1 to 4096")
    if network is not None and trial is not None:
        raise InputError("Give either network= or trial=")
    if isinstance(run, Run):
        data, test = run._data if data is None else data, run._test if test is None else test
    if network is None and trial is None:
        network = _find_changed_network(run)
    if network is not None:
        from edgenas.run.pipeline import export_network

        directory = RunDirectory.find_unused("fine-tuned", source.path) if out is None else RunDirectory(out)
        export_network(source, network, directory, data, test, observer)
    elif result is None or not _is_exported(source, result, trial):
        from edgenas.run.pipeline import train_trial

        chosen = _find_trial(source, trial)
        directory = RunDirectory(source.path / f"trial-{chosen.trial}" if out is None else out)
        train_trial(source, chosen, directory, time, data, test, observer)
    if directory is source:
        path = _write_model(source, out, fixed_batch)
    else:
        path = _write_model(directory, None, fixed_batch) if fixed_batch else directory.model
    if min_score is not None:
        check_min_score(exported := open_run(directory.path), exported.test_score, min_score)
    return path


def _find_changed_network(run: RunPath) -> "DynamicNet | None":
    """Return `run.network` if its weights have changed. A path has no network, so it only gets a warning."""
    for network, (path, weights) in list(_LOADED_NETWORKS.items()):
        if path != RunDirectory(run).path.resolve() or _have_equal_arrays(network.weights(), weights):
            continue
        if isinstance(run, Run) and run._network is network:
            return network
        message = f"Run.network has changed, but this writes the weights stored in {path}. Pass network="
        warnings.warn(message, stacklevel=3)
    return None


def _have_equal_arrays(first: "Weights", second: "Weights") -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def _write_model(directory: RunDirectory, out: str | Path | None, fixed_batch: int | None) -> Path:
    path = directory.get_batch_model(fixed_batch) if fixed_batch else directory.model
    if out is not None and (path := Path(out)).exists():
        raise InputError(f"{path} exists and would be overwritten. Choose another --out")

    from edgenas.backends.base import MODEL_FILE
    from edgenas.run.finalization.parity import check_network_parity

    backend, network, inputs = _load_exported(directory)
    files = backend.export(network, fixed_batch)
    check_network_parity(backend, network, files, inputs)
    if path == directory.model:
        directory.write_files(files)
    else:
        RunDirectory(path.parent).write_files({path.name: files[MODEL_FILE]})
    return path


def verify(run: RunPath, remote: str | None = None) -> float:
    """Repeat the parity test. Return the largest difference, or raise CheckFailed."""
    directory = RunDirectory(open_run(run).folder)
    if not directory.model.is_file():
        command = join_command(["edgenas", "export", fspath(run)])
        raise CheckFailed(f"{directory.model} is missing; write it again with: {command}")

    from edgenas.backends.base import MODEL_FILE
    from edgenas.run.finalization.parity import check_network_parity

    backend, network, inputs = _load_exported(directory, remote)
    with closing(backend):
        files = directory.read_files(backend.export(network))
        for path in map(directory.get_batch_model, directory.list_model_batches()):
            try:
                check_network_parity(backend, network, files | {MODEL_FILE: path.read_bytes()}, inputs)
            except CheckFailed as error:
                raise CheckFailed(f"{path.name}: {error}. Write it again with export --fixed-batch") from None
        return check_network_parity(backend, network, files, inputs, on_device=bool(remote)).max_abs


def _open_finished_run(directory: RunDirectory, data: Any, test: Any) -> Run:
    run = open_run(directory.path)
    run._data, run._test = (None if isinstance(each, str | Path) else each for each in (data, test))
    check_min_score(run, run.test_score, directory.read_config().settings.min_score)
    return run


def _load_exported(
    directory: RunDirectory, remote: str | None = None
) -> tuple["Backend", "Network", np.ndarray]:
    from edgenas.backends.registry import create_backend
    from edgenas.storage.weights import load_network

    config = directory.read_config()
    backend = create_backend(config.target, remote, config.is_int8)
    return backend, load_network(directory.weights), read_arrays(directory.test_vectors)["input"]


def _is_exported(directory: RunDirectory, result: Result, trial: int | None) -> bool:
    """An exported ensemble has the ID of the trial that its members copy, but is another model."""
    if trial is None or trial != result.trial:
        return trial is None
    return (
        directory.read_config().settings.arch is not None
        or _find_trial(directory, trial).architecture == result.architecture
    )


def _find_trial(directory: RunDirectory, trial_id: int | None) -> Trial:
    events = read_events(directory.journal)
    matching = (event for event in events if isinstance(event, Trial) and event.trial == trial_id)
    if trial := select_best_trial(events) if trial_id is None else next(matching, None):
        return trial
    raise InputError(
        f"{directory.path} has no {'trained trial yet' if trial_id is None else f'trial {trial_id}'}"
    )
