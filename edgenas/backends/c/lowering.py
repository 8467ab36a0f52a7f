"""Lowers a graph to an int8 program, with or without its weights."""

from dataclasses import replace
from math import prod

import numpy as np

from edgenas.architecture.fusion import FusedStep, fuse_graph
from edgenas.architecture.network import Network
from edgenas.architecture.primitives import Graph, Node
from edgenas.architecture.quantization import QuantizationConfig, compute_quantization_params
from edgenas.backends.c.fixed_point import MAX_MULTIPLIER, MIN_MULTIPLIER
from edgenas.backends.c.program import Filter, Layer, LayerKind, Program, Tensor, Window

QUANTIZATION = QuantizationConfig(max_weight_level=127)
# Two channels share each multiplication, which leaves one of them a sum of 24 bits. See kernels/dot.c.
MAX_WEIGHT_SUM = (2**23 - 1) // 255
_MAX_BIAS = 2**27
# The int16 logits cover this many times their calibrated range.
_LOGIT_HEADROOM = 8


def lower_graph(graph: Graph) -> Program:
    """Return a program with shapes alone, which suffices for costs."""
    return _Lowering(graph, None).run()


def lower_network(network: Network) -> Program:
    return _Lowering(network.graph, network).run()


class _Lowering:
    def __init__(self, graph: Graph, network: Network | None) -> None:
        self.graph, self.network, self.layers = graph, network, list[Layer]()
        self.ranges = (network and network.ranges) or {}
        self.params = compute_quantization_params(graph, self.ranges, QUANTIZATION) if network else {}
        # A series is stored time first, so the image that is made of it is transposed.
        self.is_transposed = any(node.operator == "unsqueeze" for node in graph.nodes)
        # For a flattened tensor, by node id: the graph's index of each stored value.
        self.orders: dict[int, np.ndarray] = {}

    def run(self) -> Program:
        tensors: dict[int, Tensor] = {}
        for step in fuse_graph(self.graph):
            node = step.node
            if node.operator != "linear" and node.inputs and node.inputs[0] in self.orders:
                self.orders[step.output] = self.orders[node.inputs[0]]
            output = self._lower_step(step, *[tensors[index] for index in node.inputs])
            tensors[step.output] = self._append_pool(step.pool, output) if step.pool else output
        return Program(tensors[0], self.layers)

    def _lower_step(self, step: FusedStep, *inputs: Tensor) -> Tensor:
        node, output = step.node, self._make_output(step)
        if not inputs:
            return output
        source = inputs[0]
        match node.operator:
            case "conv" | "linear":
                return self._append_conv(step, source, output)
            case "norm" if self.network:
                order = self.orders.get(node.id, slice(None))
                scale, shift = self.network.compute_affine(node)
                return self._append_affine(node, source, output, scale[order], shift[order])
            case "activation" if node.function == "hswish":
                return self._append(node, "hswish", inputs, _widen(output, source.scale / 64))
            case "norm" | "activation":
                return self._append_affine(node, source, output)
            case "max_pool" | "avg_pool":
                return self._append_pool(node, source)
            case "global_pool" if source.pixel_count == 1:
                return source
            case "global_pool" if node.function == "max":
                window = Window(source.shape[:2])
                return self._append(node, "max_pool", inputs, replace(source, shape=output.shape), window)
            case "global_pool":
                min_scale = source.scale / MAX_MULTIPLIER / 2 ** (source.pixel_count.bit_length() - 1)
                return self._append(node, "mean", inputs, _widen(output, min_scale))
            case "flatten" | "unsqueeze":
                if node.operator == "flatten" and self.network:
                    self.orders[node.id] = self._compute_flattened_order(self.graph.source(node))
                return self._append(node, "reshape", inputs, replace(source, shape=output.shape))
            case "add":
                min_scale = max(each.scale for each in inputs) / 256
                return self._append(node, "add", inputs, _widen(output, min_scale))
            case "concat":
                output = _widen(output, max(each.scale for each in inputs) / 32)
                parts = [
                    self._append_affine(node, each, replace(output, shape=each.shape)) for each in inputs
                ]
                return self._append(node, "concat", tuple(parts), output)
            case "dropout":
                return source
        assert not self.network, f"{node.operator} cannot be lowered"
        # Costs are also estimated for candidates that are rejected later. A table lookup stands in.
        return self._append(node, "hswish", inputs[:1], output)

    def _make_output(self, step: FusedStep) -> Tensor:
        channels, *sizes = step.node.shape
        height, width = [1, 1, *(sizes[::-1] if self.is_transposed else sizes)][-2:]
        shape = (height, width, channels)
        if step.output == self.graph.nodes[-1].id:
            largest = max(1.0, *map(abs, self.ranges.get(step.output, (0.0,))))
            return Tensor(shape, _round_to_float32(_LOGIT_HEADROOM * largest / 2**15), is_int16=True)
        if not self.network:
            # Only ReLU has a zero point of 0, for which the kernels are faster.
            return Tensor(shape, zero=0 if step.clamp or step.node.function.startswith("relu") else 128)
        scale, zero = self.params[step.output]
        return Tensor(shape, _round_to_float32(scale), zero)

    def _append_conv(self, step: FusedStep, source: Tensor, output: Tensor) -> Tensor:
        node, weights = step.node, None
        if self.network:
            weight, bias = self.network.fold_norm(step)
            if node.operator == "linear":
                weight = weight[:, self.orders.get(node.inputs[0], slice(None)), None, None]
            is_transposed = self.is_transposed and node.dimensions == 2
            weight = weight.transpose((0, 3, 2, 1) if is_transposed else (0, 2, 3, 1))
            weights, output = _quantize_filter(weight, bias, source, output)
        kind: LayerKind = "depthwise" if node.groups > 1 else "conv"
        return self._append(node, kind, (source,), output, _get_window(node), weights)

    def _append_affine(
        self,
        node: Node,
        source: Tensor,
        output: Tensor,
        scale: np.ndarray | float = 1.0,
        shift: np.ndarray | float = 0.0,
    ) -> Tensor:
        """Append a 1x1 depthwise layer, which also serves to change the quantization."""
        weights = None
        if self.network:
            weight, bias = (np.broadcast_to(each, source.channels) for each in (scale, shift))
            weights, output = _quantize_filter(weight.reshape(-1, 1, 1, 1), bias, source, output)
        return self._append(node, "depthwise", (source,), output, weights=weights)

    def _append_pool(self, node: Node, source: Tensor) -> Tensor:
        window = _get_window(node)
        height, width = (
            (size + 2 * padding - kernel) // stride + 1
            for size, kernel, stride, padding in zip(source.shape, *window, strict=False)
        )
        kind: LayerKind = "max_pool" if node.operator == "max_pool" else "avg_pool"
        return self._append(
            node, kind, (source,), replace(source, shape=(height, width, node.channels)), window
        )

    def _append(
        self,
        node: Node,
        kind: LayerKind,
        inputs: tuple[Tensor, ...],
        output: Tensor,
        window: Window | None = None,
        weights: Filter | None = None,
    ) -> Tensor:
        self.layers.append(Layer(kind, inputs, output, window or Window(), weights, node.block))
        return output

    def _compute_flattened_order(self, source: Node) -> np.ndarray:
        indices = np.arange(prod(source.shape)).reshape(source.shape)
        return (indices.T if self.is_transposed else np.moveaxis(indices, 0, -1)).ravel()


