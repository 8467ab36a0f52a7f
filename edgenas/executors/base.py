"""The executor protocol, and the executor that runs jobs in this process."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from edgenas.records import RejectionReason


@dataclass(frozen=True)
class Failure:
    """An expected end of a job without a result: OUT_OF_MEMORY, DIVERGED, TIMEOUT or WORKER_DIED."""

    reason: RejectionReason
    detail: str | None = None


class Executor[Job, Result](Protocol):
    """Applies one function to jobs. An exception from the function is a bug, and is re-raised by `run`."""

    workers: int

    def run(
        self, jobs: Iterable[Job], timeout: float | None = None
    ) -> Iterator[tuple[Job, Result | Failure]]:
        """Yield results in order of completion. `jobs` is advanced only when a worker is idle."""

    def close(self) -> None:
        """Terminate all workers, including busy ones."""


class InProcessExecutor[Job, Result]:
    """Ignores `timeout`, which `function` must enforce itself."""

    workers = 1

    def __init__(self, function: Callable[[Job], Result | Failure]) -> None:
        self._function = function

    def run(
        self, jobs: Iterable[Job], timeout: float | None = None
    ) -> Iterator[tuple[Job, Result | Failure]]:
        return ((job, self._function(job)) for job in jobs)

    def close(self) -> None:
        pass
