"""Runs a training step as one CUDA graph, since launching a small kernel takes longer than running it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

import torch

WARM_UP_STEPS = 2


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One stream for each GPU, because cuBLAS allocates a workspace for every stream that it sees."""
    return torch.cuda.Stream(device)


class CudaGraphRunner:
    """Calls a step on fixed tensors: eagerly at first, then as a graph. If capture fails, it stays eager.

    It keeps no reference to the step. In a reference cycle the garbage collector would free the graph,
    perhaps while another is being captured, which CUDA forbids.
    """

    def __init__(self, device: torch.device) -> None:
        self.capture_error: str | None = None
        self._device = device
        self._call_count = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, step: Callable[[], None]) -> None:
        self._call_count += 1
        if self._device.type != "cuda":
            step()
        elif self._call_count <= WARM_UP_STEPS:
            self._warm_up(step)
        else:
            if self._call_count == WARM_UP_STEPS + 1:
                self._capture(step)
            (self._graph.replay if self._graph else step)()

    def _warm_up(self, step: Callable[[], None]) -> None:
        """cuDNN and cuBLAS initialize on first use, which they cannot do during capture."""
        stream, current = _get_capture_stream(self._device), torch.cuda.current_stream(self._device)
        stream.wait_stream(current)
        with torch.cuda.stream(stream):
            step()
        current.wait_stream(stream)

    def _capture(self, step: Callable[[], None]) -> None:
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        stream = _get_capture_stream(self._device)
        try:
            # The outer context restores the stream, which torch 2.11 does not do after a failure.
            with (
                torch.cuda.stream(stream),
                torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),
            ):
                step()
        except RuntimeError as error:
            self.capture_error = str(error.__context__ or error).partition("\n")[0]
            _abort_capture(stream.device_index, pool)
        else:
            self._graph = graph


def _abort_capture(device_index: int, pool: tuple[int, int]) -> None:
    """After a failure, torch 2.11 leaves the allocator and the random generator in capture mode."""
    with suppress(RuntimeError):  # Raised if torch has ended the allocation itself.
        torch._C._cuda_endAllocateToPool(device_index, pool)
        torch._C._cuda_releasePool(device_index, pool)
    generator = torch.cuda.default_generators[device_index]
    generator.graphsafe_set_state(generator.clone_state())
