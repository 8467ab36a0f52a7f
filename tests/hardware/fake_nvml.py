"""Stands in for the NVIDIA driver's library beneath the real pynvml, and gives NVML's documented errors."""

import os
from dataclasses import dataclass, field

import pynvml


@dataclass
class FakeGpu:
    uuid: str = "GPU-1111"
    name: str = "Fake RTX"
    total: int = 6_000_000_000
    used: int = 1_000_000_000
    utilization: int = 0
    millijoules: int = 5_000
    # Bytes by PID. None is what Windows reports.
    processes: dict = field(default_factory=lambda: {os.getpid(): 300_000_000})


class FakeNvml:
    def __init__(self, monkeypatch, *gpus):
        self.gpus = gpus
        self.cuda_version = 12040
        self.open_sessions = 0
        # The status with which a C function, by name, fails.
        self.errors = {}
        monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", lambda: None)
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", self._function)

    def _function(self, name):
        def call(*arguments):
            if name in self.errors:
                return self.errors[name]
            if not self.open_sessions and name != "nvmlInitWithFlags":
                return pynvml.NVML_ERROR_UNINITIALIZED
            # byref() keeps its target in _obj.
            status = getattr(self, name)(*(getattr(argument, "_obj", argument) for argument in arguments))
            return status or pynvml.NVML_SUCCESS

        return call

    def _gpu(self, handle):
        return self.gpus[handle.index]

    def nvmlInitWithFlags(self, flags):
        self.open_sessions += 1

    def nvmlShutdown(self):
        self.open_sessions -= 1

    def nvmlSystemGetDriverVersion(self, text, size):
        text.value = b"550.54"

    def nvmlSystemGetCudaDriverVersion(self, version):
        version.value = self.cuda_version

    def nvmlDeviceGetCount_v2(self, count):
        count.value = len(self.gpus)

    def nvmlDeviceGetHandleByUUID(self, uuid, handle):
        uuids = [gpu.uuid.encode() for gpu in self.gpus]
        if uuid.value not in uuids:
            return pynvml.NVML_ERROR_NOT_FOUND
        handle.index = uuids.index(uuid.value)
        return None

    def nvmlDeviceGetName(self, handle, text, size):
        text.value = self._gpu(handle).name.encode()

    def nvmlDeviceGetMemoryInfo(self, handle, memory):
        gpu = self._gpu(handle)
        memory.total, memory.used, memory.free = gpu.total, gpu.used, gpu.total - gpu.used

    def nvmlDeviceGetUtilizationRates(self, handle, rates):
        rates.gpu = self._gpu(handle).utilization

    def nvmlDeviceGetTotalEnergyConsumption(self, handle, energy):
        energy.value = self._gpu(handle).millijoules

    def nvmlDeviceGetComputeRunningProcesses_v3(self, handle, count, entries):
        processes = self._gpu(handle).processes
        capacity, count.value = count.value, len(processes)
        if capacity < len(processes):
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for entry, (pid, used) in zip(entries or (), processes.items(), strict=False):
            entry.pid = pid
            entry.usedGpuMemory = pynvml.NVML_VALUE_NOT_AVAILABLE_ulonglong.value if used is None else used
        return None
