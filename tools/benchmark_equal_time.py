"""Searches beside a released edgenas, plain timm and ablations, at equal time.

A row is KIND:BUDGET, where BUDGET is a latency (0.25ms), a count of MACs (2.6M) or none. The kinds:
  default, released   this checkout's search, and that of --released
  scratch, pretrained --no-pretrained; --pretrained with MobileNetV3-Small
  random, colony      --strategy random; the hybrid without its Transformer
  resnet8             ResNet-8, with this checkout's trainer
  start               the best starting point of the default row's run, trained alone
On photographs, a row may also be timm:MODEL:SIZE (fine-tuned) or probe:MODEL:SIZE (a linear probe).
Every fifth file of DATA/flowers is a test image; flowers50 trains on 50 images a class.
Latencies are timed interleaved, at the end.
"""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from itertools import product
from statistics import median

import numpy as np
from common import arguments_for, first_trainings, print_header, print_row, result_of, spread

TIMING_ROUNDS, TIMING_RUNS = 40, 50
MAX_CLASS_SIZES = {"flowers": float("inf"), "flowers50": 50}


def write_split(source, destination, max_class_size):
    counts = Counter()
    for index, file in enumerate(sorted(source.glob("*/*.jpg"))):
        link = destination / ("train" if index % 5 else "test") / file.parent.name / file.name
        link.parent.mkdir(parents=True, exist_ok=True)
        counts[link.parent] += 1
        if not link.exists() and (not index % 5 or counts[link.parent] <= max_class_size):
            link.symlink_to(file.resolve())


def search_with_checkout(checkout, out, *arguments):
    if not (out / "result.json").exists():
        command = [sys.executable, "-P", "-m", "edgenas", "search", *arguments, "--out", out]
        subprocess.run(
            command, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True, capture_output=True
        )
    return json.loads((out / "result.json").read_text())


def read_images(directory, size):
    import torch
    from PIL import Image

    files, classes = sorted(directory.glob("*/*")), sorted(each.name for each in directory.iterdir())
    images = np.stack(
        [Image.open(file).convert("RGB").resize((size, size), Image.BILINEAR) for file in files]
    )
    return torch.tensor(images), torch.tensor([classes.index(file.parent.name) for file in files])


def normalize_images(images):
    return (images.permute(0, 3, 1, 2).float() - 114) / 58


