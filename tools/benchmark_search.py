"""A five-minute search under a latency budget, the share of it that is not training, and peak memory."""

import subprocess
import time
from contextlib import suppress

import psutil
from common import EDGENAS, arguments_for, events_of, plain_latency_ms, result_of


def measure_peak_memory(*arguments):
    """Of the command and its workers together. Shared pages count once."""
    process, peak = (
        psutil.Popen([*EDGENAS, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        0,
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
        time.sleep(0.5)
    if process.returncode:
        raise SystemExit(f"edgenas {arguments} failed")
    return peak


def main():
    arguments = arguments_for(__doc__, out="search").parse_args()
    run, started = arguments.out / "fashion", time.monotonic()
    result = result_of(
        run, "search", arguments.data / "fashion_mnist.npz", "--max-latency", "0.3ms", "--time", "5m"
    )
    print(
        f"{result['architecture']}\n{result['params']:,} parameters, test accuracy {result['test_score']:.2%}"
    )
    print(
        f"{time.monotonic() - started:.0f} s, {result['trials']} candidates, "
        f"{result['final_epochs']} final epochs"
    )
    print(f"latency {result['latency_ms']:.3f} ms, and {plain_latency_ms(run):.3f} ms when timed on its own")

    decisions = {event["name"]: event for event in events_of(run, "decision")}
    candidates = (
        sum(trial["seconds"] for trial in events_of(run, "trial")) / decisions["worker_count"]["count"]
    )
    probe_seconds = decisions["augmentation_probe"]["elapsed"] - decisions["initialization"]["elapsed"]
    training = candidates + probe_seconds + result["training_seconds"]
    print(
        f"not training, idle workers included: {1 - training / decisions['run_finished']['elapsed']:.1%}",
        flush=True,
    )

    peak = measure_peak_memory(
        "search", arguments.data / "cifar10.npz", "--time", "1m", "--out", arguments.out / "cifar10"
    )
    print(f"peak memory on CIFAR-10: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
