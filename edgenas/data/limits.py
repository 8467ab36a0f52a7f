"""Memory and disk limits, checked before data is allocated."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from edgenas.errors import InputError

_MAX_MEMORY_FRACTION = 1 / 3
_MAX_CACHE_BYTES = 100e9
# A compressed file may expand by this factor, or to this size if that is larger.
_MAX_EXPANSION, _MIN_EXPANDED_BYTES = 200, 500e6


def get_memory_limit() -> float:
    """Return the maximum bytes of one array: a third of the machine's memory or this process's limit."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    with suppress(AttributeError):  # Only Linux and FreeBSD have rlimit.
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return _MAX_MEMORY_FRACTION * min(limit for limit in limits if limit > 0)


def get_expansion_limit(path: Path) -> float:
    return min(max(_MAX_EXPANSION * path.stat().st_size, _MIN_EXPANDED_BYTES), _MAX_CACHE_BYTES)


def check_memory(byte_count: float, subject: str, advice: str) -> None:
    if byte_count > 1e8 and byte_count > (limit := get_memory_limit()):
        raise InputError(
            f"{subject} would take {byte_count / 1e9:.1f} GB, and the limit is a third of the memory, "
            f"{limit / 1e9:.1f} GB: {advice}"
        )


def check_disk(byte_count: float, directory: Path) -> None:
    if byte_count > (limit := min(shutil.disk_usage(directory).free, _MAX_CACHE_BYTES)):
        raise InputError(
            f"The decoded data needs {byte_count / 1e9:.1f} GB, and {limit / 1e9:.1f} GB is the limit for "
            f"{directory}: lower --input-size or --sample-rate, or give --out on a larger disk"
        )
