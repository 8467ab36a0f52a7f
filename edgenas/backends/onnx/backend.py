"""ONNX Runtime as a back end."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
from onnx import ModelProto, checker

from edgenas.architecture.costs import compute_peak_ram_bytes, count_depth, count_macs, count_params
from edgenas.architecture.frontend import count_frontend_macs
from edgenas.architecture.network import Network
from edgenas.architecture.primitives import Graph
from edgenas.backends.base import MODEL_FILE, Files, LatencyModel, Parity, Timing
from edgenas.backends.onnx.cost_model.model import CalibratedCostModel, CostModel
from edgenas.backends.onnx.device import TargetDevice, open_device
from edgenas.backends.onnx.dialect import Dialect
from edgenas.backends.onnx.predictor import OnnxPredictor
from edgenas.backends.onnx.writer import write_model
from edgenas.backends.parity import INT8_DEVICE_TOLERANCE, TOLERANCE, check_parity
from edgenas.errors import CheckFailed, InputError
from edgenas.hardware.target import Target, format_calibration_advice
from edgenas.records import CostMetrics
from edgenas.specs import InputSpec, ModelSpec

# Timings differ by a few percent from one process to the next.
_TIMING_MARGIN = 0.05


class OnnxBackend:
    def __init__(self, target: Target, remote: str | None, is_int8: bool) -> None:
        self._target, self._remote, self._is_int8 = target, remote, is_int8
        self._dialect = Dialect(target.opset, target.provider, target.operators)
        self._last_written: tuple[Network, ModelProto] | None = None
        self.quantization = self._dialect.quantization
        is_reachable = target.is_host or remote is not None
        calibration = None if is_reachable else target.calibration.get("int8" if is_int8 else "fp32")
        self.latency_source: Literal["measured", "estimated"] | None = (
            "measured" if is_reachable else "estimated" if calibration else None
        )
        self.latency_margin = calibration.margin if calibration else _TIMING_MARGIN
        self.latency_model: LatencyModel | None = (
            CalibratedCostModel(calibration, target.threads) if calibration else None
        )

    @cached_property
    def _device(self) -> TargetDevice | None:
        return open_device(self._target, self._remote)

    def connect(self) -> None:
        _ = self._device

    def close(self) -> None:
        if device := self.__dict__.pop("_device", None):
            device.close()

    def format_latency_advice(self, target_name_or_path: str) -> str:
        return format_calibration_advice(target_name_or_path)

    def find_unsupported_operator(self, network: Network) -> str | None:
        operators = self._target.operators
        nodes = self._write_model(network).graph.node if operators else []
        return next((node.op_type for node in nodes if node.op_type not in (operators or ())), None)

    def estimate_costs(self, graph: Graph, model_spec: ModelSpec) -> CostMetrics:
        params, bytes_per_value = count_params(graph), 1 if self._is_int8 else 4
        return CostMetrics(
            params=params,
            macs=count_macs(graph) + count_frontend_macs(model_spec.input),
            depth=count_depth(graph),
            size_bytes=params * bytes_per_value + len(graph.nodes) * (400 if self._is_int8 else 80) + 600,
            ram_bytes=compute_peak_ram_bytes(graph, model_spec.input, bytes_per_value),
        )

    def measure_costs(self, network: Network, thorough: bool = False) -> CostMetrics:
        costs = self.estimate_costs(network.graph, network.model_spec)
        return costs.model_copy(update={"size_bytes": self._write_model(network).ByteSize()})

    def fit_latency_model(
        self, graphs: Sequence[Graph], milliseconds: Sequence[float], input_specs: Sequence[InputSpec]
    ) -> LatencyModel | None:
        return CostModel.fit(graphs, milliseconds, input_specs)

    def export(self, network: Network, batch: int | None = None) -> Files:
        checker.check_model(model := write_model(network, self._dialect, batch))
        return {MODEL_FILE: model.SerializeToString()}

    def measure_latency(self, network: Network, thorough: bool = False) -> Timing | None:
        return (
            self._device.measure_latency(self._write_model(network).SerializeToString(), thorough)
            if self._device
            else None
        )

    def profile_blocks(self, network: Network) -> dict[int, float] | None:
        if not self._device:
            return None
        fractions = defaultdict[int, float](float)
        indices = {"pre": -1, "post": network.graph.nodes[-1].block}
        for node in self._device.profile_nodes(self._write_model(network).SerializeToString()):
            block = node.block or "pre"
            fractions[indices[block] if block in indices else int(block[1:])] += node.fraction
        return fractions

    def load_predictor(self, files: Files) -> OnnxPredictor:
        return OnnxPredictor(files[MODEL_FILE])

    def check_parity(
        self, network: Network, files: Files, inputs: np.ndarray, expected: np.ndarray, on_device: bool
    ) -> Parity:
        """An int8 file cannot match the network this closely.

        Its fp32 version is tested against the network, and the file against what the weights and ranges give.
        """
        task, difference = network.model_spec.task, 0.0
        if network.ranges:
            fp32 = self.load_predictor(self.export(replace(network, ranges=None)))
            difference = check_parity(fp32.compute_first_output, inputs, expected, task)
            expected = self.load_predictor(self.export(network)).compute_first_output(inputs)
        try:
            predictor = self.load_predictor(files)
        except InputError as error:
            raise CheckFailed(f"Parity failed: {error}") from None
        if predictor.model_spec != network.model_spec:
            raise CheckFailed(
                "Parity failed: the model's labels, threshold or input differ from the network's"
            )
        if task.threshold is not None and not predictor.has_scores:
            # A model in format 1 has only the probabilities, and leaves the threshold to its caller.
            positive = expected[:, [task.positive]]
            expected = np.where(np.arange(2) == task.positive, positive, 1 - positive)
        difference = max(difference, check_parity(predictor.compute_first_output, inputs, expected, task))
        runtimes = ["CPUExecutionProvider on the training machine"]
        is_other_runtime = self._remote or self._dialect.provider != Dialect().provider
        if on_device and is_other_runtime and (device := self._device):
            tolerance = INT8_DEVICE_TOLERANCE if network.ranges else TOLERANCE
            device_difference = check_parity(
                lambda batch: device.run_model(files[MODEL_FILE], batch), inputs, expected, task, tolerance
            )
            difference = difference if network.ranges else max(difference, device_difference)
            machine = "the remote device" if self._remote else "the training machine"
            runtimes.append(f"{self._dialect.provider} on {machine}")
        return Parity(difference, runtimes)

    def _write_model(self, network: Network) -> ModelProto:
        """A candidate is checked, sized and timed in turn, from one model."""
        if not self._last_written or self._last_written[0] is not network:
            self._last_written = network, write_model(network, self._dialect)
        return self._last_written[1]
