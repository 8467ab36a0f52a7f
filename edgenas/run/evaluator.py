"""Trains and scores one candidate. This is what a worker runs."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save

from edgenas.architecture.primitives import Graph
from edgenas.clock import get_active_seconds
from edgenas.data.dataset import Dataset, Fold, Rows
from edgenas.data.images.resizing import resize_images
from edgenas.executors.base import Failure
from edgenas.hardware.nvml import GpuMonitor
from edgenas.records import GpuReadings, RejectionReason
from edgenas.specs import ImageSpec, InputSpec, ModelSpec, SignalSpec
from edgenas.tasks.base import Predictions, Threshold
from edgenas.tasks.metrics import Metric
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import (
    fork_seeded_rng,
    get_gpu_uuid,
    is_out_of_memory,
    limit_gpu_memory,
    release_cached_memory,
)
from edgenas.training.inheritance import InitialCheckpoint
from edgenas.training.int8 import equalize_channels
from edgenas.training.network import DynamicNet
from edgenas.training.pruning import fit_output_layer
from edgenas.training.recipe import PERTURBATIONS, Augmentation, Recipe
from edgenas.training.trainer import Diverged, Trainer, predict_rows

_OUTPUT_LAYER_ROWS = 256
_PERTURBED_ROWS = 1500
_MAX_CACHED_SIGNAL_BYTES = 3e8


@dataclass(frozen=True)
class Job:
    key: int
    graph: Graph
    model_spec: ModelSpec
    recipe: Recipe
    samples: float
    seed: int
    seconds: float = math.inf
    data_fraction: float = 1.0
    # Validation rows to score on, at most; scoring should not cost more than a short training does.
    validation_rows: int | None = None
    cores: int = 1
    device: str = "cpu"
    memory_bytes: int = 0
    initial_checkpoint: InitialCheckpoint | None = None


@dataclass(frozen=True)
class TrialResult:
    score: float
    loss: float
    threshold: Threshold | None
    samples: int
    seconds: float
    gpu: GpuReadings | None
    # Why the job trained without a CUDA graph, if it did.
    capture_error: str | None = None
    logit_factor: float | None = None
    # The trained weights of each fold, as a safetensors file.
    checkpoints: tuple[bytes, ...] = ()
    # The score and the loss under the recipe's perturbations, if it has any.
    perturbed: tuple[float, float] | None = None


class _FoldResult(NamedTuple):
    predictions: Predictions
    samples: int
    capture_error: str | None
    checkpoint: bytes
    perturbed: Predictions | None


def resize_rows(rows: Rows, model_spec: ModelSpec, cache: Path | None = None) -> Rows:
    """Return `rows` at the resolution that a model takes."""
    input_spec = model_spec.input
    return (
        replace(rows, inputs=resize_images(rows.inputs, input_spec, cache))
        if isinstance(input_spec, ImageSpec)
        else rows
    )


def score_predictions(predictions: Predictions, metric: Metric) -> tuple[float, Threshold | None]:
    """Return the score, and the decision threshold that is best on these rows."""
    threshold = predictions.task.fit_threshold(predictions)
    return metric.score(replace(predictions, task=replace(predictions.task, threshold=threshold))), threshold


def describe_training_error(error: Exception) -> Failure:
    """Raise `error` again unless it is divergence or a lack of memory."""
    if isinstance(error, Diverged):
        return Failure(RejectionReason.DIVERGED, "its outputs were no longer finite")
    if not is_out_of_memory(error):
        raise error
    return Failure(RejectionReason.OUT_OF_MEMORY, str(error).partition("\n")[0][:200] or None)


def estimate_dataset_bytes(dataset: Dataset) -> int:
    """Estimate the GPU memory that the data takes."""
    return min(dataset.rows.inputs.nbytes, 10**9)


def create_trainer(
    job: Job, fold_index: int, data: DeviceDataset, rows: np.ndarray, validation_rows: np.ndarray
) -> Trainer:
    checkpoint = job.initial_checkpoint
    net = (
        checkpoint.create_net(job.graph, job.model_spec, fold_index)
        if checkpoint
        else DynamicNet(job.graph, job.model_spec)
    )
    stages, frozen = (checkpoint.graphs[1:], checkpoint.frozen_layers) if checkpoint else ((), ())
    trainer = Trainer(
        net, data, rows, job.recipe, job.seed + fold_index, job.cores, validation_rows, stages, frozen
    )
    if checkpoint and checkpoint.graphs and checkpoint.is_backbone:
        equalize_channels(net)
        trainer.update_batch_norm_stats()
        row_count = min(max(_OUTPUT_LAYER_ROWS, 8 * job.model_spec.task.outputs), round(job.samples / 2) + 2)
        fit_output_layer(net, data, data.rows.sample_epoch(rows, 0)[:row_count])
    return trainer


class Evaluator:
    def __init__(self, dataset: Dataset, metric: Metric, cache: Path | None, gpu_bytes: float | None) -> None:
        self.dataset, self.metric, self.cache, self.gpu_bytes = dataset, metric, cache, gpu_bytes
        self._device_datasets: dict[tuple[InputSpec, str], DeviceDataset] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_device_datasets": {}}

    def get_device_dataset(self, model_spec: ModelSpec, device: str) -> DeviceDataset:
        """A search switches among spectra often, so those of a small data set are all kept."""
        key, cached = (model_spec.input, device), self._device_datasets
        if key not in cached:
            if self.gpu_bytes:
                limit_gpu_memory(device, self.gpu_bytes)
            cached_bytes = sum(each.inputs.nbytes for each in cached.values())
            if not isinstance(model_spec.input, SignalSpec) or cached_bytes > _MAX_CACHED_SIGNAL_BYTES:
                cached.clear()
            cached[key] = DeviceDataset(
                resize_rows(self.dataset.rows, model_spec, self.cache), model_spec, device
            )
        return cached[key]

    def __call__(self, job: Job) -> TrialResult | Failure:
        started = get_active_seconds()
        try:
            with GpuMonitor(get_gpu_uuid(job.device)) as monitor:
                folds = [self._train_fold(job, *each) for each in enumerate(self.dataset.folds)]
        except (Diverged, MemoryError, RuntimeError) as error:
            return describe_training_error(error)
        finally:
            release_cached_memory(job.device)
        pooled = _pool_predictions([fold.predictions for fold in folds])
        value, threshold = score_predictions(pooled, self.metric)
        factor = pooled.task.fit_logit_factor(pooled) if len(folds) > 1 else None
        perturbed = None
        if parts := [fold.perturbed for fold in folds if fold.perturbed]:
            joined = _pool_predictions(parts)
            perturbed = score_predictions(joined, self.metric)[0], joined.mean(joined.losses)
        seconds = get_active_seconds() - started
        loss, first, checkpoints = (
            pooled.mean(pooled.losses),
            folds[0],
            tuple(fold.checkpoint for fold in folds),
        )
        return TrialResult(
            value,
            loss,
            threshold,
            first.samples,
            seconds,
            monitor.readings,
            first.capture_error,
            factor,
            checkpoints,
            perturbed,
        )

    def _train_fold(self, job: Job, index: int, fold: Fold) -> _FoldResult:
        data, seed = self.get_device_dataset(job.model_spec, job.device), job.seed + index
        shuffle = np.random.default_rng(0).permutation
        train = shuffle(fold.train)[: max(2, round(job.data_fraction * len(fold.train)))]
        validation = np.sort(shuffle(fold.validation)[: job.validation_rows])
        with fork_seeded_rng(seed, data.device):
            trainer = create_trainer(job, index, data, train, validation)
            trainer.run(job.samples, job.seconds / len(self.dataset.folds))
            predictions = predict_rows(trainer.net, data, validation)
        perturbed = _predict_perturbed(job, trainer.net, data, validation)
        checkpoint = save(trainer.net.weights())
        return _FoldResult(predictions, trainer.samples, trainer.capture_error, checkpoint, perturbed)


def _predict_perturbed(
    job: Job, net: DynamicNet, data: DeviceDataset, rows: np.ndarray
) -> Predictions | None:
    """Every candidate gets the same random changes. Few rows are repeated, for a steadier score."""
    names = [name for name in PERTURBATIONS if getattr(job.recipe.augmentation, name)]
    if not names:
        return None
    repeat_count = max(1, int(min(_PERTURBED_ROWS, job.samples / 8) // len(rows)))
    with fork_seeded_rng(0, data.device):
        augmentation = Augmentation(**dict.fromkeys(names, 1))
        return predict_rows(net, data, np.tile(rows, repeat_count), augmentation=augmentation)


def _pool_predictions(parts: list[Predictions]) -> Predictions:
    weights = [part.weights for part in parts if part.weights is not None]
    return Predictions(
        parts[0].task,
        np.concatenate([part.targets for part in parts]),
        np.concatenate([part.outputs for part in parts]),
        np.concatenate(weights) if weights else None,
    )