def _get_window(node: Node) -> Window:
    return Window(node.planar(node.kernel, 1), node.planar(node.stride, 1), node.planar(node.padding, 0))


def _round_to_float32(value: float) -> float:
    return float(np.float32(value))


def _widen(tensor: Tensor, min_scale: float) -> Tensor:
    """Return `tensor` with at least `min_scale`. A scale finer than its input's resolution gains nothing."""
    return replace(tensor, scale=_round_to_float32(max(tensor.scale, min_scale)))


def _quantize_filter(
    weight: np.ndarray, bias: np.ndarray, source: Tensor, output: Tensor
) -> tuple[Filter, Tensor]:
    """Return the filter and its output, with scales at which no accumulator or shift can overflow."""
    rows = weight.reshape(len(weight), -1).astype(np.float64)
    scale = np.maximum(
        np.abs(rows).max(axis=1) / QUANTIZATION.max_weight_level, np.abs(bias) / source.scale / _MAX_BIAS
    )
    output = _widen(output, source.scale * scale.max() / MAX_MULTIPLIER)
    scale = np.maximum(scale, MIN_MULTIPLIER * output.scale / source.scale).astype(np.float32)
    while True:
        levels = np.round(rows / scale[:, None])
        excess = np.maximum(levels.clip(min=0).sum(axis=1), -levels.clip(max=0).sum(axis=1)) / MAX_WEIGHT_SUM
        if excess.max() <= 1:
            break
        scale = np.where(excess > 1, scale * excess * 1.01, scale).astype(np.float32)
    bias_levels = np.round(bias / (source.scale * scale.astype(np.float64))).astype(np.int32)
    output = _widen(output, source.scale * float(scale.max()) / MAX_MULTIPLIER)
    return Filter(levels.astype(np.int8).reshape(weight.shape), scale, bias_levels), output
