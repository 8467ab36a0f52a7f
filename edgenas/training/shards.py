"""Uses several cores by giving each a part of the batch.

torch's own threads split every operation and wait for each other by spinning. On small networks that scales
poorly, and it runs tens of times slower than one thread when another program holds a core.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch

# A smaller shard gives norms too little to measure, or is done before a thread has woken up.
_MIN_ROWS, _MIN_COST = 16, 2e7
_MAX_THREADS = 32


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def count_shards(cores: int, batch: int, compute_cost: float) -> int:
    return max(1, min(cores, _MAX_THREADS, batch // _MIN_ROWS, int(batch * compute_cost / _MIN_COST)))


def map_parallel[Part, Result](function: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """The first part runs in this thread, and each other in a thread of its own."""
    others = [_get_thread_pool().submit(function, part) for part in parts[1:]]
    return [function(parts[0]), *(other.result() for other in others)]


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_THREADS, "edgenas-shard", torch.set_num_threads, (1,))
