"""Runs jobs in local processes that share one copy of the data.

concurrent.futures and loky are unsuitable: they lose every running job when one worker dies or is killed.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, cast

import cloudpickle

from edgenas.errors import InputError
from edgenas.executors import shared_arrays
from edgenas.executors.admission import AdmissionController
from edgenas.executors.base import Failure
from edgenas.executors.pool import Worker, WorkerDied, WorkerPool
from edgenas.executors.worker import decode_response, receive_message, send_message

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class ProcessExecutor[Job, Result](WorkerPool[Job, Result]):
    """Workers start immediately and import `preload`; `set_function` sends them the function later."""

    def __init__(
        self, workers: int, threads: int, preload: Sequence[str], admission: AdmissionController | None = None
    ) -> None:
        super().__init__(admission)
        self.workers = workers
        self._preload = tuple(preload)
        self._environment = dict.fromkeys(_THREAD_VARIABLES, str(threads))
        # The OS deletes this file when the last process that has it open exits, even by a signal.
        self._shared_file = tempfile.TemporaryFile(prefix="edgenas-")  # noqa: SIM115
        self._offset: int | None = None
        self._refresh_workers()

    def set_function(self, function: Callable[[Job], Result | Failure]) -> None:
        try:
            self._offset = shared_arrays.write_object(function, self._shared_file)
        except OSError as error:
            raise InputError(
                f"Cannot share the data with the workers through {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a disk with free space, or use --workers 1"
            ) from error
        self._starting += self._idle
        self._idle.clear()
        for worker in self._starting:
            worker.ready = worker.initialize()

    def run(
        self, jobs: Iterable[Job], timeout: float | None = None
    ) -> Iterator[tuple[Job, Result | Failure]]:
        yield from super().run(jobs, timeout)
        # A replacement that is still importing would disturb the latencies that are measured next.
        self.wait_until_ready()

    def close(self) -> None:
        super().close()
        # Closing flushes, which fails again after a full disk.
        with suppress(OSError):
            self._shared_file.close()

    def _spawn_workers(self, existing: list[Worker]) -> Iterator[Worker]:
        for _ in range(self.workers - len(existing)):
            yield _ProcessWorker(self._shared_file, self._environment, lambda: (self._preload, self._offset))


class _ProcessWorker(Worker):
    def __init__(
        self, shared_file: IO[bytes], environment: dict[str, str], get_init_arguments: Callable[[], tuple]
    ) -> None:
        self._get_init_arguments = get_init_arguments
        # In a process group of its own, a worker gets no Ctrl-C even while Python starts.
        options: dict[str, Any]
        if sys.platform == "win32":
            file_argument, options = shared_file.name, {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        else:
            descriptor = shared_file.fileno()
            file_argument, options = str(descriptor), {"process_group": 0, "pass_fds": [descriptor]}
        python_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "edgenas.executors.worker", file_argument],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **environment, "PYTHONPATH": python_path},
            **options,
        )
        self._request_pipe = cast(IO[bytes], self._process.stdin)
        self._pending_futures: SimpleQueue[Future | None] = SimpleQueue()
        threading.Thread(target=self._read_responses, daemon=True).start()
        self.ready = self.initialize()

    def initialize(self) -> Future:
        return self._send_request("initialize", *self._get_init_arguments())

    def submit(self, job: Any) -> Future:
        return self._send_request("run", job)

    def get_result(self, future: Future) -> Any:
        if future.result() is None:
            exit_status = self._process.wait()
            raise WorkerDied(
                f"killed by signal {-exit_status}" if exit_status < 0 else f"exit status {exit_status}"
            )
        return decode_response(future.result())

    def kill(self) -> None:
        self._process.kill()

    def join(self) -> None:
        self._process.wait()
        self._pending_futures.put(None)
        with suppress(OSError):
            self._request_pipe.close()

    def _send_request(self, *request: object) -> Future:
        message = cloudpickle.dumps(request)
        future: Future = Future()
        self._pending_futures.put(future)
        # If the worker has exited, the future resolves to None.
        with suppress(OSError):
            send_message(self._request_pipe, message)
        return future

    def _read_responses(self) -> None:
        with cast(IO[bytes], self._process.stdout) as pipe:
            while future := self._pending_futures.get():
                future.set_result(receive_message(pipe))
