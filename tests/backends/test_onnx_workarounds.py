"""The forms written for OpenCV and OpenVINO. tools/check_portability.py runs them there."""

import numpy as np
import pytest

from edgenas.architecture.architecture import Architecture
from edgenas.backends.onnx.dialect import Dialect
from edgenas.backends.onnx.predictor import OnnxPredictor
from edgenas.backends.onnx.writer import write_model
from tests.backends.networks import train_net
from tests.samples import DESCRIPTIONS


@pytest.mark.parametrize(
    ("kind", "architecture", "added_operator"),
    [
        ("table", "fc(8)", "Equal"),
        ("grey", "conv(8) avgpool(k=3,s=1) flatten", "Pad"),
        ("sensor", "conv(8,pool=max,act=hswish) flatten", "HardSigmoid"),
    ],
)
def test_a_target_without_the_added_operator_gets_the_plain_form(kind, architecture, added_operator):
    net, data = train_net(Architecture.parse(architecture), DESCRIPTIONS[kind])
    network = net.to_network()
    plain = write_model(network, Dialect(operators=()))
    portable = write_model(network)
    plain_count, portable_count = (
        sum(node.op_type == added_operator for node in model.graph.node) for model in (plain, portable)
    )
    assert portable_count > plain_count
    expected, actual = (
        OnnxPredictor(each.SerializeToString())(data.rows.inputs) for each in (plain, portable)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)
