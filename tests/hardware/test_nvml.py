import os
import threading

import pynvml
import pytest

from edgenas.hardware import nvml
from edgenas.hardware.nvml import GpuMonitor, read_free_bytes
from edgenas.records import GpuReadings
from tests.hardware.fake_nvml import FakeGpu, FakeNvml

FULL = GpuReadings(
    name="Fake RTX",
    memory_bytes=300_000_000,
    memory_source="process",
    utilisation_percent=80,
    energy_joules=2.5,
)


@pytest.fixture(autouse=True)
def only_first_and_last_samples(monkeypatch):
    monkeypatch.setattr(nvml, "SAMPLE_SECONDS", 1000)


def monitor_workload(gpu, uuid="1111"):
    with GpuMonitor(uuid) as monitor:
        gpu.utilization = 80
        gpu.millijoules += 2500
    return monitor.readings


def test_reads_everything_and_shuts_down(monkeypatch):
    fake = FakeNvml(monkeypatch, gpu := FakeGpu())
    assert monitor_workload(gpu) == FULL
    assert fake.open_sessions == 0


def test_gpus_are_matched_by_uuid_with_or_without_its_prefix(monkeypatch):
    fake = FakeNvml(monkeypatch, FakeGpu(), FakeGpu(uuid="GPU-2222", used=4_000_000_000))
    assert read_free_bytes("1111") == 5_000_000_000
    assert read_free_bytes("2222") == read_free_bytes("GPU-2222") == 2_000_000_000
    assert read_free_bytes("3333") is None
    assert fake.open_sessions == 0


def test_a_peak_in_the_middle_is_kept(monkeypatch):
    fake = FakeNvml(monkeypatch, gpu := FakeGpu())
    monkeypatch.setattr(nvml, "SAMPLE_SECONDS", 0.001)
    sampled = threading.Semaphore(0)
    with GpuMonitor("1111") as monitor:
        gpu.processes = {os.getpid(): 900_000_000, 1: 2_000_000_000}
        fake.nvmlDeviceGetUtilizationRates = lambda *_: sampled.release()
        assert sampled.acquire(timeout=30) and sampled.acquire(timeout=30)
        gpu.processes = {os.getpid(): 1000, 1: 1000}
    assert monitor.readings.memory_bytes == 900_000_000


@pytest.mark.parametrize(
    "processes", [{os.getpid(): None}, {os.getpid() + 1: 5}, {}], ids=["windows", "container", "wsl"]
)
def test_memory_is_the_devices_where_the_process_is_not_listed(monkeypatch, processes):
    FakeNvml(monkeypatch, gpu := FakeGpu(processes=processes))
    readings = monitor_workload(gpu)
    assert (readings.memory_bytes, readings.memory_source) == (1_000_000_000, "device")


@pytest.mark.parametrize(
    "error", ["NOT_SUPPORTED", "NO_PERMISSION", "FUNCTION_NOT_FOUND", "GPU_IS_LOST", "UNKNOWN"]
)
@pytest.mark.parametrize(
    ("queries", "absent"),
    [
        (["TotalEnergyConsumption"], ["energy_joules"]),
        (["UtilizationRates"], ["utilisation_percent"]),
        (["MemoryInfo", "ComputeRunningProcesses_v3"], ["memory_bytes", "memory_source"]),
    ],
)
def test_an_unsupported_reading_is_absent_and_the_others_stay(monkeypatch, error, queries, absent):
    fake = FakeNvml(monkeypatch, gpu := FakeGpu())
    fake.errors = {f"nvmlDeviceGet{query}": getattr(pynvml, f"NVML_ERROR_{error}") for query in queries}
    assert monitor_workload(gpu) == FULL.model_copy(update=dict.fromkeys(absent))


def test_an_energy_counter_that_is_unchanged_is_unknown_and_not_zero(monkeypatch):
    FakeNvml(monkeypatch, FakeGpu())
    with GpuMonitor("1111") as monitor:
        pass
    assert monitor.readings.energy_joules is None


@pytest.mark.parametrize(
    "error", ["LIBRARY_NOT_FOUND", "DRIVER_NOT_LOADED", "NO_PERMISSION", "LIB_RM_VERSION_MISMATCH"]
)
def test_nothing_is_read_without_a_driver(monkeypatch, error):
    fake = FakeNvml(monkeypatch, gpu := FakeGpu())
    fake.errors["nvmlInitWithFlags"] = getattr(pynvml, f"NVML_ERROR_{error}")
    assert monitor_workload(gpu) is None
    assert read_free_bytes("1111") is None


@pytest.mark.parametrize("uuid", [None, "3333"])
def test_nothing_is_read_without_a_gpu(monkeypatch, uuid):
    FakeNvml(monkeypatch, gpu := FakeGpu())
    assert monitor_workload(gpu, uuid) is None


def test_an_error_in_the_block_passes_through(monkeypatch):
    fake = FakeNvml(monkeypatch, FakeGpu())
    with pytest.raises(KeyError), GpuMonitor("1111"):
        raise KeyError
    assert fake.open_sessions == 0


@pytest.mark.gpu
def test_a_real_gpu_is_found_by_the_uuid_that_torch_gives():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA gpu")
    uuid = str(torch.cuda.get_device_properties(0).uuid)
    with GpuMonitor(uuid) as monitor:
        block = torch.ones(500_000_000, dtype=torch.uint8, device="cuda:0")
    assert monitor.readings.memory_bytes >= block.nbytes
    assert 0 < read_free_bytes(uuid) < torch.cuda.get_device_properties(0).total_memory
