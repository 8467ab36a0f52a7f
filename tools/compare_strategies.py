"""Compares search strategies on a tabular NAS benchmark, by mean regret after each trial.

    python tools/compare_strategies.py TABLE.csv.gz --cost flops --quantile 0.5 --seeds 30 --out FILE.json
    python tools/compare_strategies.py A.json B.json --plot FILE.png

Duplicate and infeasible proposals cost no trial. docs/strategies.md describes the baselines.
"""

import argparse
import hashlib
import json
from collections import deque
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from table_space import BenchmarkRun, Choices, TabularBenchmark

from edgenas.errors import InputError, make_unknown_name_error
from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.registry import create_strategy, list_strategy_names

TRIAL_COUNT = 150
Curves = dict[str, list[float]]


def run_edgenas(name: str, options: dict[str, object], run: BenchmarkRun, seed: int) -> None:
    problem = Problem(run.benchmark.space, seed, run.benchmark.budget_use.__getitem__, trainings=TRIAL_COUNT)
    strategy = create_strategy(name, problem, options)
    while not run.is_finished and (batch := strategy.ask()):
        strategy.tell([run.evaluate(candidate) for candidate in batch])


def run_evolution(run: BenchmarkRun, seed: int, population_size: int = 30, tournament_size: int = 10) -> None:
    """Regularized evolution: the oldest member is replaced. Infeasible children are discarded."""
    rng, space = Random(seed), run.benchmark.space
    population: deque[Outcome[Choices]] = deque(maxlen=population_size)
    while not run.is_finished:
        if len(population) < population_size:
            child = space.sample(rng)
        else:
            parent = max(rng.sample(population, tournament_size), key=lambda member: member.rank)
            child = space.mutate(parent.design, rng)
        if (outcome := run.evaluate(child)).reward is not None:
            population.append(outcome)


def create_optuna_study(sampler: Any, run: BenchmarkRun) -> tuple[Any, dict[str, Any]]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    choices = [optuna.distributions.CategoricalDistribution(range(n)) for n in run.benchmark.space.sizes]
    study = optuna.create_study(direction="maximize", sampler=sampler)
    return study, {f"{position:03}": choice for position, choice in enumerate(choices)}


def run_optuna_tpe(run: BenchmarkRun, seed: int) -> None:
    """The budget is an Optuna constraint: TPE orders trials outside it by their excess, not their value."""
    from optuna.samplers import TPESampler

    study, distributions = create_optuna_study(TPESampler(seed=seed), run)
    while not run.is_finished:
        trial = study.ask(distributions)
        outcome = run.evaluate(tuple(trial.params.values()))
        trial.set_constraint("budget", outcome.budget_use - 1)
        study.tell(trial, run.benchmark.worst_score if outcome.reward is None else outcome.reward)


def run_optuna_gp(run: BenchmarkRun, seed: int) -> None:
    """Optimize over feasible rows only: a constraint would need imputed scores, which mislead a GP."""
    from optuna.samplers import GPSampler
    from optuna.trial import TrialState

    feasible = [row for row, budget_use in run.benchmark.budget_use.items() if budget_use <= 1]

    class FeasibleGPSampler(GPSampler):
        def _optimize_acqf(self, acqf: Any, best_params: np.ndarray | None) -> np.ndarray:
            rows = np.array([row for row in feasible if row not in run.trial_scores], dtype=float)
            return rows[acqf.eval_acqf_no_grad(rows).argmax()]

    study, distributions = create_optuna_study(FeasibleGPSampler(seed=seed), run)
    while not run.is_finished:
        trial = study.ask(distributions)
        reward = run.evaluate(tuple(trial.params.values())).reward
        study.tell(trial, reward, TrialState.FAIL if reward is None else TrialState.COMPLETE)


BASELINES = {"evolution": run_evolution, "optuna-tpe": run_optuna_tpe, "optuna-gp": run_optuna_gp}
ABLATIONS = {
    "hybrid-no-transformer": partial(run_edgenas, "hybrid", {"controller": "none"}),
    "hybrid-no-surrogate": partial(run_edgenas, "hybrid", {"screen": "budget"}),
}
RUNNERS: dict[str, Callable[[BenchmarkRun, int], None]] = (
    {name: partial(run_edgenas, name, {}) for name in list_strategy_names()} | ABLATIONS | BASELINES
)
DEFAULT_STRATEGIES = ["hybrid", *ABLATIONS, "abc", "random", *BASELINES]


