"""Derives unit costs, in modeled cycles, from the instructions that ONNX Runtime executes under qemu-user.

    python tools/emulated_costs.py aarch64.json --arm-root ROOT    # tools/arm_root.sh makes ROOT
    python tools/emulated_costs.py x86_64.json

Needs gcc and qemu-user 7 or 8. The cycle model is in cycle_counter.c.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
from nas_bench_201 import sample_cell_networks

from edgenas.architecture.costs import count_macs
from edgenas.architecture.sampling import Sample, sample_networks
from edgenas.backends.onnx.calibration import write_sample
from edgenas.backends.onnx.cost_model.counts import count_operations
from edgenas.backends.onnx.cost_model.fit import fit_costs
from edgenas.backends.onnx.cost_model.model import load_prior
from edgenas.hardware import probe
from edgenas.hardware.target import Precision, load_target

# Emulation is a hundred times slower than the hardware, so the networks are small.
MAX_MACS = 15_000_000
CELL_INPUT_SHAPES, CELL_NETWORKS = ((3, 16, 16), (1, 28, 8), (1, 8, 40)), 24
# The descriptor in isatty is the plugin's MARKER.
GUEST_SCRIPT = """
import os, runpy, sys
probe = runpy.run_path(sys.argv[1])
while sys.stdin.buffer.peek(1):
    request, model, _ = probe["receive_message"](sys.stdin.buffer)
    session = probe["_create_session"](request, model)
    inputs = probe["generate_inputs"](session, {})
    for _ in range(2):
        session.run(None, inputs)
        os.isatty(1000000007)
"""


def count_cycles(guest: subprocess.Popen, sample: Sample, precision: Precision) -> int:
    model = write_sample(sample, precision, load_target())
    probe.send_message(guest.stdin, {"provider": probe.CPU, "threads": 1}, model, b"")
    guest.stdout.readline()  # Loading, and the warm-up run.
    return int(guest.stdout.readline())


def fit_cycles(guest: subprocess.Popen, samples: list[Sample], precision: Precision, kernels: str) -> dict:
    cycles = np.array([count_cycles(guest, sample, precision) for sample in samples])
    counts = [count_operations(sample.graph, sample.model_spec.input, kernels) for sample in samples]
    costs = fit_costs(counts, cycles, load_prior(kernels)).costs
    errors = [sum(costs[key] * count for key, count in row.items()) for row in counts] / cycles - 1
    print(
        f"{precision}: the fit is within 10% of the cycles of {np.mean(abs(errors) <= 0.1):.1%} of networks"
    )
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--arm-root", type=Path, help="emulate a Cortex-A76, instead of x86-64 with AVX2")
    parser.add_argument("--networks", type=int, default=400)
    options = parser.parse_args()
    if root := options.arm_root and options.arm_root.resolve():
        qemu, arguments = "qemu-aarch64", ["-cpu", "cortex-a76", "-L", root, root / "usr/bin/python3"]
    else:
        qemu, arguments = "qemu-x86_64", ["-cpu", "max", sys.executable]
    small = (sample for sample in sample_networks(seed=7) if count_macs(sample.graph) <= MAX_MACS)
    samples = list(islice(small, options.networks))
    cells = sample_cell_networks(CELL_INPUT_SHAPES, CELL_NETWORKS)
    with tempfile.TemporaryDirectory() as directory:
        plugin, source = Path(directory, "cycle_counter.so"), Path(__file__).with_name("cycle_counter.c")
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", "-o", plugin, source], check=True)
        command = [qemu, "-plugin", plugin, *arguments, "-B", "-c", GUEST_SCRIPT, probe.__file__]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as guest:
            costs = {
                "fp32": fit_cycles(guest, samples + cells, "fp32", "plain" if root else "avx2"),
                "int8": fit_cycles(guest, samples, "int8", "int8"),
            }
    options.out.write_text(json.dumps(costs, indent=2))


if __name__ == "__main__":
    main()
