"""The form of ONNX that a target's runtime accepts."""

from typing import NamedTuple

from edgenas.architecture.quantization import QuantizationConfig


class Dialect(NamedTuple):
    opset: int = 17
    provider: str = "CPUExecutionProvider"
    # None: every operator.
    operators: tuple[str, ...] | None = None

    @property
    def is_nvidia(self) -> bool:
        """Whether TensorRT's rules apply. A file for CUDA follows them too, so that it runs on either.

        A uint8 input must feed a Cast, int8 activations are signed with zero point 0, and biases are float.
        """
        return self.provider in ("CUDAExecutionProvider", "TensorrtExecutionProvider")

    @property
    def quantization(self) -> QuantizationConfig:
        """Seven-bit weights: x86 processors without VNNI saturate on eight, and would disagree with ARM."""
        return QuantizationConfig(63, self.is_nvidia)

    def allows_workaround(self, *operators: str) -> bool:
        """Whether `operators` may replace a form that OpenCV or OpenVINO gets wrong."""
        return not self.is_nvidia and (self.operators is None or set(operators) <= set(self.operators))
