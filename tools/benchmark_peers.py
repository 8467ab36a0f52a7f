"""The search beside the searches that users would run instead, which get more time.

optuna   Optuna's TPE with Hyperband, on the same space, trainer and latency check, given twice the time
paper    --preset paper, given ten times the time
"""

import tempfile
import time
from pathlib import Path

import optuna
from common import arguments_for, print_header, print_row, result_of, spread
from loky import cpu_count

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.network import make_untrained_network
from edgenas.architecture.space import BlockSpace
from edgenas.architecture.space_settings import space_settings
from edgenas.backends.registry import create_backend
from edgenas.data.loading import load
from edgenas.data.options import DataOptions
from edgenas.hardware.target import load_target
from edgenas.run.evaluator import Evaluator, Job, TrialResult
from edgenas.run.planning.budget import REDUCTION_FACTOR, compute_training_lengths
from edgenas.tasks.metrics import find_metric
from edgenas.training.recipe import make_default_recipe
from edgenas.training.shards import limit_torch_threads

LATENCIES_MS = {"fashion_mnist.npz": 0.1, "har.npz": 0.02}
OPTUNA_SEARCH_SHARE = 0.4
MAX_BLOCKS = 8


def suggest(trial, space):
    """An operator and a width for each block, then an ending."""
    spatial = [
        family
        for family in space.families
        if len(space.get_output_shape(family[0], space.get_first_shape([])) or ()) > 1
    ]
    families = {
        operator: family
        for operator, family in zip(space.settings.operators, space.families, strict=True)
        if family in spatial
    }
    del families["dropout(0.2)"]
    blocks = []
    for index in range(trial.suggest_int("blocks", 2, MAX_BLOCKS)):
        family = families[trial.suggest_categorical(f"operator {index}", list(families))]
        blocks.append(
            family[trial.suggest_int(f"width {index}", 0, len(family) - 1) if len(family) > 1 else 0].text
        )
    return Architecture.parse(
        " ".join([*blocks, trial.suggest_categorical("ending", ["gap", "gmp", "flatten"])])
    )


def search_with_optuna(source, latency_ms, seconds, seed, cores):
    with tempfile.TemporaryDirectory() as cache:
        dataset = load(source, DataOptions(seed=seed), Path(cache)).dataset
    model_spec, rows = dataset.model_spec, len(dataset.folds[0].train)
    space = BlockSpace(space_settings("auto", model_spec.input.kind), model_spec)
    evaluate, device = Evaluator(dataset, find_metric("accuracy"), None, None), create_backend(load_target())
    losses = {}

    def objective(trial):
        if (architecture := suggest(trial, space)) not in space:
            raise optuna.TrialPruned
        graph = architecture.lower(model_spec)
        fraction = device.measure_latency(make_untrained_network(graph, model_spec)).median_ms / latency_ms
        if fraction * (1 + device.latency_margin) > 1:
            # Worse than any loss, and still a slope for TPE to follow towards the budget.
            return 100 + fraction
        for resource in (1, REDUCTION_FACTOR, REDUCTION_FACTOR**2):
            samples = resource * compute_training_lengths(dataset).min_samples
            recipe = make_default_recipe(model_spec, rows, samples, ("shift", "cutout", "mixing"), cores)
            scored = evaluate(
                Job(0, graph, model_spec, recipe, samples, seed, validation_rows=2000, cores=cores)
            )
            if not isinstance(scored, TrialResult):
                raise optuna.TrialPruned
            losses[architecture.text] = (-resource, scored.loss)
            trial.report(scored.loss, resource)
            if trial.should_prune():
                raise optuna.TrialPruned
        return scored.loss

    pruner = optuna.pruners.HyperbandPruner(1, REDUCTION_FACTOR**2, REDUCTION_FACTOR)
    study = optuna.create_study(
        study_name=str(seed), sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner
    )
    with limit_torch_threads():
        study.optimize(objective, timeout=seconds)
        while not losses:
            study.optimize(objective, n_trials=1)
    return min(losses, key=losses.get)


def compare_with_search(peer, arguments):
    print_header(
        "Data",
        f"edgenas, {arguments.seconds} s",
        f"{peer}, {arguments.seconds * (2 if peer == 'optuna' else 10)} s",
    )
    for name, latency_ms in LATENCIES_MS.items():
        ours, theirs = [], []
        for seed in range(arguments.seeds):
            source, out = arguments.data / name, arguments.out / f"{name}-{arguments.seconds}s-{seed}"
            shared = [source, f"--max-latency={latency_ms}ms", f"--seed={seed}"]
            ours.append(result_of(out / "edgenas", "search", *shared, f"--time={arguments.seconds}s"))
            if peer == "paper":
                command = ["search", *shared, "--preset=paper", f"--time={10 * arguments.seconds}s"]
            elif (out / peer).exists():
                command = []
            else:
                started, total = time.monotonic(), 2 * arguments.seconds
                best_trial = search_with_optuna(
                    source, latency_ms, OPTUNA_SEARCH_SHARE * total, seed, arguments.cores
                )
                command = [
                    "train",
                    *shared,
                    f"--arch={best_trial}",
                    f"--time={max(10, total - (time.monotonic() - started))}s",
                ]
            theirs.append(result_of(out / peer, *command))
        print_row(name, *(spread([result["test_score"] for result in results]) for results in (ours, theirs)))


def main():
    parser = arguments_for(__doc__, out="peers")
    parser.add_argument("peer", choices=["optuna", "paper"])
    parser.add_argument("--seconds", type=int, default=60, help="for one edgenas run")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    arguments.cores = cpu_count(only_physical_cores=True)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    compare_with_search(arguments.peer, arguments)


if __name__ == "__main__":
    main()
