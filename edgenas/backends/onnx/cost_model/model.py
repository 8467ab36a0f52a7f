"""Predicts latency from a graph, and fits the unit costs to timings."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Self, cast, get_args

from edgenas.architecture.primitives import Graph
from edgenas.backends.base import LatencyEstimate
from edgenas.backends.onnx.cost_model.conv_counts import Kernels
from edgenas.backends.onnx.cost_model.counts import count_operations
from edgenas.backends.onnx.cost_model.fit import CostFit, fit_costs
from edgenas.config import read_toml
from edgenas.errors import InputError
from edgenas.hardware.target import Calibration, UnitCosts
from edgenas.specs import InputSpec

# The number of timings from which the kernel family is identified.
_SELECTION_SAMPLES = 50


class CostModel:
    def __init__(self, costs: UnitCosts) -> None:
        self.costs, self.kernels = costs, cast(Kernels, costs.kernels)
        # Calibrations from version 0.1 lack these keys.
        self._nanoseconds = {"uncached_byte": 0.0, "uncached_linear_weight": 0.0} | costs.nanoseconds
        if (
            self.kernels not in get_args(Kernels)
            or self._nanoseconds.keys() != load_prior(self.kernels).keys()
        ):
            raise InputError("The target's calibration has the cost keys of another version; calibrate again")

    @classmethod
    def fit(
        cls,
        graphs: Sequence[Graph],
        milliseconds: Sequence[float],
        input_specs: Sequence[InputSpec],
        families: Sequence[Kernels] = get_args(Kernels),
    ) -> Self:
        """Fit the one of `families` that explains the timings best. Requires at least one timing."""

        def fit_family(kernels: Kernels, step: int = 1 + len(graphs) // _SELECTION_SAMPLES) -> CostFit:
            pairs = zip(graphs[::step], input_specs[::step], strict=True)
            counts = [count_operations(graph, input_spec, kernels) for graph, input_spec in pairs]
            return fit_costs(counts, [1e6 * each for each in milliseconds[::step]], load_prior(kernels))

        kernels = min(families, key=lambda each: fit_family(each).loss)
        return cls(UnitCosts(kernels=kernels, nanoseconds=fit_family(kernels, 1).costs))

    def predict(self, graph: Graph, input_spec: InputSpec) -> float:
        """Return milliseconds, front end included."""
        return sum(self.predict_terms(graph, input_spec).values())

    def predict_terms(self, graph: Graph, input_spec: InputSpec | None) -> dict[str, float]:
        """Return milliseconds by cost key."""
        nanoseconds, counts = self._nanoseconds, count_operations(graph, input_spec, self.kernels)
        return {key: 1e-6 * nanoseconds[key] * count for key, count in counts.items()}


class CalibratedCostModel(CostModel):
    def __init__(self, calibration: Calibration, threads: int) -> None:
        super().__init__(calibration.model)
        self._calibration, self._threads = calibration, calibration.threads or threads
        keys = calibration.measured_keys
        self._unmeasured_keys = set() if keys is None else self.costs.nanoseconds.keys() - set(keys)

    def estimate(self, graph: Graph, input_spec: InputSpec | None) -> LatencyEstimate:
        calibration, terms = self._calibration, self.predict_terms(graph, input_spec)
        milliseconds = sum(terms.values())
        fraction = sum([term for key, term in terms.items() if key in self._unmeasured_keys]) / milliseconds
        return LatencyEstimate(
            milliseconds,
            calibration.margin + (calibration.extrapolation_margin or 0) * fraction,
            self._threads,
            calibration.source or f"a calibration with {calibration.runtime} on {calibration.system}",
            fraction,
            calibration.watts and calibration.watts * milliseconds,
        )


@cache
def load_prior(kernels: Kernels) -> dict[str, float]:
    return read_toml(Path(__file__).with_name("prior_costs.toml"))["avx512" if kernels == "avx2" else kernels]
