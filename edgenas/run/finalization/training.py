"""Trains a finalist with the time that is left, saving its state as it goes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from safetensors.numpy import load_file, save

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.network import Network
from edgenas.clock import get_active_seconds
from edgenas.errors import CheckFailed
from edgenas.files import write_atomically
from edgenas.hardware.nvml import GpuMonitor
from edgenas.records import GpuReadings, Trial
from edgenas.run.context import RunContext
from edgenas.run.evaluator import Job, create_trainer
from edgenas.run.finalization.teacher import FEATURE_COUNT, load_teacher_features, prepare_teacher
from edgenas.run.finalization.validation import (
    Validation,
    apply_validation,
    get_trial_validation,
    validate_predictions,
)
from edgenas.run.initial_weights import load_trial_checkpoint, make_pretrained_checkpoint
from edgenas.storage.events import FinalLength, TrainingProgress
from edgenas.storage.migrations import upgrade_tensor_names
from edgenas.tasks.base import Predictions
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import fork_seeded_rng, get_gpu_uuid
from edgenas.training.distillation import resize_output
from edgenas.training.inheritance import InitialCheckpoint
from edgenas.training.int8 import fine_tune, measure_ranges
from edgenas.training.trainer import Trainer, predict_rows

CHECKPOINT_SECONDS = 20
# Of the time and of the samples, for quantization-aware fine-tuning if it is needed.
FINE_TUNING_FRACTION = 0.1


@dataclass(frozen=True)
class TrainedModel:
    trial: Trial
    # Its spec holds the decision threshold.
    network: Network
    validation_score: float
    validation_source: Literal["model", "trial"]
    epochs: float
    seconds: float
    gpu: GpuReadings | None
    # Whether the training reached its planned length before the time ran out.
    is_complete: bool
    # With int8: the fp32 network and its validation score.
    fp32: tuple[Network, float] | None = None


def train_finalist(context: RunContext, trial: Trial) -> TrainedModel:
    planner, settings, started = context.planner, context.config.settings, get_active_seconds()
    architecture, fold, device = (
        Architecture.parse(trial.architecture),
        planner.final_fold,
        planner.workers.devices[0],
    )
    model_spec = architecture.resolve_model_spec(planner.dataset.model_spec)
    rows = fold.train if fold else np.arange(len(planner.dataset.rows))
    validation_rows = (fold or planner.dataset.folds[0]).validation
    length = context.journal.decide(
        FinalLength, lambda: _plan_length(context, trial), trial=trial.trial, architecture=trial.architecture
    )
    data = context.evaluator.get_device_dataset(model_spec, device)
    recipe = settings.final or planner.make_recipe(length.expected_samples, True, bool(trial.pretrained))
    job = planner.make_job(trial.trial, architecture, length.max_samples, recipe)
    job = replace(
        job,
        cores=planner.workers.cores,
        initial_checkpoint=_load_checkpoint(context, trial, length.expected_samples)
        or job.initial_checkpoint,
    )
    with GpuMonitor(get_gpu_uuid(device)) as monitor, fork_seeded_rng(settings.seed, data.device):
        trainer = create_trainer(
            _add_teacher(context, job, data) if length.is_distilled else job, 0, data, rows, validation_rows
        )
        _run_with_checkpoints(context, trainer, length, context.directory.final_checkpoint)
    # This raises Diverged, so it also runs for a model that was trained on these rows.
    predictions = predict_rows(trainer.net, data, validation_rows, exact=True)
    metric = context.evaluator.metric
    validation = (
        validate_predictions(predictions, metric) if fold else get_trial_validation(trial, model_spec.task)
    )
    trained = TrainedModel(
        trial,
        apply_validation(trainer.net.to_network(), validation),
        validation.score,
        "model" if fold else "trial",
        trainer.samples / len(rows),
        get_active_seconds() - started,
        monitor.readings,
        trainer.samples > 0.95 * length.max_samples,
    )
    return quantize_model(context, trained, trainer, validation_rows) if context.config.is_int8 else trained


def _load_checkpoint(context: RunContext, trial: Trial, samples: float) -> InitialCheckpoint | None:
    architecture, settings = Architecture.parse(trial.architecture), context.config.settings
    if trial.pretrained:
        # The trial was pruned in a few steps. A longer training prunes again, more gradually.
        return make_pretrained_checkpoint(
            context.backbones[trial.pretrained], architecture, context.checker.model_spec, samples
        )
    # A tuned length holds only for a training from scratch, and a given recipe describes one.
    is_continued = not (context.planner.lengths.is_length_tuned or settings.final or settings.arch)
    return load_trial_checkpoint(context.checkpoints, trial if is_continued else None, architecture)


def _add_teacher(context: RunContext, job: Job, data: DeviceDataset) -> Job:
    assert job.initial_checkpoint
    data.teacher_features = load_teacher_features(context).to(data.device)
    output_count = job.model_spec.task.outputs + FEATURE_COUNT
    graphs = tuple(resize_output(graph, output_count) for graph in job.initial_checkpoint.graphs)
    return replace(job, initial_checkpoint=job.initial_checkpoint._replace(graphs=graphs))


def _plan_length(context: RunContext, trial: Trial) -> FinalLength:
    planner = context.planner
    samples = planner.compute_final_samples(trial)
    is_distilled = bool(trial.pretrained) and prepare_teacher(context)
    seconds = planner.estimate_final_seconds(Architecture.parse(trial.architecture), samples)
    expected = samples * min(1.0, planner.get_training_seconds_left() / seconds)
    return FinalLength(
        trial=trial.trial,
        architecture=trial.architecture,
        max_samples=samples,
        expected_samples=expected,
        is_distilled=is_distilled,
    )


def _run_with_checkpoints(context: RunContext, trainer: Trainer, length: FinalLength, path: Path) -> None:
    identity = np.frombuffer(f"length {length.round} {length.architecture}".encode(), np.uint8)
    if path.exists() and np.array_equal((state := load_file(path))["identity"], identity):
        trainer.load_state_dict(upgrade_tensor_names(state, trainer.net.graph))
    saved_at = get_active_seconds()

    def save_periodically() -> None:
        nonlocal saved_at
        context.observer.training(trainer.progress)
        if get_active_seconds() - saved_at > CHECKPOINT_SECONDS or trainer.progress >= 1:
            write_atomically(path, save(trainer.state_dict() | {"identity": identity}))
            context.journal.append(TrainingProgress(fraction=round(min(1, trainer.progress), 3)))
            saved_at = get_active_seconds()

    fraction = 1 - FINE_TUNING_FRACTION * context.config.is_int8
    seconds = fraction * context.planner.get_training_seconds_left(trainer.net.graph)
    trainer.run(length.max_samples, seconds, save_periodically)


def quantize_model(
    context: RunContext, fp32: TrainedModel, trainer: Trainer, validation_rows: np.ndarray
) -> TrainedModel:
    net, data, backend, metric = trainer.net, trainer.data, context.checker.backend, context.evaluator.metric
    task, rows, ranges = (
        net.model_spec.task,
        data.rows.select(validation_rows),
        measure_ranges(net, data, trainer.rows),
    )

    def validate_int8() -> tuple[Validation, float]:
        outputs = backend.load_predictor(backend.export(net.to_network(ranges)))(rows.inputs)
        int8 = validate_predictions(Predictions(task, rows.targets, outputs, rows.weights), metric)
        return int8, metric.normalize(fp32.validation_score, task) - metric.normalize(int8.score, task)

    max_drop = context.config.settings.max_int8_drop
    int8, drop = validate_int8()
    if drop > max_drop:
        context.observer.phase("fine-tuning for int8")
        samples = max(FINE_TUNING_FRACTION * trainer.samples, context.planner.lengths.min_samples)
        seconds = context.planner.get_training_seconds_left(net.graph)
        fine_tune(net, data, trainer.rows, ranges, backend.quantization, trainer.recipe, samples, seconds)
        int8, drop = validate_int8()
    if drop > max_drop:
        raise CheckFailed(
            f"int8 costs {drop:.2f} points of {task.metric} even after fine-tuning, "
            f"and --max-int8-drop allows {max_drop:g}"
        )
    network = apply_validation(net.to_network(ranges), int8)
    return replace(
        fp32, network=network, validation_score=int8.score, fp32=(fp32.network, fp32.validation_score)
    )
