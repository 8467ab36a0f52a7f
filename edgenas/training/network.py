"""DynamicNet: any graph of primitives as a torch module."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgenas.architecture.network import Network
from edgenas.architecture.primitives import NORM_EPSILON, Graph, Node
from edgenas.architecture.quantization import QuantizationParams, Ranges
from edgenas.specs import ModelSpec
from edgenas.training.devices import get_memory_format
from edgenas.training.frontend import make_frontend

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "relu6": F.relu6,
    "hswish": F.hardswish,
    "silu": F.silu,
    "gelu": F.gelu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


class Layer(nn.Module):
    """The tensors of one node."""

    weight: Tensor | None
    bias: Tensor | None

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__()
        shapes = graph.weight_shapes(node)
        for name in ("weight", "bias"):
            self.register_parameter(
                name, nn.Parameter(_initialize_tensor(node, name, shapes[name])) if name in shapes else None
            )
        if node.operator == "norm":
            self.mean = nn.Buffer(torch.zeros(node.channels))
            self.variance = nn.Buffer(torch.ones(node.channels))


def _initialize_tensor(node: Node, name: str, shape: tuple[int, ...]) -> Tensor:
    if node.operator == "periodic":
        return torch.randn(shape) * node.rate if name == "weight" else torch.rand(shape) * 2 * torch.pi
    if len(shape) == 1:
        return torch.full(shape, float(name == "weight"))
    weight = torch.randn(shape) * float(np.prod(shape[1:])) ** -0.5
    return weight.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else weight


class DynamicNet(nn.Module):
    """Takes what model.onnx takes, and gives its first output."""

    def __init__(self, graph: Graph, description: ModelSpec) -> None:
        super().__init__()
        self.graph, self.model_spec = graph, description
        self.frontend = make_frontend(description.input)
        names = graph.get_layer_names()
        self._layers = {node_id: Layer(graph, graph.nodes[node_id]) for node_id in names}
        self.layers = nn.ModuleDict({names[node_id]: layer for node_id, layer in self._layers.items()})
        for node in graph.list_output_nodes() if description.task.detects_outliers else ():
            self._layers[node.id].get_parameter("weight").data[description.task.outputs - 1] = 0
        self._last_reader = {source: node.id for node in graph.nodes for source in node.inputs}
        # When set, weights and activations are rounded as they are in the int8 model.
        self.grids: Mapping[int, QuantizationParams] = {}
        self.max_weight_level = 0
        # Threads that share a training would race to update the norms' running statistics.
        self.tracks_running_stats = True
        # While this is set, the statistics average that many batches, even outside training.
        self.measured_batches: int | None = None

    def forward(self, x: Tensor) -> Tensor:
        return self.apply_output_steps(self.body(self.frontend(x)))

    def apply_output_steps(self, x: Tensor, step_count: int | None = None) -> Tensor:
        dtype = getattr(torch, self.model_spec.task.output_dtype)
        for step in self.model_spec.task.list_output_steps()[:step_count]:
            if step.function == "affine":
                x = (x * x.new_tensor(step.scale)).to(dtype) + x.new_tensor(step.offset, dtype=dtype)
            else:
                x = (
                    x.softmax(dim=1)
                    if step.function == "softmax"
                    else (x + x.new_tensor(step.offset)).sigmoid()
                )
        return x

    def body(
        self,
        features: Tensor,
        observe: Callable[[Node, Tensor], None] | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Logits, or the standardised value, from the front end's output. `generator` drives dropout."""
        live: dict[int, Tensor] = {}
        x = (
            features.contiguous(memory_format=get_memory_format(features.device))
            if features.dim() == 4
            else features
        )
        for node in self.graph.nodes:
            if node.operator == "dropout":
                x = live[node.inputs[0]]
                if self.training:
                    kept = torch.rand(x.shape, device=x.device, generator=generator) >= node.rate
                    x = x * kept.to(x.dtype).div_(1 - node.rate)
            elif node.inputs:
                x = self._apply_node(node, *[live[source] for source in node.inputs])
            if node.inputs:
                live = {
                    source: value
                    for source, value in live.items()
                    if self._last_reader.get(source, 0) > node.id
                }
            if node.id in self.grids:
                scale, zero = self.grids[node.id]
                x = _round_straight_through((x / scale).clamp(-zero, 255 - zero)) * scale
            if observe:
                observe(node, x)
            live[node.id] = x
        return x

    def compute_member_logits(
        self, features: Tensor, generator: torch.Generator | None = None
    ) -> list[Tensor]:
        """One tensor, unless the network is an ensemble."""
        last, members = self.graph.nodes[-1], []
        if last.function != "mean":
            return [self.body(features, generator=generator)]
        self.body(features, lambda node, x: members.append(x) if node.id in last.inputs else None, generator)
        return members

    @torch.no_grad()
    def compute_output_inputs(self, features: Tensor) -> list[Tensor]:
        """Return what each output layer receives at inference."""
        inputs: dict[int, Tensor] = {}
        source_ids = [node.inputs[0] for node in self.graph.list_output_nodes()]
        self.eval().body(
            features, lambda node, x: inputs.update({node.id: x} if node.id in source_ids else {})
        )
        return [inputs[source_id] for source_id in source_ids]

    def layer(self, node: Node) -> Layer:
        return self._layers[node.id]

    def weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().contiguous().numpy().copy() for name, tensor in self.state_dict().items()}

    def to_network(self, ranges: Ranges | None = None) -> Network:
        return Network(self.graph, self.model_spec, self.weights(), ranges)

    @staticmethod
    def from_network(network: Network) -> "DynamicNet":
        with torch.random.fork_rng(devices=[]):
            net = DynamicNet(network.graph, network.model_spec)
        net.load_weights(network.weights)
        return net.eval()

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def _apply_node(self, node: Node, x: Tensor, *others: Tensor) -> Tensor:
        match node.operator:
            case "conv":
                return self._convolve(node, x)
            case "linear":
                return F.linear(x, self._get_weight(node), self.layer(node).bias)
            case "norm":
                layer, momentum = self.layer(node), 1 / (self.measured_batches or 10)
                mean, variance = (layer.mean, layer.variance) if self.tracks_running_stats else (None, None)
                by_batch = self.training or bool(self.measured_batches)
                scale = torch.ones_like(layer.mean) if layer.weight is None else layer.weight
                return F.batch_norm(x, mean, variance, scale, layer.bias, by_batch, momentum, NORM_EPSILON)
            case "activation":
                return _ACTIVATIONS[node.function](x)
            case "max_pool" | "avg_pool":
                return _pool(node, x)
            case "global_pool":
                # Unlike mean and amax, these give channels-last gradients, which the layers before need.
                return (F.max_pool2d if node.function == "max" else F.avg_pool2d)(x, x.shape[2:]).flatten(1)
            case "flatten":
                return x.flatten(1)
            case "unsqueeze":
                return x.transpose(1, 2)
            case "add":
                return torch.stack([x, *others]).mean(dim=0) if node.function == "mean" else x + others[0]
            case "scale":
                return x * (others[0][:, :, None, None] if node.dimensions else others[0])
            case "concat":
                return torch.cat([x, *others], dim=1)
            case "periodic":
                layer = self.layer(node)
                assert layer.weight is not None and layer.bias is not None
                return (x.unsqueeze(2) * layer.weight + layer.bias).cos().flatten(1)
        raise AssertionError(node.operator)

    def _convolve(self, node: Node, x: Tensor) -> Tensor:
        stride, padding = node.planar(node.stride, 1), node.planar(node.padding, 0)
        if x.is_cpu and node.groups > 1 and node.kernel > max(3, x.shape[3]):
            # With implicit padding, the gradient of a kernel wider than its input takes 10 times as long.
            x, padding = F.pad(x, (padding[1], padding[1], padding[0], padding[0])), (0, 0)
        settings = self._get_weight(node), self.layer(node).bias, stride, padding, 1, node.groups
        if x.is_cpu and node.groups > 1 and (node.stride > 1 or node.kernel > 3):
            # In bfloat16 these have no fast kernel for their gradients, and take up to 40 times as long.
            with torch.autocast("cpu", enabled=False):
                return F.conv2d(x.float(), *settings).to(x.dtype)
        return F.conv2d(x, *settings)

    def _get_weight(self, node: Node) -> Tensor:
        weight = self.layer(node).weight
        assert weight is not None
        if not self.grids:
            return weight
        # Folding a norm only rescales a channel, which leaves its rounded levels as they are here.
        scale = (
            weight.detach().abs().amax(dim=tuple(range(1, weight.dim())), keepdim=True)
            / self.max_weight_level
            + 1e-12
        )
        return _round_straight_through(weight / scale) * scale


def _pool(node: Node, x: Tensor) -> Tensor:
    kernel, stride = node.planar(node.kernel, 1), node.planar(node.stride, 1)
    padding = vertical, horizontal = node.planar(node.padding, 0)
    if node.operator == "max_pool":
        return F.max_pool2d(x, kernel, stride, padding)
    if node.padding and not x.is_cpu:
        # In torch 2.11, avg_pool2d's own padding gives wrong gradients for channels-last CUDA tensors.
        return F.avg_pool2d(F.pad(x, (horizontal, horizontal, vertical, vertical)), kernel, stride)
    return F.avg_pool2d(x, kernel, stride, padding)


def _round_straight_through(x: Tensor) -> Tensor:
    """Rounds, and lets the gradient through unchanged."""
    return x + (x.round() - x).detach()
