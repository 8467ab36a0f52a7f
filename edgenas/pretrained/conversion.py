"""Converts a timm model's feature extractor to an architecture and its weights."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from edgenas.architecture.architecture import Architecture, Block, make_block
from edgenas.architecture.primitives import NORM_EPSILON, Graph
from edgenas.errors import InputError
from edgenas.specs import ImageSpec, ModelSpec
from edgenas.tasks.regression import Regression
from edgenas.training.inheritance import inherit_weights
from edgenas.training.network import DynamicNet

_ACTIVATIONS = {"ReLU": "relu", "ReLU6": "relu6", "Hardswish": "hswish", "SiLU": "silu", "GELU": "gelu"}
_SPEC = ModelSpec(ImageSpec(224, 224, 3, (0,) * 3, (1,) * 3, (224, 224)), Regression("mse"))
_TOLERANCE = 0.01
SUPPORTED_FAMILIES = "MobileNet V2, V3 and V4 (conv), EfficientNet, LCNet, ResNet-18 and ResNet-34"


class _SourceBlock(NamedTuple):
    block: Block
    # Each convolution and its norm, in the order in which the block lowers.
    layers: list[tuple[Any, Any]]


@torch.no_grad()
def convert_timm_model(model: nn.Module, name: str) -> tuple[Architecture, dict[str, np.ndarray]]:
    """The classifier is left out. Each squeeze-and-excitation gate is folded away, in `model` too."""
    try:
        sources = list(_read_resnet(model) if hasattr(model, "layer1") else _read_mobilenet(model))
        architecture = Architecture.of([*(each.block for each in sources), make_block("gap")])
        graph, weights = architecture.lower(_SPEC), dict[str, np.ndarray]()
        convs = [
            (node, layer)
            for node_id, layer in graph.get_layer_names().items()
            if (node := graph.nodes[node_id]).operator == "conv"
        ]
        for (node, layer), (conv, norm) in zip(
            convs, (pair for each in sources for pair in each.layers), strict=True
        ):
            if (
                conv.weight.shape != graph.weight_shapes(node)["weight"]
                or conv.bias is not None
                or max(conv.dilation) > 1
            ):
                raise ValueError(layer)
            weights |= {
                f"layers.{layer}{key}": tensor.numpy() for key, tensor in _normalize_layer(conv, norm).items()
            }
        _check_features(model, graph, weights)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        raise InputError(
            f"{name} has layers that edgenas has no block for. It converts {SUPPORTED_FAMILIES}"
        ) from None
    return architecture, weights


def _check_features(model: Any, graph: Graph, weights: dict[str, np.ndarray]) -> None:
    """A model may differ from its family in ways that the readers do not see, such as a missing shortcut."""
    images, net = (
        torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)),
        DynamicNet(graph, _SPEC),
    )
    inherit_weights(net, weights)
    expected = model.forward_features(images).mean(dim=(2, 3))
    if not (net.compute_output_inputs(images)[0] - expected).norm() <= _TOLERANCE * expected.norm():
        raise ValueError


def _normalize_layer(conv: nn.Conv2d, norm: Any) -> dict[str, torch.Tensor]:
    """Give each filter unit norm, as Muon expects, and adjust the batch norm to compute what it did."""
    factor = 1 / conv.weight.flatten(1).norm(dim=1).clamp(min=1e-6)
    variance = norm.running_var * factor**2
    return {
        ".weight": conv.weight * factor.view(-1, 1, 1, 1),
        "_norm.weight": norm.weight
        * ((variance + NORM_EPSILON) / (norm.running_var + norm.eps)).sqrt()
        / factor,
        "_norm.bias": norm.bias.detach(),
        "_norm.mean": norm.running_mean * factor,
        "_norm.variance": variance,
    }


def _get_activation(module: nn.Module) -> str:
    return _ACTIVATIONS[type(module).__name__]


def _read_conv(conv: Any, norm: Any, activation: nn.Module) -> _SourceBlock:
    options = {"k": conv.kernel_size[0], "s": conv.stride[0], "act": _get_activation(activation)}
    return _SourceBlock(make_block("conv", c=conv.out_channels, **options), [(conv, norm)])


def _read_resnet(model: Any) -> Iterator[_SourceBlock]:
    yield _read_conv(model.conv1, model.bn1, model.act1)
    yield _SourceBlock(make_block("pool", k=model.maxpool.kernel_size), [])
    for each in (*model.layer1, *model.layer2, *model.layer3, *model.layer4):
        if type(each).__name__ != "BasicBlock" or each.se:
            raise TypeError
        width, layers = each.conv2.out_channels, [(each.conv1, each.bn1), (each.conv2, each.bn2)]
        block = make_block("res", c=width, h=each.conv1.out_channels, s=each.conv1.stride[0])
        yield _SourceBlock(block, [*layers, *([tuple(each.downsample)] if each.downsample else [])])


def _read_mobilenet(model: Any) -> Iterator[_SourceBlock]:
    yield _read_conv(model.conv_stem, model.bn1, model.bn1.act)
    for each in (block for stage in model.blocks for block in stage):
        match type(each).__name__:
            case "ConvBnAct":
                yield _read_conv(each.conv, each.bn1, each.bn1.act)
            case "DepthwiseSeparableConv" if type(each.bn2.act) is nn.Identity:
                yield _read_inverted([(each.conv_dw, each.bn1), (each.conv_pw, each.bn2)], each, e=1)
            case "DepthwiseSeparableConv":
                yield _read_inverted([(each.conv_dw, each.bn1), (each.conv_pw, each.bn2)], each, "sep")
            case "InvertedResidual":
                layers = [(each.conv_pw, each.bn1), (each.conv_dw, each.bn2), (each.conv_pwl, each.bn3)]
                yield _read_inverted(layers, each, h=each.conv_pw.out_channels)
            case "UniversalInvertedResidual" if type(each.layer_scale) is nn.Identity:
                yield _read_universal(each)
            case _:
                raise TypeError
    # EfficientNet's last convolution comes before the pooling.
    if hasattr(model, "bn2"):
        yield _read_conv(model.conv_head, model.bn2, model.bn2.act)


def _read_inverted(
    layers: list[tuple[Any, Any]], source: Any, name: str = "mb", **options: int
) -> _SourceBlock:
    (depthwise, norm), (project, _) = layers[-2:]
    gate, source.se = source.se, nn.Identity()
    if type(gate) is not nn.Identity:
        # The norm's output is about Gaussian, which gives the gate's mean input without any data.
        quantiles = torch.special.ndtri(torch.linspace(0.005, 0.995, 100)).view(-1, 1)
        means = norm.act(norm.bias + norm.weight * quantiles).mean(dim=0).view(1, -1, 1, 1)
        project.weight *= gate.gate(gate.conv_expand(gate.act1(gate.conv_reduce(means))))
    window = {"k": depthwise.kernel_size[0], "s": depthwise.stride[0]}
    return _SourceBlock(
        make_block(name, c=project.out_channels, act=_get_activation(norm.act), **window, **options), layers
    )


def _read_universal(source: Any) -> _SourceBlock:
    parts = {
        name: part
        for name in ("dw_start", "pw_exp", "dw_mid", "pw_proj")
        if type(part := getattr(source, name)) is not nn.Identity
    }
    kernels = {
        key: parts[name].conv.kernel_size[0]
        for key, name in (("pre", "dw_start"), ("k", "dw_mid"))
        if name in parts
    }
    block = make_block(
        "uib",
        c=source.pw_proj.conv.out_channels,
        h=source.pw_exp.conv.out_channels,
        s=max(part.conv.stride[0] for part in parts.values()),
        act=_get_activation(source.pw_exp.bn.act),
        **kernels,
    )
    return _SourceBlock(block, [(part.conv, part.bn) for part in parts.values()])
