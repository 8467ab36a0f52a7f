"""The kernel calls that run a program, and the memory that each needs."""

from collections import Counter
from math import prod
from typing import NamedTuple

from edgenas.backends.c.program import Layer, Program, Tensor, Window

TILE_PIXELS = 4
_FUSED_POOLS = (Window((2, 2), (2, 2)), Window((1, 2), (1, 2)))


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Axis(NamedTuple):
    """One spatial axis of a depthwise layer. Steps are the bytes between neighboring pixels."""

    input_size: int
    output_size: int
    input_step: int
    output_step: int
    kernel: int
    stride: int
    padding: int

    @property
    def padded_size(self) -> int:
        return max(self.padding + self.input_size, (self.output_size - 1) * self.stride + self.kernel)


class Call(NamedTuple):
    """A layer, with the addition or max pool that its kernel applies to each tile."""

    layer: Layer
    fused: Layer | None = None

    @property
    def kernel(self) -> str:
        layer = self.layer
        if layer.kind == "conv" and layer.inputs[0].pixel_count == 1 and layer.window == Window():
            return "linear"
        return "pool" if layer.kind in ("max_pool", "avg_pool", "mean") else layer.kind

    @property
    def residual(self) -> Tensor | None:
        if self.fused and self.fused.kind == "add":
            return next(each for each in self.fused.inputs if each is not self.layer.output)
        return None

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (*self.layer.inputs, self.residual) if self.residual else self.layer.inputs

    @property
    def output(self) -> Tensor:
        return (self.fused or self.layer).output

    @property
    def pool_size(self) -> tuple[int, int]:
        return self.fused.window.kernel if self.fused else (1, 1)

    @property
    def depth(self) -> int:
        """The length of a convolution's dot products, padded to whole words."""
        return round_up(prod(self.layer.window.kernel) * self.layer.inputs[0].channels, 4)

    @property
    def is_wide(self) -> bool:
        return self.layer.output.shape[1] >= self.layer.output.shape[0]

    @property
    def axes(self) -> tuple[Axis, Axis]:
        """A depthwise layer's outer axis, and its inner one, which is the longer."""
        source, output = self.layer.inputs[0], self.layer.output
        steps = [(each.shape[1] * each.channels, each.channels) for each in (source, output)]
        rows, columns = map(Axis, source.shape[:2], output.shape[:2], *steps, *self.layer.window)
        return (rows, columns) if self.is_wide else (columns, rows)

    @property
    def scratch_bytes(self) -> int:
        match self.kernel:
            case "linear":
                return 2 * self.depth
            case "conv":
                # The unfolded tile, then either one window as bytes or the tile's outputs.
                window_bytes = self.depth + 4 if self.layer.inputs[0].channels % 4 else 0
                tile_bytes = TILE_PIXELS * round_up(self.layer.output.channels, 2)
                return 2 * TILE_PIXELS * self.depth + max(window_bytes, tile_bytes)
            case "depthwise":
                outer, inner = self.axes
                return 2 * outer.padded_size * round_up(inner.padded_size, 2)
        return 0

    def list_overwritable_inputs(self) -> list[Tensor]:
        """Return the inputs whose memory the output may take, if no later call reads them."""
        layer, source = self.layer, self.layer.inputs[0]
        if self.kernel == "conv":
            is_pointwise = layer.window == Window() and self.pool_size == (1, 1)
            residuals = [self.residual] if self.residual and self.residual is not source else []
            return (
                [*residuals, source]
                if is_pointwise and self.output.channels <= source.channels
                else residuals
            )
        return [] if self.kernel in ("pool", "concat") else list(layer.inputs)


def schedule_calls(program: Program) -> list[Call]:
    reader_counts = Counter(tensor for layer in program.layers for tensor in layer.inputs)
    calls: list[Call] = []
    for layer in program.layers:
        is_fusable = layer.kind == "add" or (layer.kind == "max_pool" and layer.window in _FUSED_POOLS)
        last = calls[-1] if calls and calls[-1].kernel == "conv" and not calls[-1].fused else None
        if is_fusable and last and last.output in layer.inputs and reader_counts[last.output] == 1:
            calls[-1] = Call(last.layer, layer)
        else:
            calls.append(Call(layer))
    return calls


def list_kernels(calls: list[Call]) -> set[str]:
    return {call.kernel for call in calls} | {"add" for call in calls if call.residual}
