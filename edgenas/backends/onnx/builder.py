"""Collects ONNX nodes and constants under names that say which block they belong to."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from edgenas.backends.onnx.dialect import Dialect


class Builder:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        # ONNX Runtime renames nodes after their outputs, so tensors carry the prefix too.
        self.prefix = "pre"

    def add_constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def add_integers(self, value: Any) -> str:
        return self.add_constant(value, np.int64)

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.prefix}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def reshape(self, x: str, *shape: int) -> str:
        """Keeps the batch dimension."""
        return self("Reshape", x, self.add_integers([0, *shape]))
