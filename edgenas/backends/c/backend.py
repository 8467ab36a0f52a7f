"""Generated C as a back end. A network without int8 ranges is exported as model.onnx alone."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np

from edgenas.architecture.network import Network
from edgenas.architecture.primitives import Graph
from edgenas.backends.base import Files, LatencyModel, Parity, Predictor, Timing
from edgenas.backends.c.build import Build
from edgenas.backends.c.cost_model import CycleModel, estimate_memory, list_call_features
from edgenas.backends.c.lowering import QUANTIZATION, lower_graph, lower_network
from edgenas.backends.c.processors import PROCESSORS
from edgenas.backends.c.project import make_test_inputs, write_project
from edgenas.backends.c.support import find_unsupported_operator
from edgenas.backends.c.toolchain import require_tools
from edgenas.backends.c.writer import HEADER_FILE, SOURCE_FILE, write_sources
from edgenas.backends.onnx.backend import OnnxBackend
from edgenas.errors import CheckFailed, InputError, make_unknown_name_error
from edgenas.hardware.target import Target
from edgenas.records import CostMetrics
from edgenas.specs import InputSpec, ModelSpec

# A target without a cpu is sized and checked as the Cortex-M that has no DSP and no floating point.
_PORTABLE_CPU = "cortex-m0plus"
_EMULATED_ROWS = 8
# The cost model's usual error against the emulator. A finalist beyond it is rejected before its training.
_COST_MODEL_MARGIN = 0.03


class CBackend:
    quantization = QUANTIZATION
    latency_margin = _COST_MODEL_MARGIN

    def __init__(self, target: Target, remote: str | None, is_int8: bool) -> None:
        if target.cpu and target.cpu not in PROCESSORS:
            raise make_unknown_name_error("cpu", target.cpu, PROCESSORS)
        if remote:
            raise InputError(f"--remote needs Linux and ssh, but {target.name} is a microcontroller")
        self._target, self._cpu = target, target.cpu or _PORTABLE_CPU
        self._cycle_model = (
            CycleModel(target.cpu, target.clock_mhz) if target.cpu and target.clock_mhz else None
        )
        self.latency_model: LatencyModel | None = self._cycle_model
        self.latency_source: Literal["measured", "estimated"] | None = (
            "estimated" if self._cycle_model else None
        )
        self._onnx = OnnxBackend(target, None, is_int8)
        # One network is sized, timed, exported and checked in turn, and is compiled once for all of these.
        self._create_build = lru_cache(maxsize=2)(Build)

    def connect(self) -> None:
        require_tools()

    def close(self) -> None:
        self._create_build.cache_clear()

    def format_latency_advice(self, target_name_or_path: str) -> str:
        return "Give it a cpu and clock_mhz"

    def find_unsupported_operator(self, network: Network) -> str | None:
        return find_unsupported_operator(network.graph) or self._onnx.find_unsupported_operator(network)

    def estimate_costs(self, graph: Graph, model_spec: ModelSpec) -> CostMetrics:
        costs = self._onnx.estimate_costs(graph, model_spec)
        costs.size_bytes, costs.ram_bytes = estimate_memory(graph, model_spec, self._cpu)
        costs.flash_bytes = costs.size_bytes
        return costs

    def measure_costs(self, network: Network, thorough: bool = False) -> CostMetrics:
        """Compiling and emulating take seconds, so a candidate gets the cost model's figures."""
        if not network.ranges:
            return OnnxBackend(self._target, None, is_int8=False).measure_costs(network)
        costs = self.estimate_costs(network.graph, network.model_spec)
        if thorough:
            build = self._build_network(network)
            emulator, profile = build.emulator, build.profile
            costs.size_bytes = costs.flash_bytes = emulator.flash_bytes
            costs.ram_bytes = emulator.static_ram_bytes + profile.stack_bytes
            costs.instruction_count = profile.instruction_count if self._target.cpu else None
        return costs

    def fit_latency_model(
        self, graphs: Sequence[Graph], milliseconds: Sequence[float], input_specs: Sequence[InputSpec]
    ) -> LatencyModel | None:
        return None

    def export(self, network: Network, batch: int | None = None) -> Files:
        """`batch` applies to model.onnx alone."""
        files = dict(self._onnx.export(network, batch))
        if not network.ranges:
            return files
        require_tools()
        from edgenas.backends.c.tflite import TFLITE_FILE, write_tflite

        program = lower_network(network)
        sources, inputs = (
            write_sources(program, network.model_spec),
            make_test_inputs(network.model_spec.input),
        )
        outputs = self._load_build(sources, network.model_spec).predictor.compute_first_output(inputs)
        return (
            files | sources | {TFLITE_FILE: write_tflite(program)} | write_project(sources, inputs, outputs)
        )

    def measure_latency(self, network: Network, thorough: bool = False) -> Timing | None:
        if not (self._cycle_model and network.ranges):
            return None
        cpu, clock_mhz = self._cycle_model
        milliseconds = self._build_network(network).profile.cycle_count / clock_mhz / 1e3
        method = f"clang -O2, emulated instructions and a cycle model of a {cpu} at {clock_mhz:g} MHz"
        return Timing(milliseconds, milliseconds, None, method, cpu)

    def profile_blocks(self, network: Network) -> dict[int, float] | None:
        if not (self._target.cpu and network.ranges):
            return None
        profile = self._build_network(network).profile
        calls, fractions = (
            list_call_features(lower_graph(network.graph), network.model_spec.input),
            defaultdict[int, float](float),
        )
        for (block, _), call in zip(calls, profile.calls, strict=True):
            fractions[block] += call.cycle_count / profile.cycle_count
        return fractions

    def load_predictor(self, files: Files) -> Predictor:
        onnx = self._onnx.load_predictor(files)
        return self._load_build(files, onnx.model_spec).predictor if SOURCE_FILE in files else onnx

    def check_parity(
        self, network: Network, files: Files, inputs: np.ndarray, expected: np.ndarray, on_device: bool
    ) -> Parity:
        """The difference that is returned is that of model.onnx's fp32 twin: all others must be 0."""
        onnx_parity = self._onnx.check_parity(network, files, inputs, expected, False)
        if not network.ranges:
            return onnx_parity
        require_tools()
        from edgenas.backends.c import parity
        from edgenas.backends.c.tflite import TFLITE_FILE

        if missing := [name for name in (SOURCE_FILE, HEADER_FILE, TFLITE_FILE) if name not in files]:
            raise CheckFailed(f"Parity failed: {missing[0]} is missing")
        task, build = network.model_spec.task, self._load_build(files, network.model_spec)
        host = build.predictor.run_stages(inputs)
        regenerated = self._build_network(network).predictor.compute_first_output(inputs)
        parity.require_equal(host.first_output, regenerated, SOURCE_FILE, "the network's weights")
        emulated_inputs = np.asarray(inputs[:_EMULATED_ROWS], network.model_spec.input.dtype)
        parity.check_emulated(build.emulator, emulated_inputs, host, task)
        runtimes = ["C on the training machine", f"an emulated {self._cpu} (the same bits)"]
        if parity.check_tflite(files[TFLITE_FILE], lower_network(network), host):
            runtimes.append("TensorFlow Lite Micro (the same bits)")
        onnx_outputs = self._onnx.load_predictor(files).compute_first_output(inputs)
        agreement = parity.describe_onnx_agreement(host, onnx_outputs, expected, task)
        return Parity(onnx_parity.max_abs, [*runtimes, f"ONNX Runtime ({agreement})"])

    def _load_build(self, files: Files, model_spec: ModelSpec) -> Build:
        return self._create_build(files[SOURCE_FILE], files[HEADER_FILE], model_spec, self._cpu)

    def _build_network(self, network: Network) -> Build:
        return self._load_build(write_sources(lower_network(network), network.model_spec), network.model_spec)
