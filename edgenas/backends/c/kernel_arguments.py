"""The constants that each kernel reads, in the order and form in which it reads them."""

from math import prod
from typing import NamedTuple

import numpy as np

from edgenas.backends.c import fixed_point
from edgenas.backends.c.program import Filter, Layer, Tensor, Window
from edgenas.backends.c.schedule import Axis, Call, round_up


class DepthwiseShape(NamedTuple):
    """Layers of one shape share one function."""

    channels: int
    outer: Axis
    inner: Axis
    is_signed: bool

    @classmethod
    def from_call(cls, call: Call) -> "DepthwiseShape":
        return cls(call.output.channels, *call.axes, call.output.zero != 0)

    def list_products(self, output_index: int) -> list[tuple[str, int, int]]:
        """For one kernel row, return each product's function, input word, and weight word's first tap."""
        products, tap, kernel = [], 0, self.inner.kernel
        while tap < kernel:
            word, is_high = divmod(output_index * self.inner.stride + tap, 2)
            if is_high:
                products.append(("multiply_high_low", word, tap))
            elif tap + 1 < kernel:
                products.append(("multiply_both", word, tap))
                tap += 1
            elif tap and self.inner.stride % 2:
                # The other output already holds the last two taps in a register.
                products.append(("multiply_low_high", word, tap - 1))
            else:
                products.append(("multiply_low_low", word, tap))
            tap += 1
        return products


def pack_conv_weights(call: Call) -> list[tuple[np.ndarray, list[tuple[int, int, int]]]]:
    """Return each pair of output channels: weights as `even + 256 * odd`, then both channels' constants."""
    weight = _get_filter(call.layer).weight
    rows = np.zeros((round_up(len(weight), 2), call.depth), np.int32)
    rows[: len(weight), : weight[0].size] = weight.reshape(len(weight), -1)
    # UXTB16 splits four bytes into the even ones and the odd ones.
    rows = rows.reshape(len(rows), -1, 2, 2).swapaxes(2, 3).reshape(len(rows), -1)
    constants = [*_list_channel_constants(call.layer), (0, 0, 1)]
    return [
        (rows[index] + 256 * rows[index + 1], constants[index : index + 2])
        for index in range(0, len(rows), 2)
    ]


def pack_depthwise_weights(call: Call) -> dict[str, object]:
    weight = _get_filter(call.layer).weight[..., 0]
    taps = weight if call.is_wide else weight.swapaxes(1, 2)
    return {"taps": taps.ravel(), "constants": _list_channel_constants(call.layer)}


def describe_conv(call: Call) -> dict[str, object]:
    layer = call.layer
    (height, width, channels), kernel = layer.inputs[0].shape, layer.window.kernel
    return _describe_window(layer.inputs[0], layer.window, call.output) | {
        "output_channels": layer.output.channels,
        "output_zero": layer.output.zero,
        "depth": call.depth,
        "pool_height": call.pool_size[0],
        "pool_width": call.pool_size[1],
        "row_step": width * channels,
        "row_size": kernel[1] * channels,
        "max_y": height - kernel[0],
        "max_x": width - kernel[1],
    }


def describe_add(layer: Layer, first: Tensor) -> dict[str, object]:
    """`first` is the input that the kernel receives first."""
    fine, coarse = sorted(layer.inputs, key=lambda tensor: tensor.scale)
    to_common, to_output = fixed_point.compute_add_multipliers(coarse, fine, layer.output)
    return {
        "is_first_fine": first is fine,
        "fine_zero": fine.zero,
        "coarse_zero": coarse.zero,
        "output_zero": layer.output.zero,
        "fine_multiplier": to_common.mantissa,
        # Beyond 30 bits, every product rounds to 0.
        "fine_shift": min(to_common.shift, 30),
        "multiplier": to_output.mantissa,
        "shift": to_output.shift - 1,
    }


def describe_pool(layer: Layer) -> dict[str, object]:
    source, window = layer.inputs[0], layer.window
    if layer.kind == "mean" or (window.kernel == source.shape[:2] and window.padding == (0, 0)):
        # One long row takes fewer instructions than many short ones.
        source = Tensor((1, source.pixel_count, source.channels), source.scale, source.zero)
        window = Window(source.shape[:2])
    fields = _describe_window(source, window, layer.output) | {"mode": f"POOL_{layer.kind.upper()}"}
    if layer.kind == "mean":
        mantissa, shift = fixed_point.compute_mean_multiplier(source, layer.output)
        constants = (-2 * source.zero * prod(window.kernel), mantissa, shift - 1)
        fields |= {"constants": constants, "output_zero": layer.output.zero}
    return fields


def _describe_window(source: Tensor, window: Window, output: Tensor) -> dict[str, object]:
    """The order is that of window_t."""
    return {
        "window": (
            *source.shape,
            source.zero,
            *output.shape[:2],
            *window.kernel,
            *window.stride,
            *window.padding,
        )
    }


def _get_filter(layer: Layer) -> Filter:
    assert layer.filter
    return layer.filter


def _list_channel_constants(layer: Layer) -> list[tuple[int, int, int]]:
    """Return a channel_t for each output channel. The input's zero point is folded into the bias."""
    source, (weight, scales, biases) = layer.inputs[0], _get_filter(layer)
    biases = biases - source.zero * weight.reshape(len(weight), -1).sum(axis=1, dtype=np.int64)
    constants = []
    for scale, bias in zip(scales.tolist(), biases.tolist(), strict=True):
        multiplier = fixed_point.quantize_multiplier(source.scale * scale / layer.output.scale)
        if not 1 <= multiplier.shift <= (fixed_point.MAX_SHIFT if layer.output.zero else 31):
            raise ValueError(f"The kernels cannot shift by {multiplier.shift} bits")
        mantissa = fixed_point.narrow_mantissa(multiplier) if layer.output.is_int16 else multiplier.mantissa
        constants.append((2 * bias, mantissa, multiplier.shift - 1))
    return constants
