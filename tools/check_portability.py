"""Runs models in another Python or runtime, and compares them with this Python's ONNX Runtime.

    python tools/check_portability.py old-venv/bin/python
    python tools/check_portability.py qemu-aarch64 -cpu cortex-a72 -L ROOT ROOT/usr/bin/python3
    python tools/check_portability.py --runtime openvino --run RUN other-venv/bin/python

That Python needs only numpy and the runtime. tools/arm_root.sh makes ROOT.
"""

import argparse
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import onnx
import portability_runner

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.network import Network
from edgenas.architecture.sampling import Sample, sample_networks
from edgenas.backends.onnx.device import TargetDevice
from edgenas.backends.onnx.writer import write_model
from edgenas.errors import InputError
from edgenas.hardware import probe
from edgenas.hardware.target import load_target
from edgenas.hardware.transports import InProcessTransport, ProbeExited, ProcessTransport
from edgenas.specs import AudioSpec, Column, ImageSpec, InputSpec, ModelSpec, SensorSpec, TableSpec
from edgenas.storage.run_directory import RunDirectory, read_arrays
from edgenas.tasks.anomaly import AnomalyDetection
from edgenas.tasks.classification import Classification
from edgenas.tasks.multi_label import MultiLabelClassification
from edgenas.tasks.regression import Regression

# As fractions of the largest output. In int8, x86 and ARM round a sum or an average that falls between two of
# the 256 levels differently.
TOLERANCES = {"fp32": 1e-4, "int8": 0.05}
ROWS = 3


class Case(NamedTuple):
    name: str
    kind: str
    precision: str
    model: onnx.ModelProto
    inputs: np.ndarray


def list_fixed_samples() -> Iterator[Sample]:
    """Yield the operators, front ends and output layers that random networks rarely or never have."""
    image = ImageSpec(12, 12, 3, (120.0,) * 3, (60.0,) * 3, (12, 12))
    float_image = replace(image, mean=(0.0,) * 3, std=(0.5,) * 3, dtype="float32", limit=1.5)
    sensor = SensorSpec(3, 40, (0.1,) * 3, (0.5,) * 3, limit=1.5)
    audio = AudioSpec(4000, 8000, 256, 128, 32, level=0.1)
    columns = (
        Column("empty", has_missing=True),
        Column("tail", tail_scale=3.0, tail_limit=8.0),
        Column("unused", is_used=False),
        Column("category", ("a", "b", "c")),
    )
    table, regression = TableSpec(columns), Regression("mse")
    for text, input_spec, task in (
        *((f"conv(8,pool=max,act={name}) flatten", image, regression) for name in ("hswish", "silu", "gelu")),
        ("conv(8,pool=max,act=hswish) flatten", sensor, regression),
        ("spectrum(128,64,16) conv(8) flatten", replace(sensor, length=512), regression),
        ("spectrum(128,256,12) conv(8) flatten", audio, regression),
        ("waveform conv(8,k=9,s=2) flatten", audio, regression),
        ("fc(8)", table, AnomalyDetection("auroc", labels=("normal", "anomaly"))),
        ("conv(8) avgpool(k=3,s=1) pool(k=3,s=1) flatten", image, regression),
        (
            "res(8,s=2) uib(8,16,pre=3,k=3) mb(8,act=relu6) dense(4) se branch(4,4) gmp",
            float_image,
            regression,
        ),
        ("ensemble(3) embed(4) fc(8,act=tanh) resfc(8) norm", table, regression),
        ("fc(8)", table, Classification("f1", labels=("0", "1"), threshold=0.3)),
        (
            "fc(8)",
            table,
            MultiLabelClassification("f1", labels=("a", "b"), threshold=(0.3, 0.6), priors=(0.1, -0.2)),
        ),
        ("fc(8)", replace(table, dtype="float64"), replace(regression, output_dtype="float64")),
    ):
        architecture = Architecture.parse(text)
        model_spec = ModelSpec(architecture.resolve_input_spec(input_spec), task)
        yield Sample(architecture, model_spec, architecture.lower(model_spec))


def make_random_model(sample: Sample, is_int8: bool, random: np.random.Generator) -> onnx.ModelProto:
    """Ranges are irregular, as after training: round ones would put many sums exactly between two levels."""
    weights, ranges = {}, {}
    for node in sample.graph.nodes:
        shapes = sample.graph.weight_shapes(node)
        if node.operator == "norm":
            shapes |= dict.fromkeys(("mean", "variance"), (node.channels,))
        for name, shape in shapes.items():
            is_scale = node.operator == "norm" and name in ("weight", "variance")
            deviation = (1.5 / np.prod(shape[1:])) ** 0.5 if len(shape) > 1 else 0.05
            weights[f"layers.{sample.graph.get_layer_names()[node.id]}.{name}"] = random.normal(
                is_scale, deviation, shape
            ).astype(np.float32)
        low, high = random.uniform(4, 6, 2)
        ranges[node.id] = (0.0 if node.function.startswith("relu") else -low, high)
    return write_model(Network(sample.graph, sample.model_spec, weights, ranges if is_int8 else None))


