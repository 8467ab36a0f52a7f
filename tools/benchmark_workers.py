"""Trials an hour on one core and on two, and a simulation of more workers. Needs Linux's taskset."""

import os
import subprocess
import time
from collections import namedtuple
from random import Random

from common import EDGENAS, arguments_for, events_of, print_header, print_row

from edgenas.executors.processes import ProcessExecutor

ReplayRunner = namedtuple("Recorded", "macs seconds")
BATCHES, MEAN_SLEEP = 8, 0.25


def measure_trials_per_hour(data, run, cores):
    """Random search proposes the same networks whatever the number of workers."""
    chosen = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    options = ["--strategy=random", "--trials=48", "--max-macs=3M", "--epochs=0.12", f"--workers={cores}"]
    subprocess.run(
        ["taskset", "-c", chosen, *EDGENAS, "search", data, *options, "--out", run],
        check=True,
        capture_output=True,
    )
    moments = {event.get("stage", event["name"]): event["elapsed"] for event in events_of(run, "decision")}
    return 48 * 3600 / (moments["exploration"] - moments["worker_count"])


def simulate_efficiency(trials, workers):
    """Real workers that sleep for recorded times, in the hybrid's batches, the largest networks first."""
    rng, scale = Random(0), MEAN_SLEEP * len(trials) / sum(trial.seconds for trial in trials)
    pool = ProcessExecutor(workers, 1, [])
    try:
        pool.set_function(lambda seconds: time.sleep(seconds) or seconds)
        pool.wait_until_ready()
        started, busy = time.monotonic(), 0
        for _ in range(BATCHES):
            batch = sorted(rng.choices(trials, k=3 * workers), key=lambda trial: -trial.macs)
            busy += sum(seconds for _, seconds in pool.run(trial.seconds * scale for trial in batch))
        return busy / workers / (time.monotonic() - started)
    finally:
        pool.close()


def main():
    arguments = arguments_for(__doc__, out="workers").parse_args()
    one, two = (
        measure_trials_per_hour(arguments.data / "fashion_mnist.npz", arguments.out / str(n), n)
        for n in (1, 2)
    )
    print(f"Trials an hour: {one:,.0f} on one core and {two:,.0f} on two, {two / one:.2f}x\n")
    trained = [trial for trial in events_of(arguments.out / "1", "trial") if trial["status"] == "trained"]
    trials = [ReplayRunner(trial["measures"]["macs"], trial["seconds"]) for trial in trained]
    print_header("Workers (simulated)", "Share of their time spent on trials")
    for workers in (8, 64):
        print_row(workers, f"{simulate_efficiency(trials, workers):.0%}")


if __name__ == "__main__":
    main()
