"""Admission control: which GPU, if any, may run the next job."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# Estimates: a process's CUDA context with its kernels and workspaces, and a margin for the display server.
CONTEXT_BYTES = 600_000_000
MARGIN_BYTES = 500_000_000
# Processes are time-sliced on a GPU. A few hide each other's startup, and more only add contexts.
WORKERS_PER_GPU = 4


class Placement[Worker](NamedTuple):
    worker: Worker
    device: str
    # Idle workers that must be terminated first, because the job needs the memory that they hold.
    evicted: list[Worker]


@dataclass
class _Reservation:
    memory_bytes: int
    # The number of jobs on the GPU while this one runs: its upper bound, and its maximum so far.
    max_concurrency: float
    peak_concurrency: int = 1


@dataclass
class _GpuState:
    reservations: dict[Hashable, _Reservation] = field(default_factory=dict)
    # Workers that hold a CUDA context on this GPU. They keep it between jobs, so they are pinned to it.
    pinned_workers: set[Any] = field(default_factory=set)
    # The free memory when the GPU was last idle, plus the contexts that it held then.
    capacity_bytes: float = math.inf
    # Additive increase when a job succeeds, multiplicative decrease when one runs out of memory.
    max_concurrency: float = math.inf

    def has_free_slot(self, max_concurrency: float) -> bool:
        limits = (reservation.max_concurrency for reservation in self.reservations.values())
        return len(self.reservations) + 1 <= min(max_concurrency, self.max_concurrency, *limits)


class AdmissionController:
    """`get_free_bytes` returns None if a GPU's free memory is unknown. `max_bytes` applies to each GPU."""

    def __init__(
        self,
        devices: Sequence[str],
        get_free_bytes: Callable[[str], int | None],
        max_bytes: int | None = None,
    ) -> None:
        self._devices = devices
        self._get_free_bytes = get_free_bytes
        self._max_bytes = math.inf if max_bytes is None else max_bytes
        self._gpus: dict[str, _GpuState] = defaultdict(_GpuState)

    def admit_job[Worker: Hashable](
        self, memory_bytes: int, max_concurrency: float, idle_workers: Mapping[Worker, str | None]
    ) -> Placement[Worker] | None:
        """Reserve a GPU for a job, or return None. `idle_workers` maps a worker to its pinned GPU, if any."""
        options = [
            (worker, device)
            for worker, pinned_device in idle_workers.items()
            for device in ([pinned_device] if pinned_device else self._devices)
        ]
        available_bytes = {device: self._get_available_bytes(device) for device in {d for _, d in options}}

        def get_remaining_bytes(option: tuple[Worker, str]) -> float:
            worker, device = option
            context_bytes = 0 if worker in self._gpus[device].pinned_workers else CONTEXT_BYTES
            return available_bytes[device] - memory_bytes - context_bytes

        def get_priority(option: tuple[Worker, str]) -> tuple[int, bool, float]:
            gpu = self._gpus[option[1]]
            return -len(gpu.reservations), option[0] in gpu.pinned_workers, get_remaining_bytes(option)

        if feasible := [
            option
            for option in options
            if get_remaining_bytes(option) >= 0 and self._gpus[option[1]].has_free_slot(max_concurrency)
        ]:
            worker, device = max(feasible, key=get_priority)
        elif options and not any(gpu.reservations for gpu in self._gpus.values()):
            # Waiting would free no memory, and `memory_bytes` may be an overestimate.
            worker, device = max(options, key=get_remaining_bytes)
            max_concurrency = 1
        else:
            return None
        gpu = self._gpus[device]
        gpu.pinned_workers.add(worker)
        gpu.reservations[worker] = _Reservation(memory_bytes, max_concurrency)
        for reservation in gpu.reservations.values():
            reservation.peak_concurrency = max(reservation.peak_concurrency, len(gpu.reservations))
        return Placement(worker, device, list(gpu.pinned_workers - {worker}) if max_concurrency == 1 else [])

    def release_job(self, worker: Hashable, device: str, out_of_memory: bool) -> float | None:
        """End a reservation. Return the `max_concurrency` for a retry, if a retry could get more memory."""
        gpu = self._gpus[device]
        reservation = gpu.reservations.pop(worker)
        if not out_of_memory:
            gpu.max_concurrency += 1 / gpu.max_concurrency
            return None
        was_exclusive = reservation.peak_concurrency == 1 and gpu.pinned_workers == {worker}
        if reservation.max_concurrency == 1 or was_exclusive:
            return None
        gpu.max_concurrency = max(1, reservation.peak_concurrency // 2)
        return gpu.max_concurrency

    def remove_worker(self, worker: Hashable) -> None:
        """Release the memory of a worker whose process has exited."""
        for gpu in self._gpus.values():
            gpu.reservations.pop(worker, None)
            gpu.pinned_workers.discard(worker)

    def _get_available_bytes(self, device: str) -> float:
        gpu = self._gpus[device]
        reported_bytes = self._get_free_bytes(device)
        free_bytes = math.inf if reported_bytes is None else reported_bytes
        context_bytes = len(gpu.pinned_workers) * CONTEXT_BYTES
        if not gpu.reservations:
            gpu.capacity_bytes = free_bytes + context_bytes
        reserved_bytes = context_bytes + sum(job.memory_bytes for job in gpu.reservations.values())
        # `free_bytes` omits what jobs have yet to allocate; `reserved_bytes` omits other programs.
        unreserved_bytes = min(free_bytes, gpu.capacity_bytes - reserved_bytes)
        return min(unreserved_bytes - MARGIN_BYTES, self._max_bytes - reserved_bytes)
