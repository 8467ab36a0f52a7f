"""A GPU's memory, utilization and energy, where its driver reports them."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import fmean
from typing import Any, NamedTuple, Self

import pynvml

from edgenas.records import GpuReadings

SAMPLE_SECONDS = 0.1


def _query(query: Callable[..., Any], *arguments: object) -> Any:
    """Return None where the GPU, the driver or the platform does not support the query."""
    try:
        return query(*arguments)
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return None


@contextmanager
def _open_gpu(uuid: str | None) -> Iterator[Any]:
    """Yield the GPU's handle, or None. NVML and CUDA order GPUs differently, so a UUID identifies one."""
    if uuid is None:
        yield None
        return
    with ExitStack() as stack:
        try:
            pynvml.nvmlInit()
            stack.callback(_query, pynvml.nvmlShutdown)
            gpu = pynvml.nvmlDeviceGetHandleByUUID(
                uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}"
            )
        except pynvml.NVMLError:
            gpu = None
        yield gpu


class Driver(NamedTuple):
    version: str
    # The newest CUDA that it runs, as (major, minor).
    cuda: tuple[int, int]
    gpu_count: int


def read_driver() -> Driver:
    """Raise NVMLError if the driver is unavailable."""
    pynvml.nvmlInit()
    try:
        major, rest = divmod(pynvml.nvmlSystemGetCudaDriverVersion(), 1000)
        return Driver(pynvml.nvmlSystemGetDriverVersion(), (major, rest // 10), pynvml.nvmlDeviceGetCount())
    finally:
        _query(pynvml.nvmlShutdown)


def read_free_bytes(uuid: str | None) -> int | None:
    with _open_gpu(uuid) as gpu:
        memory = None if gpu is None else _query(pynvml.nvmlDeviceGetMemoryInfo, gpu)
    return None if memory is None else memory.free


class GpuMonitor:
    """Samples a GPU while a `with` block runs. Utilization and energy cover all its processes."""

    def __init__(self, uuid: str | None) -> None:
        self._uuid = uuid
        self._name: str | None = None
        self._process_bytes: list[int] = []
        self._device_bytes: list[int] = []
        self._utilization: list[int] = []
        self._millijoules: list[int] = []
        self._stopped = threading.Event()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        gpu = self._stack.enter_context(_open_gpu(self._uuid))
        if gpu is not None:
            self._name = _query(pynvml.nvmlDeviceGetName, gpu) or self._uuid
            self._read_sample(gpu)
            # Utilization is a trailing average, so the first sample predates the block.
            self._utilization.clear()
            sampler = threading.Thread(target=self._sample_until_stopped, args=(gpu,), daemon=True)
            sampler.start()
            self._stack.callback(self._read_sample, gpu)
            self._stack.callback(sampler.join)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped.set()
        self._stack.close()

    @property
    def readings(self) -> GpuReadings | None:
        if self._name is None:
            return None
        readings = GpuReadings(name=self._name)
        # Memory by process is missing on Windows and WSL2, and listed under other PIDs in a container.
        if self._process_bytes:
            readings.memory_bytes, readings.memory_source = max(self._process_bytes), "process"
        elif self._device_bytes:
            readings.memory_bytes, readings.memory_source = max(self._device_bytes), "device"
        if self._utilization:
            readings.utilisation_percent = fmean(self._utilization)
        # The counter updates every 20-100 ms: if it is unchanged, the energy is unknown.
        if self._millijoules and self._millijoules[-1] > self._millijoules[0]:
            readings.energy_joules = (self._millijoules[-1] - self._millijoules[0]) / 1000
        return readings

    def _sample_until_stopped(self, gpu: Any) -> None:
        while not self._stopped.wait(SAMPLE_SECONDS):
            self._read_sample(gpu)

    def _read_sample(self, gpu: Any) -> None:
        for process in _query(pynvml.nvmlDeviceGetComputeRunningProcesses, gpu) or ():
            if process.pid == os.getpid() and process.usedGpuMemory:
                self._process_bytes.append(process.usedGpuMemory)
        if (memory := _query(pynvml.nvmlDeviceGetMemoryInfo, gpu)) is not None:
            self._device_bytes.append(memory.used)
        if (rates := _query(pynvml.nvmlDeviceGetUtilizationRates, gpu)) is not None:
            self._utilization.append(rates.gpu)
        if (energy := _query(pynvml.nvmlDeviceGetTotalEnergyConsumption, gpu)) is not None:
            self._millijoules.append(energy)
