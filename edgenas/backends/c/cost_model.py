"""Cycles, flash and RAM from a graph's shapes, as linear models. tools/benchmark_mcu_costs.py fits them."""

import tomllib
from collections import Counter
from collections.abc import Mapping
from functools import cache
from math import log2, prod
from pathlib import Path
from typing import NamedTuple

from edgenas.architecture.frontend import count_frames, get_feature_shape, get_spectrum, get_table_layout
from edgenas.architecture.primitives import Graph
from edgenas.backends.c.frontend import count_scratch_bytes, get_frontend_name
from edgenas.backends.c.kernel_arguments import DepthwiseShape
from edgenas.backends.c.lowering import lower_graph
from edgenas.backends.c.memory import plan_memory
from edgenas.backends.c.program import Program
from edgenas.backends.c.schedule import TILE_PIXELS, Call, list_kernels, round_up, schedule_calls
from edgenas.specs import AudioSpec, InputSpec, ModelSpec, TableSpec

COEFFICIENTS_FILE = Path(__file__).with_name("cost_model.toml")
Features = Mapping[str, float]
# The steps in one pass of the assembly loop, and the weight words that a compiler keeps in registers.
_UNROLLED_STEPS, _WEIGHT_REGISTERS = 16, 4
_CONSTANT_BYTES_PER_CHANNEL = 12


class Coefficients(NamedTuple):
    cycles: Features
    code_bytes: Features
    # More than the largest underestimate of flash, and the deepest stack, among the networks of the fit.
    flash_margin_bytes: int
    stack_bytes: int


@cache
def load_coefficients(cpu: str) -> Coefficients:
    return Coefficients(**tomllib.loads(COEFFICIENTS_FILE.read_text())[cpu])


def apply_coefficients(coefficients: Features, features: Features) -> float:
    return sum([coefficients.get(name, 0.0) * value for name, value in features.items()])


class CycleModel(NamedTuple):
    cpu: str
    clock_mhz: float

    def predict(self, graph: Graph, input_spec: InputSpec, /) -> float:
        cycles = load_coefficients(self.cpu).cycles
        calls = list_call_features(lower_graph(graph), input_spec)
        return sum([apply_coefficients(cycles, features) for _, features in calls]) / self.clock_mhz / 1e3


def estimate_memory(graph: Graph, model_spec: ModelSpec, cpu: str) -> tuple[int, int]:
    """Return the bytes of flash and of RAM. Both err upward, so that a candidate still fits once compiled."""
    coefficients, program = load_coefficients(cpu), lower_graph(graph)
    calls = schedule_calls(program)
    code_bytes = apply_coefficients(coefficients.code_bytes, count_code_features(program, model_spec))
    plan = plan_memory(program.input, calls, count_scratch_bytes(model_spec.input))
    return (
        count_constant_bytes(program, model_spec) + round(code_bytes) + coefficients.flash_margin_bytes,
        plan.arena_bytes + coefficients.stack_bytes,
    )


def count_constant_bytes(program: Program, model_spec: ModelSpec) -> int:
    input_spec, names = model_spec.input, list(model_spec.task.labels)
    task = model_spec.task
    step_bytes = {"softmax": 0, "sigmoid": 4, "affine": 12 if task.output_dtype == "float64" else 8}
    total = task.outputs * sum([step_bytes[step.function] for step in task.list_output_steps()])
    if isinstance(input_spec, TableSpec):
        names += [column.name for column in input_spec.columns]
        layout = get_table_layout(input_spec)
        total += 16 * len(layout.numbers) + 4 * len(layout.flagged) + 8 * len(set(layout.category_columns))
        total += 8 * len(input_spec.columns) * (input_spec.dtype == "float64")
    elif not isinstance(input_spec, AudioSpec):
        total += input_spec.channels * (256 if input_spec.dtype == "uint8" else 8)
    if spectrum := get_spectrum(input_spec):
        total += 2 * spectrum.bands
    for call in schedule_calls(program):
        channels = call.layer.output.channels
        if call.kernel in ("conv", "linear"):
            total += round_up(channels, 2) * (call.depth + _CONSTANT_BYTES_PER_CHANNEL)
        elif call.kernel == "depthwise":
            total += channels * (prod(call.layer.window.kernel) + _CONSTANT_BYTES_PER_CHANNEL)
    return total + sum([len(name.encode(errors="replace")) + 5 for name in names])


def count_code_features(program: Program, model_spec: ModelSpec) -> Features:
    calls, input_spec = schedule_calls(program), model_spec.input
    features = Counter([f"{call.kernel}_calls" for call in calls])
    features.update([*list_kernels(calls), get_frontend_name(input_spec)])
    features["softmax"] = not model_spec.task.is_continuous
    features["fused_adds"] = sum([bool(call.residual) for call in calls])
    features["conv_with_pool"] = any(call.pool_size != (1, 1) for call in calls)
    features["several_convs"] = features["conv_calls"] > 1
    if spectrum := get_spectrum(input_spec):
        features["audio_window"] = spectrum.frame
        features["floats"] = input_spec.kind == "sensor"
    for shape in {DepthwiseShape.from_call(call) for call in calls if call.kernel == "depthwise"}:
        taps, inner = shape.outer.kernel * shape.inner.kernel, shape.inner
        features["depthwise_shapes"] += 1
        features["depthwise_taps"] += taps
        features["depthwise_tail_taps"] += taps * (inner.output_size % 2)
        features["depthwise_paired_taps"] += taps * (inner.output_size > 1)
        features["depthwise_copies"] += inner.input_size % 8 + 8 * (inner.input_size >= 8)
    return features


