"""Table II of the Transformer-guided swarm paper at a chosen scale, and its proxy's rank correlation.

    python tools/reproduce_table2.py DATA_FOLDER --scale 0.08 --input-size 16 --out runs/table2

At scale 1 every setting is the paper's. A smaller scale shrinks the training rows, the batch, the number of
evaluations and the populations; the epochs and the test set stay whole. Finished runs are kept in --out.
"""

from random import Random
from statistics import mean

import numpy as np
import tomli_w
from common import arguments_for, events_of, print_header, print_row, result_of, spread
from scipy.stats import spearmanr

EVALUATIONS = 920
CORRELATED = 15


def methods(scale):
    """Each row's options, all ended by the same number of evaluations."""
    root = scale**0.5
    colony = {"bees": max(3, round(20 * root)), "patience": 10**6}
    hybrid = colony | {
        "batch": max(4, round(16 * root)),
        "controller_iterations": max(2, round(20 * root)),
        "colony_iterations": 10**6,
    }
    annealing = {"iterations": 10**6, "cooling": 0.99 ** (1 / scale)}
    return {
        "Random search": {"strategy": "random", "strategy_options": {"evaluations": 10**6}},
        "Simulated annealing": {"strategy": "annealing", "strategy_options": annealing},
        "Colony alone": {"strategy": "abc", "strategy_options": colony | {"iterations": 10**6}},
        "Hybrid": {"strategy_options": hybrid},
        "Hybrid, no penalty": {"strategy_options": hybrid, "depth_penalty": 0},
        "Hybrid, LSTM warm start": {"strategy_options": hybrid | {"controller": "lstm"}},
    }


def main():
    parser = arguments_for(__doc__, out="table2")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--input-size", type=int, default=32)
    parser.add_argument("--final-epochs", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[42, 43, 44])
    arguments = parser.parse_args()
    out, scale = arguments.out, arguments.scale
    out.mkdir(parents=True, exist_ok=True)

    subset = out / "cifar10.npz"
    if not subset.exists():
        arrays = dict(np.load(arguments.data / "cifar10.npz"))
        kept = np.random.default_rng(0).permutation(len(arrays["y_train"]))[: round(50_000 * scale)]
        np.savez(subset, **arrays | {name: arrays[name][kept] for name in ("x_train", "y_train")})
    batch = {"batch": max(64, round(512 * scale))}
    shared = {"preset": "paper", "input_size": arguments.input_size, "proxy": batch}
    shared["final"] = batch | {"epochs": arguments.final_epochs}

    def run(name, command, options):
        (out / f"{name}.toml").write_text(tomli_w.dumps(shared | options))
        return result_of(out / name, command[0], subset, *command[1:], "--config", out / f"{name}.toml")

    rows, trials = methods(scale), round(EVALUATIONS * scale)
    results = {name: [] for name in rows}
    for seed in arguments.seeds:
        for index, (name, options) in enumerate(rows.items()):
            results[name].append(
                run(f"{index}-{seed}", ["search"], options | {"seed": seed, "trials": trials})
            )
    print_header("Method", "Evaluations", "Test accuracy", "Parameters", "Depth")
    for name, found in results.items():
        means = [f"{mean(result[key] for result in found):,.0f}" for key in ("trials", "params", "depth")]
        print_row(name, means[0], spread([result["test_score"] for result in found]), *means[1:])

    seed = arguments.seeds[0]
    trained = [trial for trial in events_of(out / f"0-{seed}", "trial") if trial["status"] == "trained"]
    sampled = Random(0).sample(trained, min(CORRELATED, len(trained)))
    full = [
        run(f"full-{t['trial']}", ["train", "--arch", t["architecture"]], {"seed": seed}) for t in sampled
    ]
    rho = spearmanr([trial["score"] for trial in sampled], [result["test_score"] for result in full])
    print(f"\nSpearman correlation of proxy and full training, {len(full)} networks: {rho.statistic:.2f}")


if __name__ == "__main__":
    main()
