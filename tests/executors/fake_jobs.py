"""Jobs for the executors' tests. They synchronize through files, not through sleeps."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from edgenas.executors.base import Failure
from edgenas.records import RejectionReason

OUT_OF_MEMORY = Failure(RejectionReason.OUT_OF_MEMORY)


@dataclass(frozen=True)
class FakeJob:
    action: str
    argument: object = None
    device: str = "cpu"
    memory_bytes: int = 0


class UnpicklableError(Exception):
    """Can be pickled, but not unpickled."""

    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition is still false after 60 s"
        time.sleep(0.02)


def get_worker_pids(pool, directory):
    directory.mkdir()
    return {pid for _, (pid, _) in pool.run([FakeJob("wait_at_barrier", (directory, 2))] * 2)}


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class FakeEvaluator:
    def __init__(self):
        self.data = np.arange(100_000)

    def __call__(self, job):
        return getattr(self, job.action)(job)

    def get_element(self, job):
        print("stdout must not corrupt the response pipe")
        return int(self.data[job.argument])

    def reverse_bytes(self, job):
        return job.argument[::-1]

    def get_pid(self, job):
        return os.getpid()

    def get_environment(self, job):
        return {"device": job.device, "writeable": self.data.flags.writeable, **os.environ}

    def crash(self, job):
        os._exit(3)

    def hang(self, job):
        time.sleep(1000)

    def raise_key_error(self, job):
        raise KeyError("a bug")

    def raise_unpicklable(self, job):
        raise UnpicklableError("a", "bug")

    def wait_at_barrier(self, job):
        """Create a file, and wait until `party_count` processes have created one."""
        directory, party_count = job.argument
        Path(directory, str(os.getpid())).touch()
        wait_until(lambda: len(list(Path(directory).iterdir())) >= party_count)
        return os.getpid(), job.device

    def run_out_of_memory(self, job):
        """Fail the first `failure_count` attempts."""
        path, failure_count = job.argument
        with Path(path).open("a") as attempts:
            attempts.write("x")
            return OUT_OF_MEMORY if attempts.tell() <= failure_count else attempts.tell()
