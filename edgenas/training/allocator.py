"""Keeps the memory that one training step frees for the next step.

By default glibc returns it to the kernel, and the page faults that follow take up to a third of a step.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# mallopt's parameters, from malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
# The padding is the size of a thread's heap, which is then not unmapped when it is empty.
_TRAINING_OPTIONS = {_M_TRIM_THRESHOLD: 2**30, _M_TOP_PAD: 2**26, _M_MMAP_THRESHOLD: 2**28}
# The values that glibc's own adjustment ends at. It cannot be enabled again.
_DEFAULT_OPTIONS = {_M_TRIM_THRESHOLD: 2**26, _M_TOP_PAD: 2**17, _M_MMAP_THRESHOLD: 2**25}
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    _set_options(_TRAINING_OPTIONS)
    try:
        yield
    finally:
        _set_options(_DEFAULT_OPTIONS)
        if _LIBC:
            _LIBC.malloc_trim(0)


def _set_options(options: dict[int, int]) -> None:
    if _LIBC:
        for parameter, value in options.items():
            _LIBC.mallopt(parameter, value)
