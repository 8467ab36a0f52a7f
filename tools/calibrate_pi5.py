"""Fits the calibration in targets/raspberry-pi-5.toml, and measures the error of its method.

    python tools/calibrate_pi5.py TABLE.csv aarch64.json x86_64.json [--write]

TABLE.csv has the Raspberry Pi 5 rows for ONNX Runtime of github.com/roldebijvank/HW-NAS-Bench-360, with
the columns op0 to op5, channels, height, width, outputs, latency_ms and energy_mj. It states no license,
so it is not in this repository. tools/emulated_costs.py writes the two .json files.

The margins come from applying the same method to this machine, which must be an x86-64 with AVX2 or AVX-512.
"""

import argparse
import json
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from nas_bench_201 import build_graph, sample_cell_networks
from scipy.optimize import linprog

from edgenas.architecture.sampling import Sample, sample_networks
from edgenas.backends.onnx.calibration import write_sample
from edgenas.backends.onnx.cost_model.conv_counts import Counts
from edgenas.backends.onnx.cost_model.counts import count_operations
from edgenas.backends.onnx.cost_model.fit import fit_costs
from edgenas.backends.onnx.device import TargetDevice, open_device
from edgenas.hardware import probe
from edgenas.hardware.target import Calibration, Precision, UnitCosts, load_target

TARGET_PATH = Path(__file__).parents[1] / "targets" / "raspberry-pi-5.toml"
CREDIT = "a Raspberry Pi 5 timed by HW-NAS-Bench-360 (github.com/roldebijvank/HW-NAS-Bench-360)"
TABLE_SHAPES, PI_GIGAHERTZ = ((3, 32, 32), (1, 52, 16), (1, 88, 88)), 2.4
# The peak bandwidth of the board's 32-bit LPDDR4X-4267.
PI_BYTES_PER_NANOSECOND = 17
# A group of costs is fitted to the table if it is this fraction of the latency of 5% of its networks.
MIN_MEASURED_FRACTION = 0.01
# Costs that are never fitted to the table. Those per call, whose keys have no suffix, matter only in smaller
# networks. That of piecewise activations is mostly for HardSwish, and the table has only the cheaper ReLU.
FIXED_GROUP, FIXED_KEY = "fixed", "piecewise_element"
# The table's channels and positions vary together, so it cannot separate the costs within these kernels.
MATRIX_KERNELS = ("product", "conv", "pointwise")
# The margins are fitted to this quantile, because one of 0.975 covers only about 95% of other networks.
MARGIN_QUANTILE, FIT_SEED, TEST_SEED = 0.99, 31, 32


