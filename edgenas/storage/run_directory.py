"""A run directory: its files and its lock."""

import gc
import io
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from edgenas.errors import InputError
from edgenas.files import write_atomically
from edgenas.records import FORMAT, READABLE_FORMATS, Result
from edgenas.shell import join_command, quote_argument

if TYPE_CHECKING:
    from edgenas.storage.run_config import RunConfig

# A path, or a Run.
type RunPath = str | PathLike[str]


class RunDirectory:
    def __init__(self, path: RunPath) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "settings.json"
        self.journal = self.path / "trials.jsonl"
        self.final_checkpoint = self.path / "checkpoint.safetensors"
        self.checkpoints = self.path / "checkpoints"
        self.weights = self.path / "weights.safetensors"
        self.test_vectors = self.path / "test_vectors.npz"
        self.predictions = self.path / "test_predictions.npz"
        self.rows = self.path / "rows.npz"
        self.initial_weights = self.path / "initial_weights.safetensors"
        self.pareto = self.path / "pareto"
        self.model = self.path / "model.onnx"
        self.result = self.path / "result.json"
        self.report = self.path / "report.html"
        self.cache = self.path / ".edgenas-cache"
        self._lock_path = self.path / ".lock"

    @staticmethod
    def find_unused(name: str, parent: Path = Path("runs")) -> "RunDirectory":
        paths = (Path(parent, name if number == 1 else f"{name}-{number}") for number in count(1))
        return RunDirectory(next(path for path in paths if not path.exists()))

    @contextmanager
    def create(self) -> Iterator[None]:
        """Create and lock the directory. If the run is refused before any trial, remove its files."""
        existed = self.path.exists()
        self._refuse_if_used()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot create the directory {self.path}: {error.strerror}") from None
        is_discarded = False
        try:
            with self.lock():
                self._refuse_if_used()
                try:
                    yield
                except Exception as error:
                    if is_discarded := not (self._has_progress() or isinstance(error, OSError)):
                        self._discard()
                    raise
        finally:
            # Windows cannot delete the lock file while it is open.
            if is_discarded:
                with suppress(OSError):
                    self._lock_path.unlink(missing_ok=True)
                    if not existed:
                        self.path.rmdir()

    @contextmanager
    def lock(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        file_lock = FileLock(self._lock_path, blocking=False)
        try:
            file_lock.acquire()
        except Timeout:
            raise InputError(f"Another process is working on {self.path}") from None
        try:
            for partial in [*self.path.glob(".*.partial"), *self.checkpoints.glob(".*.partial")]:
                partial.unlink()
            self.cache.mkdir(exist_ok=True)
            yield
        finally:
            with suppress(OSError):
                self.cache.rmdir()
            file_lock.release()

    def get_batch_model(self, batch: int) -> Path:
        return self.model.with_stem(f"model-batch{batch}")

    def list_model_batches(self) -> list[int]:
        """Return the batch sizes of the models that `export --fixed-batch` wrote."""
        matches = (
            re.fullmatch(r"model-batch([1-9]\d{0,3})\.onnx", path.name) for path in self.path.iterdir()
        )
        return sorted(int(match[1]) for match in matches if match)

    def remove_temporary_files(self) -> None:
        """Drop every reference to the run's data first: Windows cannot delete a file that is mapped."""
        self.final_checkpoint.unlink(missing_ok=True)
        shutil.rmtree(self.cache, ignore_errors=True)
        if self.cache.exists():
            gc.collect()
            shutil.rmtree(self.cache, ignore_errors=True)

    def read_config(self) -> "RunConfig":
        from edgenas.storage.run_config import RunConfig

        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run: it has no settings.json")
        return _read_json(self.config, RunConfig)

    def write_config(self, config: "RunConfig") -> None:
        write_atomically(self.config, config.model_dump_json(indent=2) + "\n")

    def read_files(self, names: Iterable[str]) -> dict[str, bytes]:
        return {name: (self.path / name).read_bytes() for name in names if (self.path / name).exists()}

    def write_files(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path / name, content)

    def read_result(self) -> Result | None:
        return _read_json(self.result, Result) if self.result.exists() else None

    def require_result(self) -> Result:
        if result := self.read_result():
            return result
        self.read_config()
        command = join_command(["edgenas", "resume", str(self.path)])
        raise InputError(f"{self.path} has no model yet; finish it with: {command}")

    def write_result(self, result: Result) -> None:
        write_atomically(self.result, result.model_dump_json(indent=2) + "\n")

    def _refuse_if_used(self) -> None:
        if self.config.exists() and self.journal.exists():
            raise InputError(
                f"{self.path} holds another run. Choose another --out, "
                f"or: edgenas resume {quote_argument(str(self.path))}"
            )
        run_files = (
            self.config,
            self.journal,
            self.final_checkpoint,
            self.weights,
            self.test_vectors,
            self.predictions,
            self.rows,
            self.initial_weights,
        )
        for file in (*run_files, self.checkpoints, self.pareto, self.model, self.result, self.report):
            if file.exists():
                raise InputError(f"{file} exists and would be overwritten. Choose another --out")

    def _has_progress(self) -> bool:
        has_trials = self.journal.exists() and b'"event":"trial"' in self.journal.read_bytes()
        return has_trials or self.final_checkpoint.exists() or self.model.exists()

    def _discard(self) -> None:
        with suppress(OSError):
            self.remove_temporary_files()
            for file in (self.config, self.journal, self.rows, self.initial_weights):
                file.unlink(missing_ok=True)


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray | None]) -> None:
    content = io.BytesIO()
    np.savez(content, **{name: array for name, array in arrays.items() if array is not None})  # type: ignore[arg-type]
    write_atomically(path, content.getvalue())


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, BadZipFile):
        raise InputError(f"{path} is missing or damaged") from None


def _read_json[Stored: BaseModel](path: Path, kind: type[Stored]) -> Stored:
    try:
        content = from_json(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if isinstance(content, dict) and content.get("format", FORMAT) not in READABLE_FORMATS:
        raise InputError(f"{path} was written by a newer edgenas; upgrade to read it")
    try:
        return kind.model_validate(content)
    except ValidationError as errors:
        first = errors.errors()[0]
        raise InputError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
