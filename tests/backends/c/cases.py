"""Networks that together use every kernel and front end, each compiled once."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.network import make_untrained_network
from edgenas.backends.c.lowering import lower_network
from edgenas.backends.c.predictor import CPredictor
from edgenas.backends.c.writer import write_sources
from edgenas.data.dataset import Rows
from edgenas.specs import AudioSpec, Column, ImageSpec, ModelSpec, SensorSpec, Spectrum, TableSpec
from edgenas.tasks.multi_label import MultiLabelClassification
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.int8 import measure_ranges
from edgenas.training.network import DynamicNet
from tests.samples import DESCRIPTIONS, VALUES, random_inputs

_COLUMNS = (
    Column("n", (), 3, 2, True, tail_scale=5.0, tail_limit=20.0),
    Column("c", ("x", "y", "z")),
    Column("m", (), -1, 0.5, offset=0.25),
)
_FLAGS = MultiLabelClassification("f1", labels=("a", "b"), threshold=(0.3, 0.8), priors=(-2.0, 0.5))
CASES = {
    "colour": (
        "conv(8,pool=max,act=hswish) res(8) mb(8,act=relu6) dense(3) res(7,s=2) res(7) norm gap",
        DESCRIPTIONS["colour"],
    ),
    "floats": (
        "conv(6,k=5,pool=max) sep(8,k=5) avgpool(k=3,s=1) skip(1) pool(k=3,s=2) sep(4,s=2) flatten norm",
        ModelSpec(ImageSpec(23, 13, 2, (110, 120), (50, 60), (23, 13), dtype="float32", limit=1.5), VALUES),
    ),
    "sensor": ("conv(8,k=5,pool=max) sep(8,k=9,s=2) mb(8,k=5) conv(16,k=2,s=2) gmp", DESCRIPTIONS["sensor"]),
    "audio": ("plane conv(8,s=2) sep(8) pool flatten", DESCRIPTIONS["audio"]),
    "speech": ("conv(8) gap", ModelSpec(AudioSpec(3000, 16000, 512, 256, 40), _FLAGS)),
    "vibration": (
        "conv(8) gap",
        ModelSpec(
            SensorSpec(2, 150, (0.1, -0.2), (0.2, 0.5), limit=2.5, spectrum=Spectrum(32, 24, 6)), VALUES
        ),
    ),
    "table": (
        "fc(8) resfc(8) dropout(0.5)",
        ModelSpec(TableSpec(_COLUMNS, dtype="float64"), replace(VALUES, output_dtype="float64")),
    ),
}


def make_inputs(input_spec):
    inputs = random_inputs(input_spec).astype(input_spec.dtype)
    if isinstance(input_spec, AudioSpec):
        tones = np.sin(np.arange(input_spec.samples) * np.linspace(0.05, 3, len(inputs))[:, None])
        inputs = (tones + inputs * np.geomspace(1e-3, 1, len(inputs))[:, None]) * np.hanning(
            input_spec.samples
        )
        inputs[1:4] *= np.array([0, 1e-5, 1e3])[:, None]
    elif not isinstance(input_spec, TableSpec):
        inputs = (inputs.T * np.linspace(0.1, 1, len(inputs))).T
    return inputs.astype(input_spec.dtype)


class Case:
    def __init__(self, text, model_spec):
        network = make_untrained_network(Architecture.parse(text).lower(model_spec), model_spec)
        network = replace(network, model_spec=model_spec)  # Restores the thresholds.
        self.inputs, self.task = make_inputs(model_spec.input), model_spec.task
        net, rows = DynamicNet.from_network(network).eval(), np.arange(len(self.inputs))
        data = DeviceDataset(Rows(self.inputs, np.zeros(len(rows), int)), model_spec, "cpu")
        with torch.no_grad():
            for _ in range(30):  # Norms that fit the data make the outputs depend on the inputs.
                net.train().body(data.features(rows))
            network = net.eval().to_network()
            self.features = data.features(rows).numpy()
            self.logits = net.body(data.features(rows)).numpy()
            self.outputs = net(torch.tensor(self.inputs)).numpy()
        self.program = lower_network(replace(network, ranges=measure_ranges(net, data, rows)))
        self.files = write_sources(self.program, model_spec)
        self.predictor = CPredictor(self.files, model_spec)
        self.host = self.predictor.run_stages(self.inputs)


@cache
def get_case(name):
    return Case(*CASES[name])
