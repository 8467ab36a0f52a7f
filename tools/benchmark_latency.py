"""How well a calibration estimates networks that it has not seen, and what timing one candidate costs."""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_macs
from edgenas.architecture.frontend import count_frontend_macs
from edgenas.architecture.sampling import Sample, sample_networks
from edgenas.backends.onnx.calibration import MAX_NETWORKS, calibrate_device, write_sample
from edgenas.backends.onnx.cost_model.fit import fit_costs
from edgenas.backends.onnx.cost_model.model import CostModel
from edgenas.backends.onnx.device import TargetDevice, open_device
from edgenas.backends.onnx.offline import build_script, fit_measurements
from edgenas.hardware.target import Calibration, Precision, Target, load_target

CANDIDATE_MS = 0.3


def sample_unseen_networks(count: int) -> list[Sample]:
    known = {sample.architecture for sample in islice(sample_networks(seed=0), MAX_NETWORKS)}
    return list(islice((each for each in sample_networks(seed=1) if each.architecture not in known), count))


def estimate_from_macs(samples: list[Sample], measured: np.ndarray) -> np.ndarray:
    """A fixed cost plus a cost for each MAC. It is fitted to the networks it is scored on, to its favour."""
    macs = np.array([count_macs(each.graph) + count_frontend_macs(each.model_spec.input) for each in samples])
    prior = {"call": measured.min(), "each_mac": median(measured / macs)}
    costs = fit_costs([{"call": 1, "each_mac": count} for count in macs], list(measured), prior).costs
    return costs["call"] + costs["each_mac"] * macs


class Method(NamedTuple):
    calibrations: dict[Precision, Calibration]
    # The median latency of the reference model during the calibration.
    reference_ms: float


def calibrate_offline(target: Target, seconds: float) -> Method:
    with tempfile.TemporaryDirectory() as directory:
        script = Path(directory, "board.pyz")
        script.write_bytes(build_script(target, seconds, lambda fraction: None))
        print(f"The script is {script.stat().st_size / 1e6:.1f} MB")
        subprocess.run([sys.executable, "-I", script], cwd=directory, check=True, capture_output=True)
        timings = json.loads((path := script.with_suffix(".json")).read_text())["timings"]
        return Method(fit_measurements(target, path), median(each["reference_ms"] for each in timings))


def compare_estimates(device: TargetDevice, methods: dict[str, Method], samples: list[Sample]) -> None:
    """Estimates are scaled to the reference model's latency in this test, so that load cancels."""
    print("| Precision | Estimate | Within 10% | Median error | 95th percentile | Under estimate + margin |")
    print("| --- | --- | --- | --- | --- | --- |")
    for precision in methods["Direct"].calibrations:
        models = (write_sample(sample, precision, device.target) for sample in samples)
        measured, rows = np.array([device.measure_latency(model).median_ms for model in models]), []
        for method, (calibrations, reference_ms) in methods.items():
            calibration = calibrations[precision]
            predict = CostModel(calibration.model).predict
            estimates = np.array([predict(each.graph, each.model_spec.input) for each in samples])
            estimates *= median(device.reference_ms) / reference_ms
            coverage = (
                f"{np.mean(measured <= estimates * (1 + calibration.margin)):.1%} (+{calibration.margin:.1%})"
            )
            rows.append((f"{method}, {calibration.networks} networks", estimates, coverage))
        for name, estimates, coverage in (*rows, ("MACs only", estimate_from_macs(samples, measured), "")):
            errors = np.abs(estimates / measured - 1)
            statistics = (np.mean(errors <= 0.1), np.median(errors), np.percentile(errors, 95))
            print(
                f"| {precision} | {name} | {' | '.join(f'{each:.1%}' for each in statistics)} | {coverage} |"
            )


def compare_exporters(device: TargetDevice, candidates: list[Sample]) -> None:
    """Seconds from an architecture's text to its latency, by edgenas's writer and by PyTorch's exporter."""
    import torch

    from edgenas.training.network import DynamicNet

    def export_directly(sample: Sample) -> bytes:
        graph = Architecture.parse(sample.architecture.text).lower(sample.model_spec)
        return write_sample(sample._replace(graph=graph), "fp32", device.target)

    def export_through_torch(sample: Sample) -> bytes:
        graph = Architecture.parse(sample.architecture.text).lower(sample.model_spec)
        network = DynamicNet(graph, sample.model_spec).eval()
        example = torch.zeros(1, *sample.model_spec.input.shape, dtype=torch.uint8)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model.onnx")
            torch.onnx.export(network, (example,), path, external_data=False, verbose=False)
            return path.read_bytes()

    print("\n| Exporter | Seconds a candidate | Latency found |\n| --- | --- | --- |")
    for name, exporter in (("edgenas", export_directly), ("torch.onnx.export", export_through_torch)):
        exporter(candidates[0])  # Imports are paid once a search, so they are left out.
        seconds, latencies = [], []
        for sample in candidates:
            start = perf_counter()
            latencies.append(device.measure_latency(exporter(sample)).median_ms)
            seconds.append(perf_counter() - start)
        print(f"| {name} | {median(seconds):.3f} | {median(latencies):.3f} ms |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="host-cpu")
    parser.add_argument("--remote")
    parser.add_argument("--seconds", type=float, default=120, help="for the calibration")
    parser.add_argument("--networks", type=int, default=200, help="unseen ones to estimate")
    parser.add_argument(
        "--candidates", type=int, default=5, help="to time by both exporters; needs onnxscript"
    )
    options = parser.parse_args()

    target = load_target(options.target)
    if not (device := open_device(target, options.remote)):
        parser.error(f"{target.name} needs --remote")
    methods = {"Direct": Method(calibrate_device(device, options.seconds), median(device.reference_ms))}
    if target.is_host and not options.remote:
        methods["Script"] = calibrate_offline(target, options.seconds)
    samples = sample_unseen_networks(options.networks)
    estimate = CostModel(methods["Direct"].calibrations["fp32"].model).predict
    images = [sample for sample in samples if sample.model_spec.input.kind == "image"]
    images.sort(key=lambda sample: abs(estimate(sample.graph, sample.model_spec.input) - CANDIDATE_MS))
    with device:
        print(f"{device.system}, {device.runtime}, {len(samples)} unseen networks\n")
        compare_estimates(device, methods, samples)
        if options.candidates:
            compare_exporters(device, images[: options.candidates])


if __name__ == "__main__":
    main()
