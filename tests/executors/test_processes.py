import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from edgenas.errors import CheckFailed, InputError
from edgenas.executors import shared_arrays
from edgenas.executors.admission import AdmissionController
from edgenas.executors.processes import ProcessExecutor
from tests.executors.fake_jobs import (
    OUT_OF_MEMORY,
    FakeEvaluator,
    FakeJob,
    get_worker_pids,
    has_exited,
    wait_until,
)

GB = 10**9

UNGUARDED_SCRIPT = """
import os, sys, time
import filelock
import numpy as np
from edgenas.executors.processes import ProcessExecutor

lock = filelock.FileLock(sys.argv[1])
lock.acquire()
data = np.arange(100_000)

def evaluate(job):
    time.sleep(1000 if job == "hang" else 0)
    return int(data[7])

pool = ProcessExecutor(2, 1, [])
pool.set_function(evaluate)
pool.wait_until_ready()
try:
    for _, result in pool.run(["hang", "return"]):
        print(result, flush=True)
except KeyboardInterrupt:
    pool.close()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_a_script_without_a_main_guard_works_and_leaves_nothing_when_stopped(tmp_path, signal_name):
    script, lock, temporary_directory = tmp_path / "script.py", tmp_path / "lock", tmp_path / "temporary"
    script.write_text(UNGUARDED_SCRIPT)
    temporary_directory.mkdir()
    with subprocess.Popen(
        [sys.executable, script, lock],
        env={**os.environ, "TMPDIR": str(temporary_directory)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        # A shell starts background commands with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        try:
            assert parent.stdout.readline() == "7\n"
            workers = psutil.Process(parent.pid).children()
            assert len(workers) == 2
            assert not any(Path(file.path) == lock for worker in workers for file in worker.open_files())
        finally:
            os.killpg(parent.pid, getattr(signal, signal_name))
        assert parent.communicate(timeout=60) == ("", "")
    wait_until(lambda: all(has_exited(worker.pid) for worker in workers))
    assert list(temporary_directory.iterdir()) == []


def test_workers_ignore_ctrl_c_load_a_new_function_and_exit_on_close(tmp_path):
    with closing(ProcessExecutor(2, 3, [])) as pool:
        pool.wait_until_ready()
        pool.set_function(lambda _: os.environ["OMP_NUM_THREADS"])
        assert list(pool.run([0])) == [(0, "3")]
        pool.set_function(FakeEvaluator())
        workers = get_worker_pids(pool, tmp_path / "before")
        if sys.platform != "win32":
            for pid in workers:
                os.kill(pid, signal.SIGINT)
        assert get_worker_pids(pool, tmp_path / "after") == workers
    assert all(map(has_exited, workers))


def test_the_timeout_does_not_count_start_up(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(1.5)")
    monkeypatch.syspath_prepend(tmp_path)
    with closing(ProcessExecutor(1, 1, ["slow_to_import"])) as pool:
        pool.set_function(abs)
        assert list(pool.run([-1], timeout=1)) == [(-1, 1)]


def test_a_module_that_cannot_be_imported_is_raised():
    with closing(ProcessExecutor(1, 1, ["no_such_module"])) as pool, pytest.raises(ModuleNotFoundError):
        pool.wait_until_ready()


def test_workers_that_always_crash_at_startup_raise_an_error(tmp_path, monkeypatch):
    (tmp_path / "fatal.py").write_text("import os; os._exit(5)")
    monkeypatch.syspath_prepend(tmp_path)
    with closing(ProcessExecutor(1, 1, ["fatal"])) as pool, pytest.raises(CheckFailed, match="exit status 5"):
        pool.wait_until_ready()


def test_a_full_disk_is_named(monkeypatch):
    def write_object(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shared_arrays, "write_object", write_object)
    with (
        closing(ProcessExecutor(1, 1, [])) as pool,
        pytest.raises(InputError, match=r"No space left.*TMPDIR"),
    ):
        pool.set_function(FakeEvaluator())


def create_gpu_pool(*devices):
    pool = ProcessExecutor(2, 1, [], AdmissionController(devices, lambda _: 6 * GB, None))
    pool.set_function(FakeEvaluator())
    pool.wait_until_ready()
    return closing(pool)


def test_the_function_gets_its_gpu_and_the_caller_the_original_job(tmp_path):
    job = FakeJob("wait_at_barrier", (tmp_path, 2), memory_bytes=GB)
    with create_gpu_pool("cuda:0", "cuda:1") as pool:
        results = list(pool.run([job, job]))
    assert all(job is job for job, _ in results)
    assert {device for _, (_, device) in results} == {"cuda:0", "cuda:1"}


@pytest.mark.parametrize(("failure_count", "expected"), [(1, 2), (99, OUT_OF_MEMORY)])
def test_out_of_memory_is_retried_exclusively_before_it_is_a_failure(tmp_path, failure_count, expected):
    oom_job = FakeJob("run_out_of_memory", (tmp_path / "attempts", failure_count))
    with create_gpu_pool("cuda:0") as pool:
        results = dict(pool.run([oom_job, FakeJob("get_pid")]))
    assert results[oom_job] == expected
    assert (tmp_path / "attempts").read_text() == "xx"


def test_a_job_that_needs_the_whole_gpu_evicts_idle_workers(tmp_path):
    with create_gpu_pool("cuda:0") as pool:
        pinned_pids = get_worker_pids(pool, tmp_path / "met")
        [(_, remaining_pid)] = pool.run([FakeJob("get_pid", memory_bytes=7 * GB)])
        assert [pid for pid in pinned_pids if not has_exited(pid)] == [remaining_pid]
