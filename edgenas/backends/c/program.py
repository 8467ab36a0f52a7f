"""An int8 network in TensorFlow Lite's arithmetic. The C writer, model.tflite and the cost model read it."""

from dataclasses import dataclass, field
from math import prod
from typing import Literal, NamedTuple

import numpy as np

LayerKind = Literal["conv", "depthwise", "add", "max_pool", "avg_pool", "mean", "hswish", "concat", "reshape"]


@dataclass(frozen=True, eq=False)
class Tensor:
    """Values (level - zero) * scale, with levels from 0 to 255. The logits may be int16 instead."""

    # Height, width and channels.
    shape: tuple[int, int, int]
    scale: float = 1.0
    zero: int = 0
    is_int16: bool = False

    @property
    def pixel_count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def channels(self) -> int:
        return self.shape[2]

    @property
    def byte_count(self) -> int:
        return prod(self.shape) * (2 if self.is_int16 else 1)


class Window(NamedTuple):
    """Each field is (height, width). The padding after the input follows from the output's shape."""

    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)


class Filter(NamedTuple):
    # int8: output channels, height, width, and input channels (1 for a depthwise layer).
    weight: np.ndarray
    # float32 and int32, one for each output channel.
    scale: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True, eq=False)
class Layer:
    """ReLU and ReLU6 are the saturation of `output`, whose range starts at 0."""

    kind: LayerKind
    inputs: tuple[Tensor, ...]
    output: Tensor
    window: Window = field(default_factory=Window)
    # None in a program that was lowered without weights.
    filter: Filter | None = None
    block: int = 0


class Program(NamedTuple):
    input: Tensor
    layers: list[Layer]

    @property
    def output(self) -> Tensor:
        return self.layers[-1].output
