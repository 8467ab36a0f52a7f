"""The fixed-point constants that TensorFlow Lite Micro derives from a model's scales."""

from math import floor, frexp
from typing import NamedTuple

import numpy as np

from edgenas.backends.c.program import Tensor

# The kernels shift right by 1 to MAX_SHIFT bits, so real multipliers must lie in this range.
MAX_SHIFT = 22
MIN_MULTIPLIER, MAX_MULTIPLIER = 1.01 * 2.0 ** -(MAX_SHIFT + 1), 0.495
_ADD_LEFT_SHIFT = 20


class Multiplier(NamedTuple):
    """The number mantissa / 2**(31 + shift)."""

    mantissa: int
    shift: int


def quantize_multiplier(value: float) -> Multiplier:
    fraction, exponent = frexp(value)
    mantissa = floor(fraction * 2**31 + 0.5)
    return Multiplier(2**30, -exponent - 1) if mantissa == 2**31 else Multiplier(mantissa, -exponent)


def narrow_mantissa(multiplier: Multiplier) -> int:
    """Return the mantissa rounded to 16 bits, as int16 kernels use it."""
    return min((multiplier.mantissa + 2**15) >> 16, 2**15 - 1)


def compute_add_multipliers(coarse: Tensor, fine: Tensor, output: Tensor) -> tuple[Multiplier, Multiplier]:
    """Return the multipliers of `fine` and of the sum. That of `coarse`, the larger scale, is one half."""
    common_scale = 2 * coarse.scale
    # One half needs a shift of 0, which the kernel lacks. This form gives the same products.
    half = Multiplier(2**31 - 1, 1)
    return (
        half if fine.scale == coarse.scale else quantize_multiplier(fine.scale / common_scale),
        quantize_multiplier(common_scale / (2**_ADD_LEFT_SHIFT * output.scale)),
    )


def compute_mean_multiplier(source: Tensor, output: Tensor) -> Multiplier:
    mantissa, shift = quantize_multiplier(source.scale / output.scale)
    extra_shift = source.pixel_count.bit_length() - 1
    return Multiplier((mantissa << extra_shift) // source.pixel_count, shift + extra_shift)


def compute_hswish_table(source: Tensor, output: Tensor) -> np.ndarray:
    """Return the output level of HARD_SWISH for each input level."""

    def multiply(values: np.ndarray, multiplier: Multiplier) -> np.ndarray:
        return (values * narrow_mantissa(multiplier) + 2**14) >> 15

    def shift_right(values: np.ndarray, shift: int) -> np.ndarray:
        if shift <= 0:
            return np.clip(values << -shift, -(2**15), 2**15 - 1)
        return (values + (1 << (shift - 1)) - (values < 0)) >> shift

    values, scale = (np.arange(256) - source.zero) * 128, np.float32(source.scale / 128)
    to_output = quantize_multiplier(float(scale / np.float32(output.scale)))
    to_gate = quantize_multiplier(float(scale / np.float32(3 / 32768)))
    gate = multiply(shift_right(values, min(to_gate.shift + 1, 0)), to_gate)
    gate = (shift_right(gate, max(to_gate.shift, -1)) + 2**15) >> 1
    products = np.trunc(gate * multiply(values, to_output) / 2**15).astype(np.int64)
    return np.clip(shift_right(products, to_output.shift) + output.zero, 0, 255)
