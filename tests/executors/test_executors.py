"""The contract of WorkerPool, on local processes and on a real Ray cluster."""

import os
import random
from contextlib import closing

import psutil
import pytest

from edgenas.executors.base import Failure
from edgenas.executors.processes import ProcessExecutor
from edgenas.executors.ray_cluster import RayExecutor
from edgenas.records import RejectionReason
from tests.executors.fake_jobs import FakeEvaluator, FakeJob, get_worker_pids, has_exited, wait_until
from tests.executors.ray_cluster import local_cluster


@pytest.fixture(scope="module", params=["processes", "cluster"])
def shared_pool(request):
    if request.param == "processes":
        with closing(ProcessExecutor(2, 1, ["json"])) as processes:
            processes.set_function(FakeEvaluator())
            yield processes
    else:
        with (
            local_cluster() as local,
            closing(RayExecutor(local.address, FakeEvaluator(), gpu=False)) as cluster,
        ):
            yield cluster


@pytest.fixture
def pool(shared_pool):
    shared_pool.wait_until_ready()
    return shared_pool


def test_every_job_has_exactly_one_result(pool):
    results = [
        (job.argument, result) for job, result in pool.run(FakeJob("get_element", n) for n in range(20))
    ]
    assert sorted(results) == [(n, n) for n in range(20)]
    assert list(pool.run([])) == []


def test_jobs_run_concurrently_in_other_processes(pool, tmp_path):
    assert len(get_worker_pids(pool, tmp_path / "met") - {os.getpid()}) == pool.workers == 2


def test_jobs_and_results_can_carry_20_mb_checkpoints(pool):
    # More jobs than workers, so that a request is written while another worker writes its response.
    generate_jobs = [FakeJob("reverse_bytes", random.Random(seed).randbytes(20_000_000)) for seed in range(3)]
    assert [result == job.argument[::-1] for job, result in pool.run(generate_jobs, timeout=60)] == [True] * 3


def test_workers_see_shared_data_and_get_one_thread(pool):
    [(_, environment)] = pool.run([FakeJob("get_environment")])
    assert (environment["writeable"], environment["OMP_NUM_THREADS"], environment["device"]) == (
        False,
        "1",
        "cpu",
    )


def test_a_job_is_consumed_only_when_a_worker_is_idle(pool):
    completed = []

    def generate_jobs():
        for index in range(10):
            assert index - len(completed) < pool.workers
            yield FakeJob("get_element", index)

    for pair in pool.run(generate_jobs()):
        completed.append(pair)
    assert len(completed) == 10


def test_a_crash_fails_its_own_job_only_and_the_worker_is_replaced(pool, tmp_path):
    # The first job cannot end before the third has started, on the replacement.
    barrier_job = FakeJob("wait_at_barrier", (tmp_path, 2))
    results = [result for _, result in pool.run([barrier_job, FakeJob("crash"), barrier_job])]
    assert results[0].reason is RejectionReason.WORKER_DIED
    assert len({pid for pid, _ in results[1:]}) == 2


def test_a_worker_that_died_while_idle_fails_no_job(pool, tmp_path):
    killed_pid = get_worker_pids(pool, tmp_path / "before").pop()
    psutil.Process(killed_pid).kill()
    assert len(get_worker_pids(pool, tmp_path / "after") - {killed_pid}) == 2


def test_a_job_that_times_out_is_killed(pool, tmp_path):
    before = get_worker_pids(pool, tmp_path / "before")
    [(_, result)] = pool.run([FakeJob("hang")], timeout=0.3)
    assert result == Failure(RejectionReason.TIMEOUT, "no result after 0.3 s")
    wait_until(lambda: any(map(has_exited, before)))
    assert len(get_worker_pids(pool, tmp_path / "after") & before) == 1


def test_an_exception_is_reraised_with_its_traceback(pool):
    with pytest.raises(KeyError, match="a bug") as raised:
        list(pool.run([FakeJob("raise_key_error")]))
    assert "fake_jobs.py" in raised.value.__notes__[0]


def test_an_exception_that_cannot_be_unpickled_is_still_shown(pool):
    with pytest.raises(RuntimeError, match="UnpicklableError: a bug"):
        list(pool.run([FakeJob("raise_unpicklable")]))


def test_an_abandoned_batch_does_not_leak_into_the_next(pool):
    abandoned = pool.run([FakeJob("hang"), FakeJob("get_element", 1)])
    assert next(abandoned)[1] == 1
    next_batch = pool.run(FakeJob("get_element", n) for n in range(6))
    first = next(next_batch)
    abandoned.close()
    assert sorted(result for _, result in [first, *next_batch]) == list(range(6))
