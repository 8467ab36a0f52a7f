"""Quantize and dequantize pairs, which ONNX Runtime turns into integer operators."""

import numpy as np

from edgenas.architecture.quantization import QuantizationParams
from edgenas.backends.onnx.builder import Builder


def write_qdq(op: Builder, x: str, params: QuantizationParams) -> str:
    scale = op.add_constant(params.scale)
    zero = (
        op.add_constant(params.zero - 128, np.int8)
        if op.dialect.is_nvidia
        else op.add_constant(params.zero, np.uint8)
    )
    return op("DequantizeLinear", op("QuantizeLinear", x, scale, zero), scale, zero)


def write_weights(
    op: Builder, weight: np.ndarray, bias: np.ndarray, input_params: QuantizationParams
) -> tuple[str, str]:
    """Write signed weights with a scale for each output channel, and the bias."""
    max_abs = np.abs(weight).reshape(len(weight), -1).max(axis=1)
    # A channel whose weights are near zero still needs a scale at which its bias fits int32.
    scale = np.maximum(
        max_abs / op.dialect.quantization.max_weight_level, np.abs(bias) / input_params.scale / 2**29 + 1e-12
    ).astype(np.float32)
    levels = op.add_constant(np.round((weight.T / scale).T), np.int8)
    weights = op(
        "DequantizeLinear",
        levels,
        op.add_constant(scale),
        op.add_constant(np.zeros(len(scale)), np.int8),
        axis=0,
    )
    if op.dialect.is_nvidia:
        return weights, op.add_constant(bias)
    bias_scale = scale * np.float32(input_params.scale)
    bias_levels = op.add_constant(np.round(bias / bias_scale), np.int32)
    return weights, op("DequantizeLinear", bias_levels, op.add_constant(bias_scale), axis=0)
