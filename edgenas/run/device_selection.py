"""Resolves --device to the devices that train, and says why a visible GPU is not among them."""

import re
from typing import NamedTuple

import torch

from edgenas.errors import InputError, make_unknown_name_error
from edgenas.hardware.doctor import TorchGpu, examine_gpus
from edgenas.training.device_check import find_device_fault
from edgenas.training.devices import get_device_name, get_gpu_uuid, list_gpus


class DeviceSelection(NamedTuple):
    devices: list[str]
    # For each visible GPU that is not used, the cause and the remedy.
    faults: list[str]


def select_devices(choice: str) -> DeviceSelection:
    """`auto` falls back to the CPU. Any other `choice` that has no usable GPU is an InputError."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", choice):
        raise make_unknown_name_error("device", choice, ["auto", "cpu", "cuda", "cuda:0", "mps"])
    if choice == "cpu":
        return DeviceSelection(["cpu"], [])
    listed = list_gpus()
    gpus = [inspect_gpu(device) for device in listed if choice in ("auto", device, device.split(":")[0])]
    usable = [gpu.device for gpu in gpus if not gpu.fault]
    findings = examine_gpus(gpus, torch.version.cuda) if gpus or not listed else []
    faults = [f"{each.subject}: {each.found}. {each.advice}" for each in findings if not each.ok]
    if not usable and choice != "auto":
        cause = " ".join(faults) or f"torch finds {', '.join(listed) or 'no GPU'}; run `edgenas doctor`"
        raise InputError(f"--device {choice}: {cause}")
    return DeviceSelection(usable or ["cpu"], faults)


def inspect_gpu(device: str) -> TorchGpu:
    fault = _find_missing_kernels(device) or find_device_fault(device)
    return TorchGpu(device, get_device_name(device), get_gpu_uuid(device), fault)


def _find_missing_kernels(device: str) -> str | None:
    """Names the usual fault, a GPU that is older than this build of torch supports."""
    if not device.startswith("cuda"):
        return None
    major, minor = torch.cuda.get_device_capability(device)
    built = [int(match[1]) for name in torch.cuda.get_arch_list() if (match := re.match(r"sm_(\d+)", name))]
    if 10 * major + minor >= (oldest := min(built, default=0)):
        return None
    return (
        f"its compute capability is {major}.{minor}, and this torch has kernels for {oldest / 10} and later"
    )
