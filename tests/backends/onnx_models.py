"""Small ONNX files such as other tools write."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

WEIGHTS = np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)


def parse_model(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> model {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def make_matmul_model(weights=WEIGHTS):
    rows, columns = weights.shape
    return parse_model(f"(float[N, {rows}] x) => (float[N, {columns}] y) {{ y = MatMul(x, w) }}", w=weights)


MATMUL_MODEL = make_matmul_model().SerializeToString()
