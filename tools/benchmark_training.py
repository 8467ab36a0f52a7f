"""The trainer beside the first paper's recipe on CIFAR-10, and beside the machine's matrix-product rate."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from common import arguments_for, print_header, print_row
from plain_training import train_plainly
from threadpoolctl import threadpool_limits

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_macs, count_node_macs
from edgenas.data.loading import load
from edgenas.data.options import DataOptions
from edgenas.tasks.classification import accuracy
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import fork_seeded_rng, get_fastest_dtype
from edgenas.training.network import DynamicNet
from edgenas.training.recipe import make_default_recipe
from edgenas.training.shards import limit_torch_threads
from edgenas.training.trainer import Trainer, predict_rows

SMALL = "conv(16) pool conv(32) pool conv(64) conv(64) pool conv(128) gap"
DENSE = "conv(32,pool=max) conv(64,pool=max) conv(96) conv(128,pool=max) conv(128) gap"


def train(text, data, rows, cores, samples, seconds):
    with limit_torch_threads(), fork_seeded_rng(0, data.device):
        net = DynamicNet(Architecture.parse(text).lower(data.model_spec), data.model_spec)
        trainer = Trainer(
            net,
            data,
            rows,
            make_default_recipe(data.model_spec, len(rows), samples, ("flip", "shift", "cutout"), cores),
            0,
            cores,
        )
        started = time.monotonic()
        trainer.run(10 * samples, seconds)
    return trainer, time.monotonic() - started


def measure_matmul_rate(dtype):
    """On one core, by the faster of torch and numpy."""
    matrix, fastest = torch.randn(1024, 1024).to(dtype), float("inf")
    for operand in [matrix, matrix.numpy()] if dtype == torch.float32 else [matrix]:
        with limit_torch_threads(), threadpool_limits(1):
            for _ in range(20):
                started = time.perf_counter()
                operand @ operand
                fastest = min(fastest, time.perf_counter() - started)
    return 2 * 1024**3 / fastest


def main():
    parser = arguments_for(__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="what the paper's recipe gets")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        dataset = load(arguments.data / "cifar10.npz", DataOptions(), Path(cache)).dataset
    model_spec, (rows, validation), cores = dataset.model_spec, dataset.folds[0], torch.get_num_threads()
    data = DeviceDataset(dataset.rows, model_spec, "cpu")

    print_header("Recipe", "Seconds", "Epochs", "Validation accuracy")
    torch.manual_seed(0)
    net = DynamicNet(Architecture.parse(SMALL).lower(model_spec), model_spec)
    seen = train_plainly(net, dataset, arguments.seconds)
    expected = accuracy(predict_rows(net, data, validation))
    print_row("The paper's", f"{arguments.seconds:.0f}", f"{seen / len(rows):.1f}", f"{expected:.1%}")
    for speedup in (20, 10, 5):
        trainer, seconds = train(SMALL, data, rows, cores, 2 * seen / speedup, arguments.seconds / speedup)
        reached = accuracy(predict_rows(trainer.net, data, validation))
        print_row("edgenas", f"{seconds:.1f}", f"{trainer.samples / len(rows):.1f}", f"{reached:.1%}")

    print()
    print_header("Precision, one core", "Matrix product, GFLOP/s", "Training, GFLOP/s", "Share")
    for dtype in dict.fromkeys([torch.float32, get_fastest_dtype(data.device)]):
        with patch("edgenas.training.trainer.get_fastest_dtype", return_value=dtype):
            trainer, seconds = train(DENSE, data, rows, 1, 1e6, 6)
        graph = trainer.net.graph
        # Forward, and two products backward; the first layer needs no gradient for its input.
        rate = (
            2 * (3 * count_macs(graph) - count_node_macs(graph, graph.nodes[1])) * trainer.samples / seconds
        )
        peak = measure_matmul_rate(dtype)
        print_row(dtype, *np.round([peak / 1e9, rate / 1e9]).astype(int), f"{rate / peak:.0%}")


if __name__ == "__main__":
    main()
