"""Every GPU check and benchmark. Run it from the repository's root.

The CIFAR-10 search takes nine minutes, and the rest about two.
"""

import subprocess
import sys
import time
from random import Random

import torch
from common import EDGENAS, arguments_for, events_of, first_trainings, result_of
from plain_training import train_plainly

from edgenas.architecture.architecture import Architecture
from edgenas.data.loading import load
from edgenas.data.options import DataOptions
from edgenas.hardware.nvml import GpuMonitor
from edgenas.training.network import DynamicNet

PLAIN_SECONDS = 30
PRINT_UUID = "import torch; print(torch.cuda.get_device_properties(0).uuid)"


def measure_used_bytes(uuid):
    with GpuMonitor(uuid) as monitor:
        pass
    return monitor.readings.memory_bytes


def main():
    parser = arguments_for(__doc__, out="gpu")
    parser.add_argument("--seconds", type=int, default=540)
    parser.add_argument("--skip-tests", action="store_true")
    arguments = parser.parse_args()
    subprocess.run([*EDGENAS, "doctor"], check=True)
    if not torch.cuda.is_available():
        raise SystemExit("No CUDA GPU")
    if not arguments.skip_tests:
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", "4"], check=True)

    source, run = arguments.data / "cifar10.npz", arguments.out / "cifar10"
    options = ["--device=cuda", "--max-params=174k", "--max-gpu-memory=6GB", f"--time={arguments.seconds}s"]
    # This process holds no CUDA context yet, so the GPU's memory is that of the search and of other programs.
    uuid = subprocess.check_output([sys.executable, "-c", PRINT_UUID], text=True).strip()
    idle_bytes = measure_used_bytes(uuid)
    with GpuMonitor(uuid) as monitor:
        result = result_of(run, "search", source, *options)
    print(f"CIFAR-10: {result['test_score']:.2%} at {result['params']:,} parameters in {result['seconds']} s")
    trials = first_trainings(run)
    print(f"{result['architecture']}, {result['final_epochs']} epochs on {result['training_device']}")
    print(f"Peak GPU memory of all processes: {(monitor.readings.memory_bytes - idle_bytes) / 1e9:.2f} GB")

    moments = {event.get("stage", event["name"]): event["elapsed"] for event in events_of(run, "decision")}
    ours = len(trials) * 3600 / (moments["exploration"] - moments["worker_count"])
    dataset = load(source, DataOptions(), run).dataset
    durations = []
    # A plain training takes about a minute, so a tenth of each is timed, after a warm-up step, and scaled.
    for trial in Random(0).sample(trials, len(trials)):
        net = DynamicNet(
            Architecture.parse(trial["architecture"]).lower(dataset.model_spec), dataset.model_spec
        )
        train_plainly(net, dataset, samples=1, device="cuda:0")
        started = time.monotonic()
        sample_count = train_plainly(net, dataset, samples=trial["samples"] / 10, device="cuda:0")
        torch.cuda.synchronize()
        durations.append((time.monotonic() - started) * trial["samples"] / sample_count)
        if sum(durations) / 10 > PLAIN_SECONDS:
            break
    plain = 3600 * len(durations) / sum(durations)
    print(
        f"Candidates an hour: {ours:,.0f}, against {plain:,.0f} "
        f"one at a time with a DataLoader: {ours / plain:.1f}x"
    )


if __name__ == "__main__":
    main()
