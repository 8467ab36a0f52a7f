"""A network as plain arrays: what training hands to a back end."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from edgenas.architecture.fusion import FusedStep
from edgenas.architecture.primitives import NORM_EPSILON, Graph, Node
from edgenas.architecture.quantization import Ranges
from edgenas.specs import ModelSpec

# Keyed as DynamicNet's state is: "layers.<layer name>.<tensor>".
Weights = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Network:
    graph: Graph
    # After any resizing.
    model_spec: ModelSpec
    weights: Weights
    # The activation ranges, if the network is exported as int8.
    ranges: Ranges | None = None

    @cached_property
    def layer_names(self) -> dict[int, str]:
        return self.graph.get_layer_names()

    def get_tensor(self, node: Node, name: str) -> np.ndarray:
        return self.weights[f"layers.{self.layer_names[node.id]}.{name}"]

    def compute_affine(self, norm: Node) -> tuple[np.ndarray, np.ndarray]:
        """Return the scale and shift that `norm` applies at inference."""
        scale = 1 / np.sqrt(self.get_tensor(norm, "variance") + NORM_EPSILON)
        if norm.function == "scale":
            scale = scale * self.get_tensor(norm, "weight")
        return scale, self.get_tensor(norm, "bias") - self.get_tensor(norm, "mean") * scale

    def fold_norm(self, step: FusedStep) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight and bias of a convolution or linear layer, with its norm folded in."""
        node = step.node
        weight = self.get_tensor(node, "weight")
        bias = self.get_tensor(node, "bias") if node.bias else np.zeros(node.channels, np.float32)
        if not step.norm:
            return weight, bias
        scale, shift = self.compute_affine(step.norm)
        return (weight.T * scale).T, bias * scale + shift


def make_untrained_network(graph: Graph, model_spec: ModelSpec, is_int8: bool = False) -> Network:
    """Return a network with random weights, whose export has the size and latency of the trained one."""
    if model_spec.task.has_tuned_threshold:
        model_spec = replace(
            model_spec, task=replace(model_spec.task, threshold=model_spec.task.make_placeholder_threshold())
        )
    weights = {}
    for node_id, layer in graph.get_layer_names().items():
        node = graph.nodes[node_id]
        for name, shape in graph.weight_shapes(node).items():
            is_scale = name == "weight" and node.operator == "norm"
            deviation = np.float32(np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1)
            weights[f"layers.{layer}.{name}"] = np.resize(_get_noise(), shape) * deviation + is_scale
        if node.operator == "norm":
            weights[f"layers.{layer}.mean"] = np.zeros(node.channels, np.float32)
            weights[f"layers.{layer}.variance"] = np.ones(node.channels, np.float32)
    ranges = {node.id: (0.0 if node.function.startswith("relu") else -4.0, 4.0) for node in graph.nodes}
    return Network(graph, model_spec, weights, ranges if is_int8 else None)


@cache
def _get_noise() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(10_007, np.float32)
