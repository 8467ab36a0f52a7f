"""Whether more time buys a wider network on 100 classes, and whether short trainings rank them soundly.

Each image holds two Fashion-MNIST items, in its red and green channels, and its class is the pair.
"""

import numpy as np
import torch
from common import arguments_for, first_trainings, print_header, print_row, result_of
from scipy.stats import spearmanr

from edgenas.architecture.architecture import Architecture
from edgenas.data.loading import load
from edgenas.data.options import DataOptions
from edgenas.run.device_selection import select_devices
from edgenas.tasks.classification import accuracy
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import fork_seeded_rng
from edgenas.training.network import DynamicNet
from edgenas.training.recipe import make_default_recipe
from edgenas.training.shards import limit_torch_threads
from edgenas.training.trainer import Trainer, predict_rows

RETRAINED, LONGER = 8, 3


def write_pairs(source, path):
    fashion, rng, arrays = np.load(source), np.random.default_rng(0), {}
    for part in ("train", "test"):
        images, labels = fashion[f"x_{part}"], fashion[f"y_{part}"]
        # No item is used twice, so none can be on both sides of the validation split.
        red, green = rng.permutation(len(images)).reshape(2, -1)
        arrays[f"x_{part}"] = np.stack([images[red], images[green], np.zeros_like(images[red])], axis=-1)
        arrays[f"y_{part}"] = 10 * labels[red] + labels[green]
    np.savez(path, **arrays)


def compare_rankings(source, run):
    """Trains candidates from all over the ranking again, for longer, with another seed and split."""
    # Minutes buy too few candidates to rank, so this search is given a number of them.
    result_of(run, "search", source, "--trials=20", "--max-macs=10M", "--epochs=1")
    dataset = load(source, DataOptions(seed=1), run).dataset
    model_spec, (rows, validation), cores = dataset.model_spec, dataset.folds[0], torch.get_num_threads()
    data = DeviceDataset(dataset.rows, model_spec, select_devices("auto").devices[0])
    ranked = sorted(first_trainings(run), key=lambda trial: -trial["reward"])
    chosen = [part[0] for part in np.array_split(ranked, min(RETRAINED, len(ranked)))]
    samples, scores = LONGER * max(trial["samples"] for trial in ranked), []
    recipe = make_default_recipe(model_spec, len(rows), samples, ("shift", "cutout", "mixing"), cores)
    print()
    print_header("Validation accuracy in the search", f"Trained {LONGER} times as long", "Architecture")
    for trial in chosen:
        with limit_torch_threads(), fork_seeded_rng(1, data.device):
            net = DynamicNet(Architecture.parse(trial["architecture"]).lower(model_spec), model_spec)
            Trainer(net, data, rows, recipe, 1, cores).run(samples)
        scores.append(accuracy(predict_rows(net, data, validation)))
        print_row(f"{trial['score']:.2%}", f"{scores[-1]:.2%}", trial["architecture"])
    rho = spearmanr([trial["reward"] for trial in chosen], scores).statistic
    print(f"Spearman's rho of the reward and the later accuracy: {rho:.2f}")


def main():
    parser = arguments_for(__doc__, out="many-classes")
    parser.add_argument("--seconds", type=int, nargs="+", default=[60, 360], help="of each timed search")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    source = arguments.out / "pairs.npz"
    write_pairs(arguments.data / "fashion_mnist.npz", source)

    print_header("Seconds", "Test accuracy", "Widest layer", "Parameters", "MACs", "Candidates")
    for seconds in sorted(arguments.seconds):
        run = arguments.out / f"{seconds}s"
        result = result_of(run, "search", source, f"--time={seconds}s")
        widest = max(block["shape"][0] for block in result["blocks"] if len(block["shape"]) == 3)
        sizes = f"{result['params']:,}", f"{result['macs'] / 1e6:.1f}M"
        print_row(seconds, f"{result['test_score']:.2%}", widest, *sizes, len(first_trainings(run)))
    compare_rankings(source, arguments.out / "ranking")


if __name__ == "__main__":
    main()