def list_call_features(program: Program, input_spec: InputSpec) -> list[tuple[int, Features]]:
    """Return the block index and the features of each call of a function named run_*, in order."""
    calls: list[tuple[int, Features]] = [(-1, _count_frontend_features(input_spec))]
    for call in schedule_calls(program):
        layer, name = call.layer, call.kernel
        if name == "concat":
            parts: list[Features] = [
                {"calls": 1, "pixels": each.pixel_count, "values": each.byte_count} for each in layer.inputs
            ]
        else:
            parts = [] if name == "reshape" else [{"calls": 1, **_count_call_features(call)}]
        calls += [(layer.block, {f"{name}_{key}": value for key, value in part.items()}) for part in parts]
    count = program.output.channels
    return [*calls, (program.layers[-1].block, {"output_calls": 1, "softmax_values": count * (count > 1)})]


def _count_frontend_features(input_spec: InputSpec) -> Features:
    if spectrum := get_spectrum(input_spec):
        frames = count_frames(input_spec)
        samples = frames * spectrum.frame
        return {
            "audio_frames": frames,
            "audio_samples": samples,
            "audio_butterflies": samples * log2(spectrum.frame),
            "audio_cells": frames * spectrum.bands,
            "audio_standardized_samples": samples * (input_spec.kind == "sensor"),
        }
    if isinstance(input_spec, TableSpec):
        layout = get_table_layout(input_spec)
        return {
            "table_numbers": len(layout.numbers),
            "table_flags": len(layout.flagged),
            "table_categories": len(set(layout.category_columns)),
            "table_codes": len(layout.category_codes),
        }
    name, count = get_frontend_name(input_spec), prod(input_spec.shape)
    channel_count = get_feature_shape(input_spec)[0]
    return {
        f"{name}_values": count,
        f"{name}_positions": count / channel_count,
        f"{name}_channels": channel_count,
    }


def _count_call_features(call: Call) -> Features:
    layer, output = call.layer, call.layer.output
    match call.kernel:
        case "conv":
            return _count_conv_features(call)
        case "depthwise":
            return _count_depthwise_features(call)
        case "linear":
            return {
                "inputs": call.depth,
                "products": call.depth * round_up(output.channels, 2),
                "int16_outputs" if output.is_int16 else "outputs": output.channels,
            }
        case "pool":
            kernel = (1, layer.inputs[0].pixel_count) if output.pixel_count == 1 else layer.window.kernel
            return {
                "pixels": output.pixel_count,
                "rows": output.byte_count * kernel[0],
                f"{layer.kind}_outputs": output.byte_count,
                "maxima" if layer.kind == "max_pool" else "sums": output.byte_count * prod(kernel),
            }
    return {"values": output.byte_count}


def _count_conv_features(call: Call) -> Features:
    source, output, (kernel, stride, padding) = call.layer.inputs[0], call.layer.output, call.layer.window
    sizes = [size * pool for size, pool in zip(call.output.shape, call.pool_size, strict=False)]
    # The windows that lie wholly inside the input, along each axis.
    interior = [
        max(0, min(size, (extent + pad - span) // step + 1) + -pad // step)
        for size, extent, span, step, pad in zip(sizes, source.shape, kernel, stride, padding, strict=False)
    ]
    pixels, pairs = prod(sizes), round_up(output.channels, 2) // 2
    tiles, border = round_up(pixels, TILE_PIXELS) // TILE_PIXELS, pixels - prod(interior)
    unfolding = "gathered" if source.channels % 4 else "direct"
    is_pooled = call.pool_size != (1, 1)
    staged_pixels = 0 if call.fused else pixels if output.channels % 2 else pixels % TILE_PIXELS
    return {
        "tiles": tiles,
        "tile_pairs": tiles * pairs,
        "signed_tile_pairs": tiles * pairs * (output.zero != 0),
        "tile_products": tiles * pairs * call.depth,
        "tile_loops": tiles * pairs * round_up(call.depth // 2 - 1, _UNROLLED_STEPS) // _UNROLLED_STEPS,
        "pixel_pairs": pixels * pairs,
        "pixel_products": pixels * pairs * call.depth,
        f"{unfolding}_pixels": pixels,
        f"{unfolding}_rows": pixels * kernel[0],
        f"{unfolding}_values": pixels * call.depth,
        f"{unfolding}_border_pixels": border,
        f"{unfolding}_border_values": border * call.depth,
        "pooled_pixels": call.output.pixel_count * is_pooled,
        "pooled_bytes" if output.channels % 4 else "pooled_words": pixels * output.channels * is_pooled,
        "added_tiles": tiles * bool(call.residual),
        "added_values": output.byte_count * bool(call.residual),
        "staged_values": staged_pixels * output.channels,
    }


def _count_depthwise_features(call: Call) -> Features:
    shape = DepthwiseShape.from_call(call)
    outer, inner, outputs = shape.outer, shape.inner, call.output.byte_count
    products = shape.list_products(0) + shape.list_products(1)
    weight_words = outer.kernel * len({tap for _, _, tap in products})
    return {
        "plane_bytes": call.scratch_bytes,
        "channels": shape.channels,
        "weight_words": shape.channels * weight_words,
        "input_lines": shape.channels * outer.input_size * (outer.input_size > 1),
        "output_lines": shape.channels * outer.output_size * (outer.output_size > 1),
        "inputs": call.layer.inputs[0].byte_count,
        "outputs": outputs,
        "signed_outputs": outputs * shape.is_signed,
        "taps": outputs * outer.kernel * inner.kernel,
        "products": outputs * outer.kernel * len(products),
        "input_words": outputs * outer.kernel * len({word for _, word, _ in products}),
        "spilled_words": outputs * max(0, weight_words - _WEIGHT_REGISTERS),
    }
