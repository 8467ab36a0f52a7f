import math
import random

import pytest

from edgenas.executors.admission import CONTEXT_BYTES, MARGIN_BYTES, AdmissionController

GB = 10**9


class FakePool:
    """Calls an AdmissionController as WorkerPool does."""

    def __init__(self, free_bytes, max_bytes=None, workers=8):
        self.free_bytes = free_bytes
        self.admission = AdmissionController(list(free_bytes), free_bytes.get, max_bytes)
        self.gpus = dict.fromkeys(range(workers))
        self.busy = {}

    def start_job(self, memory_bytes, max_concurrency=math.inf):
        idle = {worker: gpu for worker, gpu in self.gpus.items() if worker not in self.busy}
        placement = self.admission.admit_job(memory_bytes, max_concurrency, idle)
        if placement:
            for worker in placement.evicted:
                assert worker not in self.busy
                self.admission.remove_worker(worker)
                self.gpus[worker] = None
            self.gpus[placement.worker] = placement.device
            self.busy[placement.worker] = memory_bytes
        return placement

    def fill_gpus(self, memory_bytes):
        return list(iter(lambda: self.start_job(memory_bytes), None))

    def finish_job(self, worker, out_of_memory=False):
        del self.busy[worker]
        return self.admission.release_job(worker, self.gpus[worker], out_of_memory)

    def finish_all_jobs(self):
        for worker in list(self.busy):
            self.finish_job(worker)


def test_reserved_but_unallocated_memory_is_counted():
    assert len(FakePool({"a": 6 * GB}).fill_gpus(GB)) == (6 * GB - MARGIN_BYTES) // (GB + CONTEXT_BYTES)


def test_allocated_memory_is_not_counted_twice():
    pool = FakePool({"a": 6 * GB})
    while pool.start_job(GB):
        pool.free_bytes["a"] -= GB + CONTEXT_BYTES
    assert len(pool.busy) == 3


def test_memory_allocated_by_another_program_is_counted():
    pool = FakePool({"a": 24 * GB})
    pool.start_job(GB)
    pool.free_bytes["a"] = GB
    assert pool.start_job(GB) is None
    pool.free_bytes["a"] = 20 * GB
    assert pool.start_job(GB)


@pytest.mark.parametrize("free_bytes", [80 * GB, None])
def test_max_bytes_applies_whether_or_not_free_memory_is_known(free_bytes):
    assert len(FakePool({"a": free_bytes}, max_bytes=4 * GB).fill_gpus(GB)) == 2


def test_one_job_always_runs_on_the_gpu_with_most_free_memory():
    assert [placement.device for placement in FakePool({"a": 0, "b": GB}).fill_gpus(50 * GB)] == ["b"]


def test_jobs_spread_over_the_gpus_with_free_memory():
    pool = FakePool({"small": 8 * GB, "full": 0, "large": 24 * GB}, workers=4)
    assert [placement.device for placement in pool.fill_gpus(GB)] == ["large", "small", "large", "small"]


def test_a_worker_that_holds_a_context_is_used_before_a_new_one():
    pool = FakePool({"a": 24 * GB})
    second = [pool.start_job(GB), pool.start_job(GB)][1]
    pool.finish_job(second.worker)
    assert pool.start_job(GB) == second


def test_out_of_memory_halves_concurrency_until_the_job_is_exclusive():
    pool = FakePool({"a": None})
    worker = pool.fill_gpus(GB)[0].worker
    concurrencies = [len(pool.busy)]
    while max_concurrency := pool.finish_job(worker, out_of_memory=True):
        assert len(pool.busy) < max_concurrency or pool.start_job(GB, max_concurrency) is None
        pool.finish_all_jobs()
        worker = pool.start_job(GB, max_concurrency).worker
        pool.fill_gpus(GB)
        concurrencies.append(len(pool.busy))
    assert concurrencies == [8, 4, 2, 1]
    assert [other for other, gpu in pool.gpus.items() if gpu] == [worker]


def test_an_exclusive_job_is_not_retried():
    pool = FakePool({"a": 6 * GB})
    assert pool.finish_job(pool.start_job(GB).worker, out_of_memory=True) is None


def test_a_gpu_backs_off_for_all_jobs_and_recovers():
    pool = FakePool({"a": None}, workers=4)
    for placement in pool.fill_gpus(GB):
        pool.finish_job(placement.worker, out_of_memory=True)
    concurrencies = []
    for _ in range(6):
        concurrencies.append(len(pool.fill_gpus(GB)))
        pool.finish_all_jobs()
    assert (concurrencies[0], concurrencies[-1]) == (2, 4)


def test_a_random_workload_stays_under_max_bytes():
    rng = random.Random(0)
    pool = FakePool({"a": 80 * GB, "b": 80 * GB}, max_bytes=6 * GB, workers=16)
    for _ in range(300):
        memory_bytes = rng.choice([GB // 10] * 8 + [GB, 5 * GB])
        while not pool.start_job(memory_bytes):
            pool.finish_job(rng.choice(list(pool.busy)))
        for device in "ab":
            pinned = [worker for worker, gpu in pool.gpus.items() if gpu == device]
            assert sum(CONTEXT_BYTES + pool.busy.get(worker, 0) for worker in pinned) <= 6 * GB