def make_random_inputs(input_spec: InputSpec, random: np.random.Generator) -> np.ndarray:
    shape = (ROWS, *input_spec.shape)
    if input_spec.dtype == "uint8":
        return random.integers(0, 256, shape, np.uint8)
    values = random.uniform(-1, 1, shape).astype(input_spec.dtype)
    if isinstance(input_spec, TableSpec):
        for index, column in enumerate(input_spec.columns):
            if column.categories:
                values[:, index] = random.integers(0, len(column.categories), ROWS)
        values[0, ::2] = np.nan
    return values


def make_random_cases(network_count: int, precisions: list[str]) -> Iterator[Case]:
    random = np.random.default_rng(0)
    for sample in chain(islice(sample_networks(seed=2), network_count), list_fixed_samples()):
        input_spec = sample.model_spec.input
        inputs = make_random_inputs(input_spec, random)
        # Both are always made, so that the weights do not depend on `precisions`.
        models = {
            precision: make_random_model(sample, precision == "int8", random) for precision in TOLERANCES
        }
        for precision in precisions:
            onnx.checker.check_model(models[precision], full_check=True)
            yield Case(str(sample.architecture), input_spec.kind, precision, models[precision], inputs)


def read_run_case(path: str) -> Case:
    directory = RunDirectory(path)
    if not (result := directory.read_result()):
        raise InputError(f"{path} has no exported model")
    inputs = read_arrays(directory.test_vectors)["input"]
    return Case(path, result.kind, result.precision, onnx.load(directory.model), inputs)


def run_on_device(device: TargetDevice, cases: list[Case]) -> tuple[str, list[np.ndarray | str]]:
    """Return the runtime's name, and each case's first output or error message."""
    outputs: list[np.ndarray | str] = []
    with device:
        for case in cases:
            try:
                outputs.append(device.run_model(case.model.SerializeToString(), case.inputs))
            except InputError as error:
                outputs.append(str(error))
        return f"{device.runtime} on {device.system}", outputs


def run_in_runtime(runtime: str, python: list[str], cases: list[Case]) -> tuple[str, list[np.ndarray | str]]:
    """As `run_on_device`, for OpenCV or OpenVINO."""
    with TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.onnx") for index in range(len(cases))]
        for path, case in zip(paths, cases, strict=True):
            onnx.save(case.model, path)
            np.savez(
                path.with_suffix(".npz"), inputs=case.inputs, output_name=case.model.graph.output[0].name
            )
        command = [*python, portability_runner.__file__, runtime, directory]
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            raise OSError(f"exit status {process.returncode}: {process.stderr[-300:]}")
        return process.stdout.partition("\n")[0], [
            error.read_text()
            if (error := path.with_suffix(".txt")).exists()
            else np.load(path.with_suffix(".npy"))
            for path in paths
        ]


def compute_difference(case: Case, output: np.ndarray | str, expected: np.ndarray) -> float:
    """Return it as a fraction of the largest expected output, and print it if it is over the tolerance."""
    if isinstance(output, str) or output.size != expected.size:
        difference, problem = np.inf, output if isinstance(output, str) else f"output shape {output.shape}"
    else:
        difference = np.abs(output.reshape(expected.shape) - expected).max() / np.abs(expected).max()
        problem = f"differs by {difference:.1e}"
    if not difference <= TOLERANCES[case.precision]:
        print(f"{case.precision} {case.kind} {case.name}: {problem}", file=sys.stderr)
    return difference


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--runtime", choices=["onnxruntime", *portability_runner.LOADERS], default="onnxruntime"
    )
    parser.add_argument("--networks", type=int, default=40, help="the number of random networks")
    parser.add_argument("--precision", choices=TOLERANCES, help="of the random networks; both by default")
    parser.add_argument("--run", action="append", help="check this run's model instead; may be repeated")
    parser.add_argument("python", nargs=argparse.REMAINDER, help="the command that starts the other Python")
    options = parser.parse_args()
    if not options.python:
        parser.error("name the other Python")
    target, precisions = load_target(), [options.precision] if options.precision else list(TOLERANCES)
    try:
        cases = list(
            map(read_run_case, options.run)
            if options.run
            else make_random_cases(options.networks, precisions)
        )
        if options.runtime == "onnxruntime":
            transport = ProcessTransport([*options.python, *probe.get_python_arguments()])
            other_name, outputs = run_on_device(TargetDevice(target, transport, "the other Python"), cases)
        else:
            other_name, outputs = run_in_runtime(options.runtime, options.python, cases)
    except InputError as error:
        parser.error(str(error))
    except (OSError, ProbeExited) as error:
        parser.error(f"the other Python failed: {error}")
    local_name, expected_outputs = run_on_device(TargetDevice(target, InProcessTransport()), cases)
    differences = defaultdict(list)
    for case, output, expected in zip(cases, outputs, expected_outputs, strict=True):
        assert not isinstance(expected, str), expected
        differences[case.kind, case.precision].append(compute_difference(case, output, expected))
    print(f"{other_name} against {local_name}\n")
    print("| Input | Precision | Networks | Failed | Largest difference |\n| --- | --- | --- | --- | --- |")
    failures = {
        key: sum(not each <= TOLERANCES[key[1]] for each in values) for key, values in differences.items()
    }
    for key, values in differences.items():
        print(f"| {' | '.join(key)} | {len(values)} | {failures[key]} | {np.max(values):.1e} |")
    return int(any(failures.values()))


if __name__ == "__main__":
    sys.exit(main())
