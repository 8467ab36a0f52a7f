"""Times random networks on a device and fits its cost model, so that searches can run without the device."""

import re
from collections.abc import Callable, Iterator, Sequence
from math import ceil
from time import monotonic
from typing import NamedTuple, get_args

import numpy as np

from edgenas.architecture.network import make_untrained_network
from edgenas.architecture.sampling import Sample, sample_networks
from edgenas.backends.onnx.cost_model.conv_counts import Kernels
from edgenas.backends.onnx.cost_model.model import CostModel
from edgenas.backends.onnx.device import TargetDevice, compute_drift
from edgenas.backends.onnx.dialect import Dialect
from edgenas.backends.onnx.writer import write_model
from edgenas.errors import InputError
from edgenas.hardware.target import Calibration, Precision, Target

# Fewer networks cannot estimate a 95th percentile, and more do not improve the fit.
MIN_NETWORKS, MAX_NETWORKS = 20, 1500
FOLDS = 5
# A precision is dropped after this many consecutive networks with an unsupported operator.
MAX_UNSUPPORTED = 200


class TimedNetwork(NamedTuple):
    sample: Sample
    milliseconds: float


def write_sample(sample: Sample, precision: Precision, target: Target) -> bytes | None:
    """Return the serialized model, or None if it has an operator that `target` does not support."""
    network = make_untrained_network(sample.graph, sample.model_spec, precision == "int8")
    model = write_model(network, Dialect(target.opset, target.provider))
    is_supported = not target.operators or {node.op_type for node in model.graph.node} <= {*target.operators}
    return model.SerializeToString() if is_supported else None


def generate_models(target: Target) -> Iterator[dict[Precision, tuple[Sample, bytes]]]:
    """Yield the next supported network for each precision that `target` supports."""
    streams = {precision: _generate_supported(target, precision) for precision in get_args(Precision)}
    while models := {precision: model for precision, each in streams.items() if (model := next(each, None))}:
        yield models
    raise InputError(f"The operators of {target.name} are too few for the networks that calibrate it")


def _generate_supported(target: Target, precision: Precision) -> Iterator[tuple[Sample, bytes]]:
    last_supported = 0
    for index, sample in enumerate(sample_networks(seed=0)):
        if model := write_sample(sample, precision, target):
            last_supported = index
            yield sample, model
        elif index - last_supported > MAX_UNSUPPORTED:
            return


def calibrate_device(
    device: TargetDevice, seconds: float, on_progress: Callable[[float], None] = lambda fraction: None
) -> dict[Precision, Calibration]:
    """`on_progress` receives the completed fraction."""
    timed: dict[Precision, list[TimedNetwork]] = {}
    start = monotonic()
    for count, models in enumerate(generate_models(device.target), 1):
        timed = {precision: timed.get(precision, []) for precision in models}
        for precision, (sample, model) in models.items():
            timed[precision].append(TimedNetwork(sample, device.measure_latency(model).median_ms))
        fraction = min(max((monotonic() - start) / seconds, count / MAX_NETWORKS), count / MIN_NETWORKS, 1.0)
        on_progress(fraction)
        if fraction == 1:
            break
    return {
        precision: fit_calibration(
            networks, device.runtime, device.system, compute_drift(device.reference_ms)
        )
        for precision, networks in timed.items()
    }


def fit_calibration(networks: Sequence[TimedNetwork], runtime: str, system: str, drift: float) -> Calibration:
    """The model is fitted to all `networks`, and its errors are cross-validated."""
    # Shuffled, because the kinds of input are cyclic and a fold must not hold all of one kind.
    folds = np.random.default_rng(0).permutation(len(networks)) % FOLDS
    models = [
        _fit_model([each for each, fold in zip(networks, folds, strict=True) if fold != held_out], system)
        for held_out in range(FOLDS)
    ]
    ratios = [
        milliseconds / models[fold].predict(sample.graph, sample.model_spec.input)
        for (sample, milliseconds), fold in zip(networks, folds, strict=True)
    ]
    errors = np.abs(1 / np.array(ratios) - 1)
    # The conformal quantile: a new network exceeds the ratio of this rank with probability 0.05 at most.
    rank = min(ceil(0.95 * (len(ratios) + 1)), len(ratios))
    return Calibration(
        runtime=runtime,
        system=system,
        networks=len(networks),
        median_error=round(float(np.median(errors)), 4),
        within_10_percent=round(float(np.mean(errors <= 0.1)), 4),
        margin=round(max(0.0, sorted(ratios)[rank - 1] - 1) + drift, 4),
        model=_fit_model(networks, system).costs,
    )


def _fit_model(networks: Sequence[TimedNetwork], system: str) -> CostModel:
    samples, milliseconds = zip(*networks, strict=True)
    input_specs = [sample.model_spec.input for sample in samples]
    # The blocked kernels are for x86. On ARM they could only fit noise.
    families = ("plain", "int8") if re.search("(?i)arm|aarch", system) else get_args(Kernels)
    return CostModel.fit([sample.graph for sample in samples], milliseconds, input_specs, families)