class Extrapolation:
    """Unit costs for both precisions, from modeled cycles and fp32 timings of NAS-Bench-201 networks."""

    def __init__(self, cycles: dict, counts: Sequence[Counts], milliseconds: np.ndarray) -> None:
        terms = compute_terms(counts, cycles["fp32"])
        scale = float(np.median(1e6 * milliseconds / terms.sum(axis=1)))
        group_terms = terms.T.groupby(get_group).sum().T
        fractions = group_terms.div(terms.sum(axis=1), axis=0).quantile(0.95).drop(FIXED_GROUP)
        groups = list(fractions.index[fractions >= MIN_MEASURED_FRACTION])
        remainder = 1e6 * milliseconds - scale * group_terms.drop(columns=groups).sum(axis=1).to_numpy()
        factors = fit_costs(group_terms.to_dict("records"), remainder, dict.fromkeys(groups, scale)).costs
        fitted = {key: factors[get_group(key)] for key in terms if get_group(key) in factors}
        self.measured_keys = {"fp32": sorted(fitted), "int8": []}
        self.costs = {
            precision: {
                key: float(f"{cost * factors.get(key, scale):.4g}") for key, cost in cycles[precision].items()
            }
            for precision, factors in (("fp32", fitted), ("int8", {}))
        }

    def predict(
        self, counts: Sequence[Counts], precision: Precision = "fp32"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each network's milliseconds, and their unmeasured fraction."""
        terms = compute_terms(counts, self.costs[precision])
        totals = terms.sum(axis=1).to_numpy()
        return 1e-6 * totals, 1 - terms[self.measured_keys[precision]].sum(axis=1).to_numpy() / totals


def get_group(key: str) -> str:
    """Return the group of `key`. The costs in a group keep their modeled proportions."""
    kernel = key.partition("_")[0]
    return FIXED_GROUP if key in (kernel, FIXED_KEY) else kernel if kernel in MATRIX_KERNELS else key


def compute_terms(counts: Sequence[Counts], costs: dict[str, float]) -> pd.DataFrame:
    return pd.DataFrame(counts, columns=list(costs), dtype=float).fillna(0) * pd.Series(costs)


def fit_margins(ratios: np.ndarray, fractions: np.ndarray) -> tuple[float, float]:
    """Return the non-negative intercept and slope of a quantile regression of `ratios` - 1 on `fractions`."""
    count = len(ratios)
    constraints = np.column_stack([np.ones(count), fractions, np.eye(count), -np.eye(count)])
    weights = [0, 0, *[MARGIN_QUANTILE] * count, *[1 - MARGIN_QUANTILE] * count]
    intercept, slope = linprog(weights, A_eq=constraints, b_eq=ratios - 1).x[:2]
    return round(float(intercept), 3), round(float(slope), 3)


def print_errors(name: str, ratios: np.ndarray, margins: np.ndarray) -> None:
    """`ratios` are measured over estimated latencies."""
    errors = np.abs(1 / ratios - 1)
    statistics = np.mean(errors <= 0.1), np.median(errors), np.median(margins), np.mean(ratios <= 1 + margins)
    print(f"| {name} | {len(ratios):,} | {' | '.join(f'{each:.1%}' for each in statistics)} |")


def time_on_host(device: TargetDevice, samples: list[Sample], precision: Precision) -> np.ndarray:
    models = (write_sample(sample, precision, device.target) for sample in samples)
    timings = np.array([device.measure_latency(model).median_ms for model in models])
    # Replace the running median of the reference with a constant, so that all the sets are comparable.
    reference_ms = device.reference_ms
    medians = [np.median(reference_ms[: index + 1]) for index in range(len(reference_ms))]
    return timings / medians[-len(samples) :] * medians[0]


def validate_on_host(cycles: dict, network_count: int) -> tuple[float, float]:
    """Fit the margins to one sample of the search space, and print their coverage of another."""
    probe.perf_counter = time.thread_time  # Excludes the time that other processes take.
    kernels = "avx512" if "avx512f" in Path("/proc/cpuinfo").read_text() else "avx2"

    def count_samples(samples: list[Sample], kernels: str) -> list[Counts]:
        return [count_operations(sample.graph, sample.model_spec.input, kernels) for sample in samples]

    cells, results = sample_cell_networks(TABLE_SHAPES, 150), {}
    with open_device(load_target()) as device:
        model = Extrapolation(cycles, count_samples(cells, kernels), time_on_host(device, cells, "fp32"))
        for seed in (FIT_SEED, TEST_SEED):
            samples = list(islice(sample_networks(seed), network_count))
            for precision, family in (("fp32", kernels), ("int8", "int8")):
                estimates, fractions = model.predict(count_samples(samples, family), precision)
                results[seed, precision] = time_on_host(device, samples, precision) / estimates, fractions
    # qemu has no VNNI, so int8 is overestimated on most hosts and would lower the margins.
    margin, slope = fit_margins(*results[FIT_SEED, "fp32"])
    print(f"| (this machine's margin: {margin} + {slope} x unmeasured fraction) |")
    for precision in ("fp32", "int8"):
        ratios, fractions = results[TEST_SEED, precision]
        print_errors(f"This machine, the search space, {precision}", ratios, margin + slope * fractions)
    return margin, slope


def write_calibrations(calibrations: dict[Precision, Calibration]) -> None:
    header = TARGET_PATH.read_text().partition("\n# Written by")[0]
    values = {precision: each.model_dump(exclude_none=True) for precision, each in calibrations.items()}
    TARGET_PATH.write_text(
        f"{header}\n# Written by tools/calibrate_pi5.py.\n{tomli_w.dumps({'calibration': values})}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("table", "arm_costs", "x86_costs"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--networks", type=int, default=400, help="in each sample of the search space")
    parser.add_argument("--write", action="store_true", help="update targets/raspberry-pi-5.toml")
    options = parser.parse_args()

    print("| Test | Networks | Within 10% | Median error | Median margin | Under estimate + margin |")
    print("| --- | --- | --- | --- | --- | --- |")
    margin, slope = validate_on_host(json.loads(options.x86_costs.read_text()), options.networks)
    table, cycles = pd.read_csv(options.table), json.loads(options.arm_costs.read_text())
    # The cycle model has no caches, so the cost of a cache miss comes from the memory bandwidth.
    for precision, weight_bytes in (("fp32", 4), ("int8", 1)):
        cycles[precision]["uncached_byte"] = byte_cycles = PI_GIGAHERTZ / PI_BYTES_PER_NANOSECOND
        cycles[precision]["uncached_linear_weight"] = weight_bytes * byte_cycles
    rows = table[["channels", "height", "width", "outputs", *(f"op{index}" for index in range(6))]]
    graphs = (build_graph(row[4:], row[:3], row[3]) for row in rows.itertuples(index=False))
    counts = np.array([count_operations(graph, None, "plain") for graph in graphs])
    milliseconds, ratios = table.latency_ms.to_numpy(), np.zeros(len(table))
    # A wholly unmeasured estimate needs at least the margin that the table needs over unfitted cycles.
    cycle_ratios = 1e6 * milliseconds * PI_GIGAHERTZ / compute_terms(list(counts), cycles["fp32"]).sum(axis=1)
    slope = max(slope, round(float(np.quantile(cycle_ratios, MARGIN_QUANTILE)) - 1 - margin, 3))
    print_errors("Pi 5, modeled cycles alone", cycle_ratios, np.full(len(table), margin + slope))
    for shape in TABLE_SHAPES:
        is_test = (table.height == shape[1]).to_numpy()
        model = Extrapolation(cycles, list(counts[~is_test]), milliseconds[~is_test])
        estimates, fractions = model.predict(list(counts[is_test]))
        ratios[is_test] = milliseconds[is_test] / estimates
        print_errors(
            f"Pi 5, {' x '.join(map(str, shape))} left out", ratios[is_test], margin + slope * fractions
        )

    model, errors = Extrapolation(cycles, list(counts), milliseconds), np.abs(1 / ratios - 1)
    print(
        f"\nmargin = {margin} + {slope} x unmeasured fraction; measured keys: {model.measured_keys['fp32']}"
    )
    measured = {
        "networks": len(table),
        "median_error": round(float(np.median(errors)), 4),
        "within_10_percent": round(float(np.mean(errors <= 0.1)), 4),
        "source": f"{CREDIT}, extended by emulation",
    }
    derived = {"networks": 0, "source": f"emulation, scaled to fp32 networks on {CREDIT}"}
    calibrations = {
        precision: Calibration(
            **fields,
            runtime="onnxruntime",
            system="Linux aarch64",
            margin=margin,
            threads=1,
            watts=round(float((table.energy_mj / table.latency_ms).median()), 2),
            measured_keys=model.measured_keys[precision],
            extrapolation_margin=slope,
            model=UnitCosts(kernels=kernels, nanoseconds=model.costs[precision]),
        )
        for precision, kernels, fields in (("fp32", "plain", measured), ("int8", "int8", derived))
    }
    if options.write:
        write_calibrations(calibrations)


if __name__ == "__main__":
    main()
