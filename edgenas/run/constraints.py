"""Measures a candidate against the budgets and the target's operators, before any training."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.fusion import get_inference_signature
from edgenas.architecture.network import Network, make_untrained_network
from edgenas.backends.base import Backend, estimate_latency
from edgenas.records import CostMetrics, Rejection, RejectionReason
from edgenas.specs import ModelSpec
from edgenas.tuning.objective import compute_budget_usage

MAX_PARAMS = 200_000_000
# The latency model is pooled with a timing once it has been fitted to this many.
_MIN_POOLED_TIMINGS = 10


class ConstraintChecker:
    """`pools_latency` is for a reward that includes latency, which one noisy timing must not decide."""

    def __init__(
        self,
        backend: Backend,
        model_spec: ModelSpec,
        budgets: Mapping[str, float],
        is_int8: bool,
        pools_latency: bool = False,
    ) -> None:
        self.backend, self.model_spec, self.budgets, self.is_int8 = backend, model_spec, budgets, is_int8
        self.pools_latency = pools_latency
        self._timings: dict[str, float] = {}
        self._latencies: dict[Hashable, float] = {}
        self._latency_model, self._fitted_count = backend.latency_model, 0
        self._estimate_costs = lru_cache(maxsize=50_000)(
            lambda each: backend.estimate_costs(each.lower(model_spec), each.resolve_model_spec(model_spec))
        )
        self._estimate_latency = lru_cache(maxsize=50_000)(
            lambda each: estimate_latency(
                backend, each.lower(model_spec), each.resolve_input_spec(model_spec.input)
            )
        )

    def get_limits(self, architecture: Architecture) -> Mapping[str, float]:
        """Return the budgets that `architecture` is held to. That for latency excludes the margin."""
        if "latency_ms" not in self.budgets:
            return self.budgets
        estimate = self._estimate_latency(architecture) if self.backend.latency_model else None
        margin = estimate.margin if estimate else self.backend.latency_margin
        return {**self.budgets, "latency_ms": self.budgets["latency_ms"] / (1 + margin)}

    def make_untrained(self, architecture: Architecture) -> Network:
        model_spec = architecture.resolve_model_spec(self.model_spec)
        return make_untrained_network(architecture.lower(self.model_spec), model_spec, self.is_int8)

    def check(self, architecture: Architecture) -> tuple[CostMetrics, Rejection | None]:
        """Only a candidate that passes the other constraints is timed."""
        costs = self._estimate_costs(architecture).model_copy()
        if costs.params > MAX_PARAMS:
            return costs, self._check_limits(architecture, costs) or Rejection(
                reason=RejectionReason.TOO_SLOW_TO_TRAIN
            )
        network = self.make_untrained(architecture)
        if operator := self.backend.find_unsupported_operator(network):
            return costs, Rejection(reason=RejectionReason.UNSUPPORTED_OPERATOR, detail=operator)
        costs = self.backend.measure_costs(network)
        if self.backend.latency_model:
            costs.latency_ms = self.predict_latency(architecture)
        elif not self._check_limits(architecture, costs):
            costs.latency_ms = self._measure_latency(architecture, network)
        return costs, self._check_limits(architecture, costs)

    def estimate_budget_fraction(self, architecture: Architecture) -> float:
        """Return the fraction of the tightest budget, without exporting or running the model."""
        if not self.budgets:
            return 0.0
        costs = dict(self._estimate_costs(architecture).__dict__)
        if "latency_ms" in self.budgets:
            costs["latency_ms"] = self._timings.get(architecture.text) or self.predict_latency(architecture)
        return compute_budget_usage(costs, self.get_limits(architecture)).fraction

    def predict_latency(self, architecture: Architecture) -> float | None:
        if self.backend.latency_model and (estimate := self._estimate_latency(architecture)):
            return estimate.milliseconds
        graph, input_spec = (
            architecture.lower(self.model_spec),
            architecture.resolve_input_spec(self.model_spec.input),
        )
        return self._latency_model.predict(graph, input_spec) if self._latency_model else None

    def add_timings(self, timings: Sequence[tuple[str, float]]) -> None:
        """Refit the latency model each time that there are a quarter more timings."""
        self._timings |= timings
        if self.backend.latency_model or not ("latency_ms" in self.budgets or self.pools_latency):
            return
        for text, milliseconds in timings:
            self._latencies.setdefault(
                get_inference_signature(Architecture.parse(text).lower(self.model_spec)), milliseconds
            )
        if len(self._timings) > 1.25 * self._fitted_count:
            recent = {Architecture.parse(text): value for text, value in list(self._timings.items())[-300:]}
            self._latency_model = self.backend.fit_latency_model(
                [each.lower(self.model_spec) for each in recent],
                list(recent.values()),
                [each.resolve_input_spec(self.model_spec.input) for each in recent],
            )
            self._fitted_count = len(self._timings)

    def _check_limits(self, architecture: Architecture, costs: CostMetrics) -> Rejection | None:
        return compute_budget_usage(costs.__dict__, self.get_limits(architecture)).get_rejection(
            has_latency_margin=True
        )

    def _measure_latency(self, architecture: Architecture, network: Network) -> float | None:
        """Networks that are identical at inference are timed once."""
        signature = get_inference_signature(network.graph)
        if signature not in self._latencies and (timing := self.backend.measure_latency(network)):
            is_pooled = self.pools_latency and self._fitted_count >= _MIN_POOLED_TIMINGS
            predicted = (is_pooled and self.predict_latency(architecture)) or timing.median_ms
            self._latencies[signature] = (
                (timing.median_ms * predicted) ** 0.5 if is_pooled else timing.median_ms
            )
        return self._latencies.get(signature)