def compute_regret(
    name: str, benchmark: TabularBenchmark, seed: int, arguments: argparse.Namespace
) -> list[float]:
    cache_path = None
    if arguments.cache and name.startswith("optuna"):
        digest = hashlib.sha256(arguments.files[0].read_bytes()).hexdigest()[:12]
        key = f"{digest}-{arguments.cost}-{arguments.quantile}-{name}-{version('optuna')}-{seed}"
        cache_path = arguments.cache / f"{key}.json"
        if cache_path.exists():
            return json.loads(cache_path.read_text())
    run = BenchmarkRun(benchmark, TRIAL_COUNT)
    RUNNERS[name](run, seed)
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(json.dumps(run.compute_regret()))
    return run.compute_regret()


def compare_strategies(arguments: argparse.Namespace) -> Curves:
    for name in arguments.strategies:
        if name not in RUNNERS:
            raise make_unknown_name_error("strategy", name, RUNNERS)
    benchmark = TabularBenchmark(arguments.files[0], arguments.cost, arguments.quantile)
    report_steps = (25, 50, 75, TRIAL_COUNT)
    print(
        f"{'Mean regret ± standard error':30}{'seeds':>6}" + "".join(f"{step:>16}" for step in report_steps)
    )
    curves = {}
    for name in arguments.strategies:
        seed_count = (arguments.gp_seeds or arguments.seeds) if name == "optuna-gp" else arguments.seeds
        seeds = range(arguments.first_seed, arguments.first_seed + seed_count)
        runs = np.array([compute_regret(name, benchmark, seed, arguments) for seed in seeds])
        mean, error = runs.mean(axis=0), runs.std(axis=0) / np.sqrt(max(seed_count - 1, 1))
        cells = "".join(f"{mean[step - 1]:>8.3f} ± {error[step - 1]:.3f}" for step in report_steps)
        print(f"{name:30}{seed_count:>6}{cells}", flush=True)
        curves[name] = mean.tolist()
    return curves


def print_trials_to_match(curves: Curves) -> None:
    for name, curve in curves.items():
        if name != "hybrid" and "hybrid" in curves:
            matches = (n for n, value in enumerate(curves["hybrid"], 1) if value <= curve[-1] + 1e-9)
            print(f"Trials for hybrid to match {name}'s {TRIAL_COUNT}: {next(matches, 'never')}")


def plot_regret(results: list[Path], output_path: Path) -> None:
    from matplotlib.figure import Figure

    columns = min(len(results), 3)
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(4.2 * columns, 3.2 * rows + 0.6), layout="constrained")
    for index, path in enumerate(results, 1):
        axes = figure.add_subplot(rows, columns, index, title=path.stem, xlabel="Trainings")
        for name, curve in json.loads(path.read_text()).items():
            style = "--" if name in ABLATIONS else "-"
            axes.plot(range(1, len(curve) + 1), curve, style, label=name, lw=2.5 if name == "hybrid" else 1.2)
        axes.set_yscale("symlog", linthresh=0.05)
        axes.set(ylabel="Mean regret (points)", ylim=(0, 2), xlim=(1, TRIAL_COUNT))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(output_path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+", help="one table; or with --plot, results")
    parser.add_argument("--cost", default="flops", help="the column that the budget limits")
    parser.add_argument(
        "--quantile", type=float, default=0.5, help="the fraction of candidates within budget"
    )
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--gp-seeds", type=int, help="fewer seeds for optuna-gp, which is slow")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--strategies", type=lambda text: text.split(","), default=DEFAULT_STRATEGIES, help="a,b,c"
    )
    parser.add_argument("--cache", type=Path, help="a directory in which Optuna's runs are cached")
    parser.add_argument("--out", type=Path, help="JSON: {name: [mean regret after 1..150 trials]}")
    parser.add_argument("--plot", type=Path, help="draw results into this image")
    arguments = parser.parse_args()
    try:
        if arguments.plot:
            plot_regret(arguments.files, arguments.plot)
            return
        if len(arguments.files) > 1 or arguments.seeds < 1 or not 0 < arguments.quantile <= 1:
            raise InputError("Give one table, at least one seed, and a quantile above 0 and at most 1")
        curves = compare_strategies(arguments)
        print_trials_to_match(curves)
        if arguments.out:
            arguments.out.write_text(json.dumps(curves))
    except (InputError, OSError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
