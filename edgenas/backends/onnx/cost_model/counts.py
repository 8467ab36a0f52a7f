"""Counts the operations of each kind that ONNX Runtime executes for a graph."""

from collections import defaultdict
from math import prod

from edgenas.architecture.frontend import count_frames, count_frontend_macs, is_clip_normalized
from edgenas.architecture.fusion import fuse_graph
from edgenas.architecture.primitives import Graph, Node
from edgenas.architecture.spectrum import plan_spectrum
from edgenas.backends.onnx.cost_model.conv_counts import BLOCK_CHANNELS, Counts, Kernels, count_conv
from edgenas.specs import ImageSpec, InputSpec, Shape, SignalSpec

# Weights beyond this count are evicted from a core's private cache between runs.
_CACHED_WEIGHTS = 200_000
# A node whose input and output exceed this size, that of a small core's L2 cache, waits for memory.
_CACHED_ACTIVATION_BYTES = 512 * 1024
_ACTIVATION_KEYS = {"relu": "piecewise", "relu6": "piecewise", "hswish": "piecewise", "gelu": "gelu"}


def count_operations(graph: Graph, input_spec: InputSpec | None, kernels: Kernels) -> Counts:
    """Return the counts by cost key. The front end is included if `input_spec` is given."""
    counts: Counts = defaultdict(float, call=1)
    # Whether each node's output is in the blocked (NCHWc) layout, by node ID.
    is_blocked = {0: False}
    for step in fuse_graph(graph)[1:]:
        for node in filter(None, (step.node, step.pool)):
            is_blocked[node.id] = is_blocked[step.output] = _add_node(
                counts, graph, node, is_blocked, kernels
            )
    linear_weights = counts.pop("linear_weight", 0)
    counts["uncached_weight"] = max(0, counts.pop("weight", 0) + linear_weights - _CACHED_WEIGHTS)
    # A linear layer uses each weight once, so no computation hides the time to load it.
    counts["uncached_linear_weight"] = max(0, linear_weights - _CACHED_WEIGHTS)
    if input_spec:
        counts |= _count_frontend(input_spec, graph.nodes[0].shape, "conv" in counts)
    return counts


def _add_node(
    counts: Counts, graph: Graph, node: Node, is_blocked: dict[int, bool], kernels: Kernels
) -> bool:
    """Add the operations of `node` to `counts`, and return whether its output is blocked."""
    operator, shape, input_shape = node.operator, node.shape, graph.source(node).shape
    block, elements, is_input_blocked = BLOCK_CHANNELS[kernels], prod(input_shape), is_blocked[node.inputs[0]]
    is_aligned = bool(block) and input_shape[0] % block == 0
    reads_blocked = writes_blocked = False
    if operator == "dropout":
        return is_input_blocked
    activation_bytes = (elements * len(node.inputs) + prod(shape)) * (1 if kernels == "int8" else 4)
    counts["uncached_byte"] += max(0, activation_bytes - _CACHED_ACTIVATION_BYTES)
    if operator == "conv":
        conv_counts, reads_blocked, writes_blocked = count_conv(
            input_shape, shape, node.kernel, node.stride, node.groups, kernels
        )
        for key, count in conv_counts.items():
            counts[key] += count
    elif operator == "linear":
        counts["linear"] += 1
        counts["linear_mac"] += input_shape[0] * -(-shape[0] // 16) * 16
        counts["linear_weight"] += input_shape[0] * shape[0]
    elif operator in ("max_pool", "avg_pool"):
        reads_blocked = writes_blocked = is_aligned
        reads = prod(shape) * node.kernel**node.dimensions
        counts["pool"] += 1
        if is_aligned or kernels == "int8":
            counts["pool_read"] += reads
            counts["pool_position"] += prod(shape[1:])
        else:
            counts["planar_pool_read"] += reads
            counts["planar_pool_row"] += prod(shape[:-1])
        counts["average_read"] += elements if operator == "avg_pool" else 0
    elif operator == "global_pool":
        reads_blocked = is_aligned and is_input_blocked
        counts[node.function] += 1
        counts[f"{node.function}_read"] += elements
    elif operator == "activation":
        reads_blocked = writes_blocked = is_input_blocked
        key = _ACTIVATION_KEYS.get(node.function, "smooth")
        counts[key] += 1
        counts[f"{key}_element"] += elements
    elif operator in ("add", "concat"):
        reads_blocked = writes_blocked = all(map(is_blocked.get, node.inputs)) and (
            is_aligned or operator == "add"
        )
        counts[operator] += 1
        counts[f"{operator}_element"] += prod(shape)
        if is_blocked[node.inputs[1]] and not writes_blocked:
            counts["reorder"] += 1
            counts["reorder_element"] += graph.nodes[node.inputs[1]].elements
    elif operator in ("scale", "periodic"):
        counts[operator] += 1
        counts[f"{operator}_element"] += prod(shape)
        counts[f"{operator}_channel"] += input_shape[0]
    else:
        counts["other"] += 1
        counts["other_element"] += elements
    if reads_blocked != is_input_blocked:
        counts["reorder"] += 1
        counts["reorder_element"] += elements
    return writes_blocked


def _count_frontend(input_spec: InputSpec, feature_shape: Shape, has_conv: bool) -> Counts:
    elements = prod(feature_shape)
    if isinstance(input_spec, ImageSpec):
        # Convolutions select the layout in which channels are standardized, and channels-last is slower.
        is_color = input_spec.channels > 1 and has_conv
        return {"image": 1, "image_element": elements, "colour_element": elements * is_color}
    if isinstance(input_spec, SignalSpec):
        standardization: Counts = {"sensor": 1, "sensor_element": prod(input_spec.shape)}
        if not input_spec.spectrum:
            return standardization
        # The keys' unit is format 1's front end. The multiples for a staged DFT were measured against it.
        call_factor, bin_factor = (
            (1, 1.0) if is_clip_normalized(input_spec) else (2, 0.75 * len(plan_spectrum(input_spec).stages))
        )
        return (standardization if input_spec.kind == "sensor" else {}) | {
            "audio": call_factor,
            "audio_mac": count_frontend_macs(input_spec),
            "audio_bin": bin_factor * count_frames(input_spec) * input_spec.spectrum.frame / 2,
        }
    return {"table": 1, "categories": elements != len(input_spec.columns), "table_feature": elements}
