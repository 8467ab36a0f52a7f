"""What differs between training devices: the CPU, CUDA GPUs and Apple's MPS."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

# torch's allocators; the CPU allocator; cuBLAS, cuFFT and cuDNN 8; cuDNN 9; Metal.
_OUT_OF_MEMORY_MESSAGES = (
    *("out of memory", "can't allocate memory", "not enough memory"),
    *("alloc_failed", "allocation_failed", "invalid buffer size"),
)


def is_out_of_memory(error: Exception) -> bool:
    """Most allocators and libraries report it as a plain RuntimeError."""
    message = str(error).lower()
    return isinstance(error, MemoryError) or any(text in message for text in _OUT_OF_MEMORY_MESSAGES)


def list_gpus() -> list[str]:
    """Return the GPUs that torch reports, whether or not it can train on them."""
    # torch warns of a driver that is too old; the caller reports that, with the remedy.
    with warnings.catch_warnings(action="ignore"):
        has_cuda = torch.cuda.is_available()
    if has_cuda:
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["mps:0"] if torch.backends.mps.is_available() else []


def get_device_name(device: str) -> str:
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    return torch.backends.mps.get_name() if device.startswith("mps") else device


def get_gpu_uuid(device: str) -> str | None:
    """Return the UUID by which NVML knows `device`, or None if it is not a CUDA GPU."""
    return str(torch.cuda.get_device_properties(device).uuid) if device.startswith("cuda") else None


def get_available_bytes(device: torch.device) -> int:
    """Return the free dedicated memory of `device`. The CPU and MPS have none."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def limit_gpu_memory(device: str, limit_bytes: float) -> None:
    if device.startswith("cuda"):
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, limit_bytes / total), torch.device(device).index)
    elif device.startswith("mps"):
        torch.mps.set_per_process_memory_fraction(min(1.0, limit_bytes / torch.mps.recommended_max_memory()))


def release_cached_memory(device: str) -> None:
    if device.startswith(("cuda", "mps")):
        torch.get_device_module(device).empty_cache()


def synchronize_device(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


def get_memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is fastest, but on MPS its batch norm and pooling gradients have been wrong."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


@cache
def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the hardware has it. Emulated, it is many times slower than float32."""
    is_native = False
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device) >= (8, 0)
    elif device.type == "cpu":
        capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
        is_native = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if is_native else torch.float32


@contextmanager
def autocast_to(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Compute in `dtype`. Casts are not cached, since a CUDA graph must repeat them."""
    if dtype == torch.float32:
        yield
    else:
        with torch.autocast(device.type, dtype, cache_enabled=False):
            yield


@contextmanager
def fork_seeded_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Make `device` current, seed its generator and the CPU's, and restore the caller's state afterwards."""
    is_gpu = device.type in ("cuda", "mps")
    with (
        torch.cuda.device(device if device.type == "cuda" else -1),
        torch.random.fork_rng([device] if is_gpu else [], device_type=device.type if is_gpu else "cpu"),
    ):
        torch.default_generator.manual_seed(seed)
        if is_gpu:
            torch.get_device_module(device).manual_seed(seed)
        yield
