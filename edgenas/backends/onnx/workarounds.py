"""Equivalent forms of the operators that OpenCV or OpenVINO gets wrong. See tools/check_portability.py."""

from onnx import TensorProto

from edgenas.backends.onnx.builder import Builder


def get_batch_dimension_name(op: Builder, input_kind: str) -> str | None:
    """OpenCV 4 infers wrong shapes for pools if a 2-D input has a named dimension. Tables have no pools."""
    return None if input_kind == "audio" and op.dialect.allows_workaround() else "batch"


def write_nan_to_zero(op: Builder, x: str) -> str:
    """OpenCV 4 has no IsNaN. Only NaN differs from itself."""
    if op.dialect.allows_workaround("Equal"):
        return op("Where", op("Equal", x, x), x, op.add_constant(0))
    return op("Where", op("IsNaN", x), op.add_constant(0), x)


def write_nan_flags(op: Builder, x: str) -> str:
    """Return 1.0 where `x` is NaN, and 0.0 elsewhere."""
    is_nan = op("Not", op("Equal", x, x)) if op.dialect.allows_workaround("Not", "Equal") else op("IsNaN", x)
    return op("Cast", is_nan, to=TensorProto.FLOAT)


def write_average_pool(op: Builder, x: str, attributes: dict[str, tuple[int, ...]]) -> str:
    """OpenCV 4 ignores count_include_pad, so the padding is a Pad, which ONNX Runtime folds into the pool."""
    if any(attributes["pads"]) and op.dialect.allows_workaround("Pad"):
        x = op("Pad", x, op.add_integers([0, 0, *attributes["pads"][:2]] * 2))
        attributes = attributes | {"pads": (0, 0, 0, 0)}
    return op("AveragePool", x, count_include_pad=1, **attributes)


def write_hard_swish(op: Builder, x: str) -> str:
    """After a MaxPool, write the form that ONNX Runtime expands HardSwish to. See `separate_from_pool`."""
    if _is_max_pool_output(op, x) and op.dialect.allows_workaround("Mul", "HardSigmoid"):
        return op("Mul", x, op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
    return op("HardSwish", x)


def separate_from_pool(op: Builder, x: str) -> str:
    """Prepare `x` for an activation that is not monotonic.

    OpenVINO moves the activation of Conv, MaxPool, activation before the pool, which changes the result.
    It does not move it across two pools.
    """
    is_needed = _is_max_pool_output(op, x) and op.dialect.allows_workaround("MaxPool")
    return op("MaxPool", x, kernel_shape=(1, 1)) if is_needed else x


def _is_max_pool_output(op: Builder, x: str) -> bool:
    return any(node.op_type == "MaxPool" and node.output[0] == x for node in op.nodes)
