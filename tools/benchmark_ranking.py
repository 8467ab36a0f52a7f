"""How well a search's first rung ranks its candidates: Spearman's correlation with long trainings.

The candidates are spread over the ranking of a finished run. The long trainings are scored on its test rows.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import arguments_for, print_header, print_row
from loky import get_reusable_executor
from scipy.stats import spearmanr

from edgenas.architecture.architecture import Architecture
from edgenas.data.dataset import Fold, Rows
from edgenas.data.loading import load
from edgenas.data.options import DataOptions
from edgenas.pretrained.loading import load_backbone
from edgenas.run.evaluator import Evaluator, Job
from edgenas.run.initial_weights import make_pretrained_checkpoint
from edgenas.storage.journal import read_events
from edgenas.storage.run_directory import RunDirectory
from edgenas.tasks.metrics import find_metric
from edgenas.training.recipe import adapt_to_pretrained, make_default_recipe
from edgenas.tuning.ranking import rank_trials


def train_fully(dataset, trial, samples):
    architecture, spec = Architecture.parse(trial.architecture), dataset.model_spec
    recipe, checkpoint = (
        make_default_recipe(spec, len(dataset.folds[0].train), samples, ("flip", "shift"), 1),
        None,
    )
    if trial.pretrained:
        recipe = adapt_to_pretrained(recipe, len(dataset.folds[0].train), samples, (), 1)
        checkpoint = make_pretrained_checkpoint(
            load_backbone(trial.pretrained, print), architecture, spec, samples
        )
    job = Job(
        0,
        architecture.lower(spec),
        architecture.resolve_model_spec(spec),
        recipe,
        samples,
        1,
        initial_checkpoint=checkpoint,
    )
    return Evaluator(dataset, find_metric(spec.task.metric), None, None)(job).score


def main():
    parser = arguments_for(__doc__, data=False)
    parser.add_argument("run", type=RunDirectory)
    parser.add_argument("--candidates", type=int, default=10)
    parser.add_argument("--samples", type=int, default=20_000)
    arguments = parser.parse_args()
    config = arguments.run.read_config()
    ranked = [trial for trial in rank_trials(read_events(arguments.run.journal)) if not trial.rung]
    trials = [
        ranked[index] for index in np.linspace(0, len(ranked) - 1, arguments.candidates).round().astype(int)
    ]
    with tempfile.TemporaryDirectory() as cache:
        loaded = load(config.data, DataOptions(seed=config.settings.seed), Path(cache))
        dataset, test = loaded.dataset, loaded.test
        rows = Rows(
            np.concatenate([dataset.rows.inputs, test.inputs]), np.append(dataset.rows.targets, test.targets)
        )
    dataset = replace(
        dataset, rows=rows, folds=(Fold(dataset.folds[0].train, np.arange(len(dataset.rows), len(rows))),)
    )
    executor = get_reusable_executor(env={"OMP_NUM_THREADS": "1"})
    scores = list(executor.map(lambda trial: train_fully(dataset, trial, arguments.samples), trials))
    print_header("Trial", "Reward at the first rung", "Score after the long training")
    for trial, score in zip(trials, scores, strict=True):
        print_row(trial.trial, f"{trial.reward:.1f}", f"{score:.1%}")
    print(f"Spearman's correlation: {spearmanr([trial.reward for trial in trials], scores).statistic:.2f}")


if __name__ == "__main__":
    main()
