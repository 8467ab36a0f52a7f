"""Counts the operations of one convolution, which depend on the runtime's kernel family."""

from functools import lru_cache
from math import prod
from typing import Literal

from edgenas.specs import Shape

# The first two use the blocked (NCHWc) layout. "plain" uses im2col and a matrix product.
Kernels = Literal["avx512", "avx2", "plain", "int8"]
BLOCK_CHANNELS = {"avx512": 16, "avx2": 8, "plain": 0, "int8": 0}
# The number of operations, by cost key.
Counts = dict[str, float]


@lru_cache(maxsize=20_000)
def count_conv(
    input_shape: Shape, shape: Shape, kernel: int, stride: int, groups: int, kernels: Kernels
) -> tuple[Counts, bool, bool]:
    """Return the counts, which are shared and read-only, and whether the input and output are blocked."""
    block = BLOCK_CHANNELS[kernels]
    window = kernel ** (len(shape) - 1)
    counts: Counts = {"conv": 1, "weight": input_shape[0] // groups * shape[0] * window}
    is_narrow = groups == 1 and input_shape[0] < block
    if block and (is_narrow or input_shape[0] % 4 == 0):
        return counts | _count_blocked(input_shape, shape, kernel, stride, groups, block), not is_narrow, True
    if kernels == "int8":
        return counts | _count_channels_last(input_shape[0], shape, window, groups), False, False
    return counts | _count_im2col(input_shape[0], shape, window, stride, groups), False, False


def _count_channels_last(inputs: int, shape: Shape, window: int, groups: int) -> Counts:
    """Channel counts that are not a multiple of the vector width select slower kernels."""
    outputs, positions = shape[0], prod(shape[1:])
    if groups > 1:
        name = "odd_depthwise" if inputs % 16 else "depthwise"
        return {
            f"{name}_mac": inputs * positions * window,
            f"{name}_tap": positions * window,
            "depthwise_channel": inputs,
            "depthwise_output": inputs * positions,
        }
    name = "odd_conv" if inputs % 4 or outputs % 8 else "conv"
    return {
        f"{name}_mac": inputs * window * positions * -(-outputs // 16) * 16,
        f"{name}_read": inputs * window * positions * -(-outputs // 64),
        f"{name}_output": outputs * positions,
        f"{name}_tap": positions * window * (window > 1),
        "conv_weight": inputs * window * outputs,
        "conv_position": positions,
    }


def _count_im2col(inputs: int, shape: Shape, window: int, stride: int, groups: int) -> Counts:
    outputs, positions, rows = shape[0], prod(shape[1:]), prod(shape[1:-1])
    depth = inputs * window
    if groups > 1:
        # Some builds have a kernel for this case alone.
        name = "single_3x3" if (window, stride, len(shape)) == (9, 1, 3) else "single"
        return {
            f"{name}_mac": depth * positions,
            f"{name}_row": depth * rows,
            f"{name}_channel": inputs,
            "single_tap": depth,
            "single_output": inputs * positions,
            "single_strided": depth * positions * (stride > 1),
        }
    needs_im2col = window > 1 or stride > 1
    return {
        "product_mac": depth * outputs * -(-positions // 16) * 16,
        "product_read": depth * -(-positions // 16) * 16,
        "product_output": outputs * positions,
        "product_weight": depth * outputs,
        "unfold_element": depth * positions * needs_im2col,
        "unfold_row": depth * rows * needs_im2col,
        "unfold_strided": depth * positions * (stride > 1),
    }


def _count_blocked(
    input_shape: Shape, shape: Shape, kernel: int, stride: int, groups: int, block: int
) -> Counts:
    """These kernels process one row and four blocks of filters at a time, and each padded column alone."""
    blocks = -(-shape[0] // block)
    sets = -(-blocks // 4)
    rows, width = prod(shape[1:-1]), shape[-1]
    row_taps = sum(_count_taps(input_shape[1], rows, kernel, stride)) if len(shape) == 3 else 1
    columns = _count_taps(input_shape[-1], width, kernel, stride)
    inner = columns.count(kernel)
    edge_taps = sum(columns) - inner * kernel
    if groups > 1:
        return {
            "depthwise_mac": blocks * block * row_taps * inner * kernel,
            "depthwise_edge": blocks * row_taps * (width - inner) * kernel,
            "depthwise_row": blocks * rows,
            "depthwise_output": blocks * block * rows * width,
        }
    is_narrow = input_shape[0] < block
    passes = input_shape[0] if is_narrow else -(-input_shape[0] // block)
    depth = row_taps * (input_shape[0] if is_narrow else passes * block)
    if kernel == 1 and not is_narrow:
        return {
            "pointwise_mac": depth * width * blocks * block,
            "pointwise_read": depth * width * sets,
            "pointwise_output": rows * width * blocks * block,
            "pointwise_weight": passes * blocks * block * block * (rows if stride > 1 else 1),
        }
    name = "narrow" if is_narrow else "conv"
    return {
        f"{name}_mac": depth * inner * kernel * blocks * block,
        f"{name}_read": depth * inner * kernel * (blocks % 4 == 1),
        f"{name}_sweep": depth * kernel * sets * (inner // 6 + (inner % 6 + 2) // 3),
        f"{name}_edge": depth * edge_taps * sets,
        f"{name}_edge_mac": depth * edge_taps * blocks * block,
        f"{name}_row": rows * sets * passes,
        f"{name}_output": rows * width * blocks * block * passes,
    }


def _count_taps(size: int, count: int, kernel: int, stride: int) -> list[int]:
    """Return the number of kernel taps outside the padding, for each output along one axis."""
    padding = kernel // 2 if kernel % 2 else 0
    starts = range(-padding, count * stride - padding, stride)
    return [min(start + kernel, size) - max(start, 0) for start in starts]