def fine_tune(net, x, y, deadline):
    """AdamW with a linear decay, flips and shifts."""
    import torch

    optimizer, started, size = torch.optim.AdamW(net.parameters(), fused=True), time.monotonic(), x.shape[1]
    while (progress := (time.monotonic() - started) / (deadline - started)) < 1:
        optimizer.param_groups[0]["lr"] = 1e-3 * min(0.05 + progress / 0.05, 1 - progress)
        rows = torch.randint(len(x), (64,))
        batch = x[rows].roll(torch.randint(-size // 10, size // 10, (2,)).tolist(), (1, 2))
        logits = net.train()(normalize_images(torch.cat([batch[:32].flip(2), batch[32:]])))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, y[rows], label_smoothing=0.1).backward()
        optimizer.step()


def fit_linear_probe(net, x, y):
    """Ridge regression on the frozen features, with its strength chosen by leave-one-out."""
    import torch
    from sklearn.linear_model import RidgeClassifierCV

    with torch.no_grad():
        parts = [net.eval().forward_features(normalize_images(part)) for part in x.split(32)]
        features = torch.cat([net.forward_head(part, pre_logits=True) for part in parts])
        probe = RidgeClassifierCV(np.logspace(-1, 5, 13)).fit(features.numpy(), y.numpy())
        net.get_classifier().weight.copy_(torch.tensor(probe.coef_))
        net.get_classifier().bias.copy_(torch.tensor(probe.intercept_))


def train_with_timm(kind, data, out, name, size, seconds, seed):
    """The time includes reading the images. The output layer starts as the linear probe of 500 images."""
    if (out / "result.json").exists():
        return json.loads((out / "result.json").read_text())
    deadline = time.monotonic() + seconds
    import timm
    import torch

    torch.manual_seed(seed)
    (x, y), (x_test, y_test) = read_images(data / "train", size), read_images(data / "test", size)
    net = timm.create_model(name, pretrained=True, num_classes=int(y.max()) + 1)
    net.to(memory_format=torch.channels_last)
    rows = torch.randperm(len(x))[: 500 if kind == "timm" else None]
    fit_linear_probe(net, x[rows], y[rows])
    if kind == "timm":
        fine_tune(net, x, y, deadline)
    with torch.no_grad():
        predicted = torch.cat([net.eval()(normalize_images(part)).argmax(1) for part in x_test.split(100)])
    out.mkdir(parents=True, exist_ok=True)
    example = normalize_images(x_test[:1]).contiguous()
    torch.onnx.export(
        net, (example,), out / "model.onnx", input_names=["input"], external_data=False, verbose=False
    )
    np.savez(out / "test_vectors.npz", input=example.numpy())
    result = {"test_score": float((predicted == y_test).float().mean())}
    (out / "result.json").write_text(json.dumps(result))
    return result


def measure_interleaved_ms(runs):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = {run: onnxruntime.InferenceSession(run / "model.onnx", options) for run in runs}
    seconds = {run: [] for run in runs}
    for run in runs * TIMING_ROUNDS:
        feed = {"input": np.load(run / "test_vectors.npz")["input"][:1]}
        for _ in range(TIMING_RUNS):
            started = time.perf_counter()
            sessions[run].run(None, feed)
            seconds[run].append(time.perf_counter() - started)
    return {run: 1000 * median(each) for run, each in seconds.items()}


def run_row(row, seed, data, arguments):
    """Return the run's directory and its result."""
    kind, value, *size = row.split(":")
    out = arguments.out / f"{arguments.set}-{row.replace(':', '-')}-{seed}"
    if size:
        return out, train_with_timm(kind, data, out, value, int(size[0]), arguments.seconds, seed)
    options = [data, f"--time={arguments.seconds}s", f"--seed={seed}"]
    if value != "none":
        options.append(f"--max-latency={value}" if value.endswith("ms") else f"--max-macs={value}")
    if kind == "released":
        return out, search_with_checkout(arguments.released, out, *options)
    if kind == "resnet8":
        return out, result_of(out, "train", *options, "--arch=resnet8")
    if kind == "start":
        trials = first_trainings(run_row(f"default:{value}", seed, data, arguments)[0])
        best = max((t for t in trials if t["phase"] == "starting points"), key=lambda t: t["reward"])
        options += (
            [f"--pretrained={best['pretrained'].removeprefix('timm/')}"] if "pretrained" in best else []
        )
        return out, result_of(out, "train", *options, f"--arch={best['architecture']}")
    (config := arguments.out / "colony.toml").write_text('[strategy_options]\ncontroller = "none"\n')
    flags = {
        "scratch": ["--no-pretrained"],
        "pretrained": ["--pretrained=mobilenetv3_small_100.lamb_in1k"],
        "random": ["--strategy=random"],
        "colony": [f"--config={config}"],
    }
    return out, result_of(out, "search", *options, *([] if kind == "default" else flags[kind]))


def main():
    parser = arguments_for(__doc__, out="equal-time")
    parser.add_argument("set", choices=[*MAX_CLASS_SIZES, "cifar10", "har"])
    parser.add_argument("rows", nargs="+")
    parser.add_argument("--released", help="a checkout of the release to compare with")
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    data = arguments.data / f"{arguments.set}.npz"
    if arguments.set in MAX_CLASS_SIZES:
        data = arguments.out / f"{arguments.set}-data"
        write_split(arguments.data / "flowers", data, MAX_CLASS_SIZES[arguments.set])
    results = {row: {} for row in arguments.rows}
    for seed, row in product(range(arguments.seeds), arguments.rows):
        out, result = run_row(row, seed, data, arguments)
        results[row][out] = result
    latencies = measure_interleaved_ms([out for runs in results.values() for out in runs])
    print_header("Run", "Test accuracy", "Latency, ms", "MACs, millions", "Candidates")
    for row, runs in results.items():
        is_timm = row.count(":") == 2
        print_row(
            row,
            spread([result["test_score"] for result in runs.values()]),
            spread([latencies[out] for out in runs], ".3f"),
            "" if is_timm else spread([result["macs"] / 1e6 for result in runs.values()], ".2f"),
            "" if is_timm else spread([len(first_trainings(out)) for out in runs], ".0f"),
        )


if __name__ == "__main__":
    main()
