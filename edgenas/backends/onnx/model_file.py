"""Serialized models to send to a device: any ONNX file, and the reference model for timings."""

from functools import cache
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import TensorProto, helper, numpy_helper

from edgenas.errors import InputError

# The size limit of a protocol buffer.
MAX_MODEL_BYTES = 2**31 - 1


def read_model(path: Path) -> bytes:
    """Return the model with its external weights embedded."""
    too_large = InputError(f"{path} is too large to measure (the limit is 2 GB with its weights)")
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise too_large
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise InputError(f"{path} is not an ONNX model, or is truncated") from None
    if not model.graph.output:
        raise InputError(f"{path} is not an ONNX model: it holds no graph")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"Cannot read the weights that {path} keeps in another file: {reason}") from None
    try:
        return model.SerializeToString()
    except (EncodeError, ValueError):
        raise too_large from None


@cache
def make_reference_model() -> bytes:
    """Return two small convolutions, which resemble a candidate and take tens of microseconds."""
    nodes = [helper.make_node("Conv", [x, "weights"], [y], pads=[1] * 4) for x, y in ("ab", "bc")]
    first, last = (helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, 16, 16, 16)) for name in "ac")
    weights = numpy_helper.from_array(np.full((16, 16, 3, 3), 0.01, np.float32), "weights")
    graph = helper.make_graph(nodes, "reference", [first], [last], [weights])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()
