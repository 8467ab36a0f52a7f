"""The features of the largest pretrained network, which the final training of a pruned one imitates."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edgenas.architecture.architecture import Architecture, make_block
from edgenas.clock import get_active_seconds
from edgenas.data.storage import cached, digest
from edgenas.pretrained.loading import Backbone, DownloadFailed, load_timm_model
from edgenas.run.context import RunContext
from edgenas.training.allocator import retain_freed_memory
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import fork_seeded_rng
from edgenas.training.shards import map_parallel

FEATURE_COUNT = 48
# Smaller images are enlarged, since the teacher reduces them 32 times.
_MIN_IMAGE_SIDE = 96
_BATCH_ROWS, _TIMED_BATCHES = 16, 10
_MAX_PCA_ROWS = 4000
_IMPORT_SECONDS = 3
# Of the time that is left for the final training.
_MAX_TIME_FRACTION = 0.3
# Inference costs about this fraction of training.
_INFERENCE_COST = 0.3


def prepare_teacher(context: RunContext) -> bool:
    """Compute and cache the features if there is time for that. Return whether they are available."""
    max_seconds = _MAX_TIME_FRACTION * context.planner.get_training_seconds_left()
    if _estimate_seconds(context) > max_seconds:
        return False
    try:
        load_teacher_features(context, max_seconds)
    except TimeoutError:
        return False
    except DownloadFailed as error:
        context.observer.warn(f"{error}. Training without a teacher")
        return False
    return True


def _estimate_seconds(context: RunContext) -> float:
    dataset = context.planner.dataset
    size = make_block("input", size=max(*dataset.model_spec.input.shape[:2], _MIN_IMAGE_SIDE))
    architecture = Architecture.of([size, *_select_teacher(context).architecture.blocks])
    return _IMPORT_SECONDS + _INFERENCE_COST * context.planner.estimate_final_seconds(
        architecture, len(dataset.rows)
    )


def load_teacher_features(context: RunContext, max_seconds: float = math.inf) -> Tensor:
    """Return a vector of length 1 for each training and validation row. No label is used.

    Raise TimeoutError as soon as the first batches show that it would take over `max_seconds`.
    """
    shape = (len(context.planner.dataset.rows), FEATURE_COUNT)
    key = digest(context.config.fingerprint, _select_teacher(context).source, shape)
    batches = (_reduce_features(_compute_features(context, max_seconds)).numpy() for _ in range(1))
    with fork_seeded_rng(0, torch.device("cpu")):
        return torch.tensor(np.asarray(cached(context.directory.cache, key, batches, shape, "float32")))


def _select_teacher(context: RunContext) -> Backbone:
    return max(context.backbones.values(), key=lambda backbone: len(backbone.checkpoint))


@retain_freed_memory()
def _compute_features(context: RunContext, max_seconds: float) -> Tensor:
    """This is timm's own model: without its gates, a converted one loses 6 points in a linear probe."""
    dataset, workers = context.planner.dataset, context.planner.workers
    data = DeviceDataset(dataset.rows, dataset.model_spec, workers.devices[0])
    model = load_timm_model(_select_teacher(context).source, context.observer.download)
    model.reset_classifier(0)
    model.to(data.device, memory_format=torch.channels_last)

    @torch.no_grad()
    def compute_batch(rows: np.ndarray) -> Tensor:
        images = data.features(rows).expand(-1, 3, -1, -1)
        if (factor := _MIN_IMAGE_SIDE / max(images.shape[2:])) > 1:
            images = F.interpolate(images, scale_factor=factor, mode="bilinear")
        return model(images).cpu()

    def compute_shard(rows: np.ndarray, batch_rows: int) -> Tensor:
        first, *batches = np.array_split(rows, -(-len(rows) // batch_rows))
        parts, started = [compute_batch(first)], get_active_seconds()
        for count, batch in enumerate(batches, 1):
            parts.append(compute_batch(batch))
            if (
                count == _TIMED_BATCHES
                and (get_active_seconds() - started) * len(batches) / count > max_seconds
            ):
                raise TimeoutError
        return torch.cat(parts)

    shard_count = 1 if workers.on_gpu else min(workers.cores, len(dataset.rows))
    shards = np.array_split(np.arange(len(dataset.rows)), shard_count)
    batch_rows = _BATCH_ROWS * (16 if workers.on_gpu else 1)
    return torch.cat(map_parallel(partial(compute_shard, batch_rows=batch_rows), shards))


def _reduce_features(features: Tensor) -> Tensor:
    """Return the leading principal components, padded with zeros if there are too few rows."""
    centered = features - features.mean(dim=0)
    sample = centered[torch.randperm(len(centered))[:_MAX_PCA_ROWS]]
    axes = torch.svd_lowrank(sample, min(FEATURE_COUNT, *sample.shape))[2]
    return F.pad(F.normalize(centered @ axes, dim=1), (0, FEATURE_COUNT - axes.shape[1]))
