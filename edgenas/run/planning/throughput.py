"""Measures how long trainings take, alone and with other workers on the same device."""

import time
from dataclasses import replace

import numpy as np

from edgenas.architecture.costs import estimate_training_cost
from edgenas.architecture.primitives import Graph
from edgenas.executors.base import Executor
from edgenas.run.evaluator import Job, TrialResult
from edgenas.storage.events import ThroughputModel
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import fork_seeded_rng, release_cached_memory, synchronize_device
from edgenas.training.network import DynamicNet
from edgenas.training.recipe import PERTURBATIONS, make_default_recipe
from edgenas.training.trainer import Trainer

# A GPU's steps are timed in blocks, so that they overlap their launches as they do in training.
_GPU_BLOCK_STEPS = 10
_GPU_BATCH = 512
# What a job of the concurrency measurement trains for, alone.
_CONCURRENT_JOB_SECONDS = 0.3
_MIN_JOB_STEPS = 4
_JOB_TIMEOUT_SECONDS = 300


def measure_throughput(graph: Graph, data: DeviceDataset, rows: np.ndarray, cores: int) -> ThroughputModel:
    """Time one training alone. Two batch sizes separate the cost of a step from the cost of a sample."""
    recipe = make_default_recipe(
        data.model_spec, len(rows), 10 * len(rows), ("shift", "cutout", "mixing", *PERTURBATIONS), cores
    )
    on_cpu = data.device.type == "cpu"
    block_steps = 1 if on_cpu else _GPU_BLOCK_STEPS

    def measure_step_seconds(batch: int) -> float:
        # The first timestamp follows the first block, so warm-up and capture are not timed.
        timestamps: list[float] = []

        def record_timestamp() -> bool:
            if trainer.steps % block_steps:
                return False
            synchronize_device(data.device)
            timestamps.append(time.perf_counter())
            return len(timestamps) > 12 or (len(timestamps) > 2 and timestamps[-1] - timestamps[0] > 0.3)

        with fork_seeded_rng(0, data.device):
            net = DynamicNet(graph, data.model_spec)
            trainer = Trainer(net, data, rows, recipe.model_copy(update={"batch": batch}), 0, cores)
            trainer.run(1e9, after_step=record_timestamp)
        return float(np.percentile(np.diff(timestamps), 35)) / block_steps

    batch = max(4, min(len(rows), recipe.batch if on_cpu else _GPU_BATCH))
    full, half = measure_step_seconds(batch), measure_step_seconds(batch // 2)
    release_cached_memory(str(data.device))
    per_step = min(max(2 * half - full, 0.05 * full), 0.95 * full)
    return ThroughputModel(
        seconds_per_node=per_step / (len(graph.nodes) + 6),
        cost_per_second=estimate_training_cost(graph) * batch / (full - per_step),
    )


def measure_concurrency(
    model: ThroughputModel, executor: Executor[Job, TrialResult], job: Job, fold_count: int
) -> ThroughputModel:
    """Return `model` with the startup time and the slowdown of `job` while every worker runs it."""
    batch = job.recipe.batch

    def time_jobs(step_count: int) -> float:
        jobs = [replace(job, key=key, samples=step_count * batch) for key in range(executor.workers)]
        started = time.perf_counter()
        list(executor.run(jobs, _JOB_TIMEOUT_SECONDS))
        return time.perf_counter() - started

    time_jobs(_MIN_JOB_STEPS)  # A worker's first job also initializes its device and loads the data.
    startup_seconds, slowdown = time_jobs(_MIN_JOB_STEPS), 1.0
    if executor.workers > 1:
        step_seconds = model.estimate_seconds(job.graph, fold_count * batch, batch)
        step_count = max(_MIN_JOB_STEPS, round(_CONCURRENT_JOB_SECONDS / step_seconds))
        seconds = time_jobs(_MIN_JOB_STEPS + step_count) - startup_seconds
        slowdown = max(1.0, seconds / (step_count * step_seconds))
    return model.model_copy(update={"startup_seconds": startup_seconds, "slowdown": slowdown})
