import platform

import numpy as np
import pynvml
import pytest

from edgenas.hardware import doctor
from tests.hardware.fake_nvml import FakeGpu, FakeNvml

SEEN_BY_TORCH = [doctor.TorchGpu("cuda:0", "Fake RTX", "1111")]


def get_findings(*arguments):
    return {finding.subject: finding for finding in doctor.examine_machine(*arguments)}


def mock_packages(monkeypatch, *packages):
    monkeypatch.setattr(doctor, "read_versions", lambda: dict.fromkeys(packages, "1.0"))


def test_versions_are_the_installed_ones():
    found = doctor.read_versions()
    assert (found["numpy"], found["python"]) == (np.__version__, platform.python_version())


def test_a_machine_without_the_optional_parts_is_healthy_and_told_how_to_get_them(monkeypatch):
    FakeNvml(monkeypatch).errors["nvmlInitWithFlags"] = pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
    mock_packages(monkeypatch, "onnxruntime")
    monkeypatch.setenv("PATH", "")
    found = get_findings([], None)
    assert all(finding.ok for finding in found.values())
    assert "CPUExecutionProvider" in found["ONNX Runtime"].found
    assert "edgenas[ray]" in found["Ray"].advice
    assert "OpenSSH" in found["ssh"].advice


def test_a_working_gpu_is_shown_with_its_free_memory(monkeypatch):
    FakeNvml(monkeypatch, FakeGpu())
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    mock_packages(monkeypatch, "onnxruntime")
    found = get_findings(SEEN_BY_TORCH, "12.8")
    assert found["GPU 0"] == ("GPU 0", "Fake RTX, 5GB free", True, "")
    assert found["NVML"].found == "driver 550.54, for CUDA up to 12.4"
    assert "onnxruntime-gpu" in found["ONNX Runtime"].advice


@pytest.mark.parametrize(
    ("torch_cuda", "cause"),
    [(None, "CPU-only"), ("13.0", "Update the NVIDIA driver"), ("12.8", "CUDA_VISIBLE")],
)
def test_a_gpu_that_torch_cannot_use_is_explained(monkeypatch, torch_cuda, cause):
    FakeNvml(monkeypatch, FakeGpu())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    gpu = get_findings([], torch_cuda)["GPU"]
    assert not gpu.ok
    assert cause in gpu.advice


@pytest.mark.parametrize(
    ("error", "devices", "fix"),
    [
        ("LIB_RM_VERSION_MISMATCH", [], "Reboot"),
        ("NO_PERMISSION", [], "access"),
        ("LIBRARY_NOT_FOUND", SEEN_BY_TORCH, "Reinstall"),
    ],
)
def test_a_broken_driver_is_a_fault(monkeypatch, error, devices, fix):
    FakeNvml(monkeypatch).errors["nvmlInitWithFlags"] = getattr(pynvml, f"NVML_ERROR_{error}")
    finding = get_findings(devices, "12.8")["NVML"]
    assert not finding.ok
    assert fix in finding.advice


def test_two_builds_of_onnx_runtime_are_a_fault(monkeypatch):
    mock_packages(monkeypatch, "onnxruntime", "onnxruntime-gpu")
    finding = get_findings([], None)["ONNX Runtime"]
    assert not finding.ok
    assert "pip uninstall onnxruntime onnxruntime-gpu" in finding.advice
