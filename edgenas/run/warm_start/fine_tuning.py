"""Plans trainings that start from an earlier model's weights, pruned or widened to their architecture."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import save

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_params
from edgenas.architecture.scaled import blend_widths
from edgenas.data.dataset import Dataset
from edgenas.run.evaluator import Job
from edgenas.run.planning.planner import Planner
from edgenas.run.workers import Workers
from edgenas.storage.journal import Journal
from edgenas.storage.run_config import RunConfig
from edgenas.storage.run_directory import RunDirectory
from edgenas.storage.weights import load_network
from edgenas.tasks.base import Task
from edgenas.training.inheritance import InitialCheckpoint, align_blocks
from edgenas.training.recipe import Recipe

_MAX_PRUNING_STAGES = 8


class InitialWeights(NamedTuple):
    architecture: Architecture
    # As in InitialCheckpoint.
    folds: tuple[bytes, ...]
    # Whether they descend from a pretrained network, whose features a high learning rate would erase.
    is_pretrained: bool


def read_initial_weights(directory: RunDirectory, config: RunConfig, task: Task) -> InitialWeights | None:
    if not (initial := config.initial_network):
        return None
    checkpoint = _load_checkpoint(directory.initial_weights, task)
    return InitialWeights(Architecture.parse(initial.architecture), (checkpoint,), bool(initial.pretrained))


def create_planner(
    dataset: Dataset,
    config: RunConfig,
    journal: Journal,
    workers: Workers,
    test_row_count: int,
    initial_weights: InitialWeights | None,
) -> Planner:
    arguments = dataset, config.settings, journal, workers, config.is_int8, test_row_count
    return FineTuningPlanner(initial_weights, *arguments) if initial_weights else Planner(*arguments)


def _load_checkpoint(path: Path, task: Task) -> bytes:
    """Order the output layers' rows as `task` orders its labels. A new label gets the mean row."""
    network = load_network(path)
    earlier, weights = network.model_spec.task, dict(network.weights)
    indices = {label: index for index, label in enumerate(earlier.labels)}
    rows = [indices.get(label, -1) for label in task.labels]
    for name, tensor in weights.items():
        if name.startswith("layers.output") and task.labels != earlier.labels and len(tensor) == len(indices):
            weights[name] = np.concatenate([tensor, tensor.mean(axis=0, keepdims=True)])[rows]
        if name.startswith("layers.output") and task.detects_outliers:
            # The last logit is a constant, which validation moves to the threshold.
            weights[name] = np.concatenate([weights[name][:-1], np.zeros_like(tensor[:1])])
    return save(weights)


class FineTuningPlanner(Planner):
    def __init__(self, initial_weights: InitialWeights, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._initial_weights = initial_weights

    def make_recipe(self, samples: float, final: bool = False, is_pretrained: bool = False) -> Recipe:
        recipe = super().make_recipe(samples, final, self._initial_weights.is_pretrained)
        if self._initial_weights.is_pretrained:
            return recipe
        # On CIFAR-10, half of the usual muon_rate validated 0.8 points above it, and a quarter 0.9 below.
        return recipe.model_copy(update={"rate": 0.7 * recipe.rate, "muon_rate": 0.5 * recipe.muon_rate})

    def make_job(self, key: int, architecture: Architecture, samples: float, recipe: Recipe) -> Job:
        source, folds, _ = self._initial_weights
        block_map = align_blocks(source, architecture)
        widest = blend_widths(source, architecture, block_map, 0)
        # Two stages for each halving of the parameters.
        ratio = count_params(self.lower(widest)) / count_params(self.lower(architecture))
        stage_count = min(max(math.ceil(2 * math.log2(ratio)), 1), _MAX_PRUNING_STAGES)
        stages = dict.fromkeys(
            blend_widths(source, architecture, block_map, index / stage_count)
            for index in range(stage_count + 1)
        )
        checkpoint = InitialCheckpoint(folds, block_map, tuple(map(self.lower, stages)), is_backbone=False)
        return replace(super().make_job(key, architecture, samples, recipe), initial_checkpoint=checkpoint)
