"""Dispatches jobs to local or remote workers, and handles crashes, timeouts and out-of-memory retries."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any, NamedTuple

from edgenas.clock import get_active_seconds
from edgenas.errors import CheckFailed
from edgenas.executors.admission import AdmissionController
from edgenas.executors.base import Failure
from edgenas.records import RejectionReason

# The interval at which deadlines and free GPU memory are checked. A result wakes the pool immediately.
POLL_INTERVAL_SECONDS = 0.2
STARTUP_TIMEOUT_SECONDS = 600
MAX_STARTUP_ATTEMPTS = 3


class WorkerDied(Exception):
    """The worker's process has exited."""


class NodeLost(WorkerDied):
    """The worker's node has left the cluster, so its job is retried."""


class Worker(ABC):
    """Serves calls in order. Each future resolves to a serialized response, which `get_result` decodes."""

    ready: Future
    gpu: str | None = None

    @abstractmethod
    def initialize(self) -> Future:
        """Import modules and load the function. Idempotent."""

    @abstractmethod
    def submit(self, job: Any) -> Future: ...

    @abstractmethod
    def get_result(self, future: Future) -> Any:
        """Return the call's result. Raise the call's exception, or WorkerDied."""

    @abstractmethod
    def kill(self) -> None: ...

    def join(self) -> None:  # noqa: B027
        """Wait until a killed worker's memory is released, if that can be observed."""


class _QueuedJob(NamedTuple):
    job: Any
    # The maximum number of jobs on this job's GPU, itself included.
    max_concurrency: float = math.inf


class _RunningJob(NamedTuple):
    queued: _QueuedJob
    # Resolves just before the job starts, which tells a worker that died idle from one that the job crashed.
    started: Future
    finished: Future
    deadline: float


class WorkerPool[Job, Result](ABC):
    """Implements Executor for a subclass that can spawn workers."""

    workers: int

    def __init__(self, admission: AdmissionController | None) -> None:
        self.admission = admission
        self._starting: list[Worker] = []
        self._idle: list[Worker] = []
        self._busy: dict[Worker, _RunningJob] = {}
        self._startup_failure_count = 0
        self._needs_spawn = True

    @abstractmethod
    def _spawn_workers(self, existing: list[Worker]) -> Iterator[Worker]:
        """Start the workers that are missing from `existing`."""

    def run(
        self, jobs: Iterable[Job], timeout: float | None = None
    ) -> Iterator[tuple[Job, Result | Failure]]:
        # An abandoned generator may be finalized late or never, so each has its own `busy` dictionary.
        self._terminate_workers(*self._busy)
        busy = self._busy = {}
        new_jobs = map(_QueuedJob, jobs)
        queue: deque[_QueuedJob] = deque()
        has_new_jobs = True
        last_ready_time = get_active_seconds()
        try:
            while True:
                self._refresh_workers()
                while self._idle:
                    if not queue and (queued := next(new_jobs, None)):
                        queue.append(queued)
                    has_new_jobs = has_new_jobs and bool(queue)
                    if not queue or not self._try_dispatch(queue[0], timeout or math.inf):
                        break
                    queue.popleft()
                if not (has_new_jobs or queue or self._busy):
                    return
                if self._idle or self._busy:
                    last_ready_time = get_active_seconds()
                self._wait_for_response(last_ready_time)
                for worker, running in list(self._busy.items()):
                    if running.finished.done():
                        yield from self._collect_result(worker, queue)
                    elif get_active_seconds() > running.deadline:
                        self._terminate_workers(worker)
                        detail = f"no result after {timeout:.3g} s"
                        yield running.queued.job, Failure(RejectionReason.TIMEOUT, detail)
        finally:
            self._terminate_workers(*busy)

    def wait_until_ready(self) -> None:
        start_time = get_active_seconds()
        self._refresh_workers()
        while self._starting:
            self._wait_for_response(start_time)
            self._refresh_workers()

    def shrink_pool(self, worker_count: int) -> None:
        """Terminate the workers beyond `worker_count`. No job may be running."""
        self.workers = worker_count
        self._terminate_workers(*self._list_workers()[worker_count:])

    def close(self) -> None:
        self._terminate_workers(*self._list_workers())

    def _list_workers(self) -> list[Worker]:
        return [*self._starting, *self._idle, *self._busy]

    def _refresh_workers(self) -> None:
        """Mark the workers that have started as idle, and replace the terminated ones."""
        for worker in [worker for worker in self._starting if worker.ready.done()]:
            try:
                worker.get_result(worker.ready)
            except WorkerDied as error:
                self._terminate_workers(worker)
                self._startup_failure_count += not isinstance(error, NodeLost)
                if self._startup_failure_count >= MAX_STARTUP_ATTEMPTS * self.workers:
                    raise CheckFailed(f"Workers crash during startup ({error}). Check free memory") from None
            else:
                self._starting.remove(worker)
                self._idle.append(worker)
                self._startup_failure_count = 0
        if self._needs_spawn:
            self._starting.extend(self._spawn_workers(self._list_workers()))
            self._needs_spawn = False

    def _wait_for_response(self, start_time: float) -> None:
        if get_active_seconds() - start_time > STARTUP_TIMEOUT_SECONDS:
            raise CheckFailed(
                f"Workers did not start within {STARTUP_TIMEOUT_SECONDS} s. "
                "Check the load on the machine or cluster"
            )
        futures = [worker.ready for worker in self._starting] + [job.finished for job in self._busy.values()]
        wait(futures, POLL_INTERVAL_SECONDS, FIRST_COMPLETED)

    def _try_dispatch(self, queued: _QueuedJob, timeout: float) -> bool:
        """Submit the job to an idle worker. Return False if admission control defers it."""
        worker, job = self._idle[0], queued.job
        if self.admission:
            idle_workers = {idle: idle.gpu for idle in self._idle}
            placement = self.admission.admit_job(job.memory_bytes, queued.max_concurrency, idle_workers)
            if placement is None:
                return False
            self._terminate_workers(*placement.evicted)
            worker = placement.worker
            worker.gpu = placement.device
            job = replace(job, device=placement.device)
        self._busy[worker] = _RunningJob(
            queued, worker.initialize(), worker.submit(job), get_active_seconds() + timeout
        )
        self._idle.remove(worker)
        return True

    def _collect_result(
        self, worker: Worker, queue: deque[_QueuedJob]
    ) -> Iterator[tuple[Job, Result | Failure]]:
        """Yield the result of the worker's job, or requeue the job."""
        queued, started, finished, _ = self._busy[worker]
        has_started = False
        try:
            worker.get_result(started)
            has_started = True
            result = worker.get_result(finished)
        except WorkerDied as error:
            self._terminate_workers(worker)
            if has_started and not isinstance(error, NodeLost):
                yield queued.job, Failure(RejectionReason.WORKER_DIED, str(error))
            else:
                queue.append(queued)
            return
        del self._busy[worker]
        self._idle.append(worker)
        if self.admission and worker.gpu:
            out_of_memory = isinstance(result, Failure) and result.reason == RejectionReason.OUT_OF_MEMORY
            if max_concurrency := self.admission.release_job(worker, worker.gpu, out_of_memory):
                queue.append(_QueuedJob(queued.job, max_concurrency))
                return
        yield queued.job, result

    def _terminate_workers(self, *workers: Worker) -> None:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.join()
            self._busy.pop(worker, None)
            for group in (self._starting, self._idle):
                if worker in group:
                    group.remove(worker)
            if self.admission:
                self.admission.remove_worker(worker)
            self._needs_spawn = True
