"""What the benchmarks share: running the command line, and printing tables."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import mean, stdev

EDGENAS = [sys.executable, "-m", "edgenas"]


def edgenas(*arguments):
    """Runs a command in a fresh process and returns what it printed as JSON."""
    done = subprocess.run([*EDGENAS, *map(str, arguments), "--json"], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"edgenas {' '.join(map(str, arguments))}\n{done.stderr}")
    return json.loads(done.stdout)


def result_of(out, *arguments):
    """The result of a search or training. A run that is already in `out` is resumed, not repeated."""
    if (out / "result.json").exists():
        return json.loads((out / "result.json").read_text())
    return edgenas("resume", out) if (out / "settings.json").exists() else edgenas(*arguments, "--out", out)


def events_of(out, kind):
    events = map(json.loads, (out / "trials.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == kind]


def first_trainings(out):
    return [trial for trial in events_of(out, "trial") if trial["status"] == "trained" and not trial["rung"]]


def spread(values, form=".2%"):
    return f"{mean(values):{form}} ± {stdev(values):{form}}" if len(values) > 1 else f"{values[0]:{form}}"


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def arguments_for(documentation, data=True, out=None):
    parser = argparse.ArgumentParser(description=documentation, formatter_class=argparse.RawTextHelpFormatter)
    if data:
        parser.add_argument("data", type=Path, help="the directory of data that docs/benchmarks.md describes")
    if out:
        parser.add_argument("--out", type=Path, default=Path("runs", out))
    return parser


_TIMER = """
import os, statistics, sys, time
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1] + "/model.onnx", options)
feed, times = {"input": numpy.load(sys.argv[1] + "/test_vectors.npz")["input"][:1]}, []
until = time.perf_counter() + 0.7
while (started := time.perf_counter()) < until:
    session.run(None, feed)
    times.append(time.perf_counter() - started)
print(1000 * statistics.median(times))
"""


def plain_latency_ms(run):
    """The exported file timed in a fresh process, by a script that knows nothing of edgenas."""
    return float(subprocess.check_output([sys.executable, "-c", _TIMER, run]))
