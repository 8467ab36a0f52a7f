"""What the rest of edgenas knows about a runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from edgenas.architecture.network import Network
from edgenas.architecture.primitives import Graph
from edgenas.architecture.quantization import QuantizationConfig
from edgenas.records import CostMetrics
from edgenas.specs import InputSpec, ModelSpec

MODEL_FILE = "model.onnx"
# The content of each exported file, by its path in the run directory. Every back end writes MODEL_FILE.
Files = Mapping[str, bytes]


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p95_ms: float
    # What loading and running the model adds to a process. Only a thorough timing on Linux has it.
    peak_memory_bytes: int | None
    runtime: str
    provider: str


class Parity(NamedTuple):
    max_abs: float
    # Each runtime and machine on which the test ran.
    runtimes: list[str]


class Predictor(Protocol):
    """Runs exported files on this machine. Inputs have the type and shape that MODEL_FILE takes."""

    model_spec: ModelSpec

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs that are scored: those of the task's first output step."""

    def compute_first_output(self, inputs: np.ndarray) -> np.ndarray: ...


class LatencyModel(Protocol):
    def predict(self, graph: Graph, input_spec: InputSpec, /) -> float:
        """Return milliseconds, front end included."""


class LatencyEstimate(NamedTuple):
    milliseconds: float
    # milliseconds * (1 + margin) must be within the budget.
    margin: float
    threads: int | None = None
    # The timings that the model was fitted to, and the fraction of the estimate that they do not cover.
    source: str | None = None
    unmeasured_fraction: float | None = None
    energy_millijoules: float | None = None


@runtime_checkable
class CalibratedLatencyModel(LatencyModel, Protocol):
    """A latency model whose margin depends on the network."""

    def estimate(self, graph: Graph, input_spec: InputSpec, /) -> LatencyEstimate: ...


class Backend(Protocol):
    """Is constructed as `Backend(target, remote, is_int8)`, which must be quick and connect to nothing."""

    quantization: QuantizationConfig
    # None: the latency on this target is unknown.
    latency_source: Literal["measured", "estimated"] | None
    # A candidate's latency times (1 + latency_margin) must be within the budget.
    latency_margin: float
    # Given where the cost model needs no timings from the run.
    latency_model: LatencyModel | None

    def connect(self) -> None:
        """Raise InputError if the device or a tool that the back end needs is unavailable."""

    def close(self) -> None: ...

    def format_latency_advice(self, target_name_or_path: str) -> str:
        """Say how to make the latency known, if `latency_source` is None."""

    def find_unsupported_operator(self, network: Network) -> str | None: ...

    def estimate_costs(self, graph: Graph, model_spec: ModelSpec) -> CostMetrics:
        """Return the costs other than latency, quickly: strategies call this for thousands of proposals."""

    def measure_costs(self, network: Network, thorough: bool = False) -> CostMetrics:
        """Return the costs of the exported files, other than latency. Only the thorough ones are reported."""

    def fit_latency_model(
        self, graphs: Sequence[Graph], milliseconds: Sequence[float], input_specs: Sequence[InputSpec]
    ) -> LatencyModel | None: ...

    def export(self, network: Network, batch: int | None = None) -> Files: ...

    def measure_latency(self, network: Network, thorough: bool = False) -> Timing | None:
        """Return None without a device. A quick timing screens candidates; a thorough one is reported."""

    def profile_blocks(self, network: Network) -> dict[int, float] | None:
        """Return each block's fraction of the latency. -1 is the front end; the last is the output layer."""

    def load_predictor(self, files: Files) -> Predictor: ...

    def check_parity(
        self, network: Network, files: Files, inputs: np.ndarray, expected: np.ndarray, on_device: bool
    ) -> Parity:
        """Raise CheckFailed unless `files` compute `network`, whose fp32 first output is `expected`."""


def estimate_latency(backend: Backend, graph: Graph, input_spec: InputSpec) -> LatencyEstimate | None:
    """Return None if `backend` has no latency model of its own."""
    if isinstance(model := backend.latency_model, CalibratedLatencyModel):
        return model.estimate(graph, input_spec)
    return LatencyEstimate(model.predict(graph, input_spec), backend.latency_margin) if model else None
