"""Diagnoses this machine's support for training and timing, with advice for each fault."""

import os
import platform
import shutil
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from typing import NamedTuple

import psutil
import pynvml

import edgenas
from edgenas.hardware import nvml
from edgenas.units import BYTES

# These all install the module `onnxruntime`.
_RUNTIMES = (
    "onnxruntime",
    "onnxruntime-gpu",
    "onnxruntime-directml",
    "onnxruntime-openvino",
    "onnxruntime-qnn",
)
_PACKAGES = ("torch", "onnx", *_RUNTIMES, "numpy", "scikit-learn", "pandas", "nvidia-ml-py", "ray")
_TORCH_PAGE = "https://pytorch.org/get-started/locally/"


class Finding(NamedTuple):
    """`ok` is false for a fault. Something optional that is absent is ok, with advice on how to get it."""

    subject: str
    found: str
    ok: bool = True
    advice: str = ""


class TorchGpu(NamedTuple):
    """A GPU that torch lists. Only a CUDA GPU has a `uuid`; `fault` is why it cannot train."""

    device: str
    name: str
    uuid: str | None
    fault: str | None = None


def read_versions() -> dict[str, str]:
    found = {"edgenas": edgenas.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def examine_machine(gpus: Sequence[TorchGpu], torch_cuda_version: str | None) -> list[Finding]:
    installed = read_versions()
    return [
        _examine_cpu(),
        *examine_gpus(gpus, torch_cuda_version),
        _examine_runtime(installed, any(gpu.uuid for gpu in gpus)),
        _describe_optional("ssh", shutil.which("ssh"), "For --remote, install the OpenSSH client."),
        _describe_optional("Ray", installed.get("ray"), "For --ray: pip install 'edgenas[ray]'"),
        Finding("Versions", ", ".join(f"{package} {version}" for package, version in installed.items())),
    ]


def examine_gpus(gpus: Sequence[TorchGpu], torch_cuda_version: str | None) -> list[Finding]:
    driver, nvml_finding = _examine_driver(any(gpu.uuid for gpu in gpus))
    findings = [_describe_gpu(gpu, driver) for gpu in gpus]
    return [*(findings or [_explain_missing_gpu(driver, torch_cuda_version)]), nvml_finding]


def _describe_optional(subject: str, found: str | None, advice: str) -> Finding:
    return Finding(subject, found) if found else Finding(subject, "not installed", advice=advice)


def _examine_cpu() -> Finding:
    # Unlike the standard library, loky allows for a container's CPU quota.
    from loky import cpu_count

    cores, memory = cpu_count(only_physical_cores=True), BYTES.format_value(psutil.virtual_memory().total)
    return Finding("CPU", f"{platform.machine()}, usable cores: {cores}, memory: {memory}")


def _examine_driver(has_gpu: bool) -> tuple[nvml.Driver | None, Finding]:
    try:
        driver = nvml.read_driver()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
            ok, advice = False, "The NVIDIA driver was updated while it was loaded. Reboot."
        elif error.value == pynvml.NVML_ERROR_NO_PERMISSION:
            ok, advice = False, "Give this user access to /dev/nvidia*, often through the group `video`."
        elif has_gpu:
            ok, advice = False, "Training works, without GPU readings or admission by free memory."
            advice += " Reinstall the NVIDIA driver; in a container, add the driver capability `utility`."
        else:
            ok, advice = True, ""
        return None, Finding("NVML", f"not available ({error})", ok, advice)
    return driver, Finding(
        "NVML", f"driver {driver.version}, for CUDA up to {driver.cuda[0]}.{driver.cuda[1]}"
    )


def _describe_gpu(gpu: TorchGpu, driver: nvml.Driver | None) -> Finding:
    subject = f"GPU {gpu.device.partition(':')[2]}"
    if gpu.fault:
        advice = f"Install a build of torch that supports it, or stop the programs that use it: {_TORCH_PAGE}"
        return Finding(subject, f"{gpu.name} cannot train: {gpu.fault.rstrip('.')}", False, advice)
    if (free := nvml.read_free_bytes(gpu.uuid)) is not None:
        return Finding(subject, f"{gpu.name}, {BYTES.format_value(free)} free")
    advice = "NVML does not report this GPU's memory. Set --max-gpu-memory." if driver else ""
    return Finding(subject, gpu.name, advice=advice)


def _explain_missing_gpu(driver: nvml.Driver | None, torch_cuda_version: str | None) -> Finding:
    if driver is None or not driver.gpu_count:
        advice = "If this machine has an NVIDIA GPU, install its driver; give a container --gpus all."
        return Finding("GPU", "none; training uses the CPU", advice=advice)
    if torch_cuda_version is None:
        advice = f"This torch is a CPU-only build. Install one with CUDA: {_TORCH_PAGE}"
    elif int(torch_cuda_version.split(".")[0]) > driver.cuda[0]:
        advice = (
            f"This torch needs CUDA {torch_cuda_version}. "
            f"Update the NVIDIA driver, or install torch for CUDA {driver.cuda[0]}: {_TORCH_PAGE}"
        )
    elif (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        advice = f"CUDA_VISIBLE_DEVICES={visible!r} may hide it. Unset that variable."
    else:
        advice = 'To see why, run: python -c "import torch; torch.cuda.init()"'
    return Finding("GPU", "an NVIDIA GPU that torch cannot use", False, advice)


def _examine_runtime(installed: dict[str, str], has_gpu: bool) -> Finding:
    subject = "ONNX Runtime"
    builds = [package for package in _RUNTIMES if package in installed]
    uninstall = f"pip uninstall {' '.join(builds or _RUNTIMES[:1])}"
    try:
        import onnxruntime
    except ImportError as error:
        return Finding(
            subject, f"does not load ({error})", False, f"{uninstall}, then pip install onnxruntime"
        )
    providers = onnxruntime.get_available_providers()
    found = ", ".join(providers)
    if len(builds) > 1:
        return Finding(
            subject, found, False, f"Its builds overwrite each other: {uninstall}, then install one."
        )
    if has_gpu and "CUDAExecutionProvider" not in providers:
        advice = f"Only to measure latency on the GPU: {uninstall}, then pip install onnxruntime-gpu"
        return Finding(subject, found, advice=advice)
    return Finding(subject, found)
