"""The training loop. Its schedule ends with the samples or with the seconds, whichever run out first."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from edgenas.architecture.costs import estimate_training_cost
from edgenas.architecture.primitives import Graph
from edgenas.clock import get_active_seconds
from edgenas.tasks.base import Predictions
from edgenas.training.allocator import retain_freed_memory
from edgenas.training.cuda_graph import CudaGraphRunner
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import autocast_to, get_fastest_dtype, get_memory_format
from edgenas.training.distillation import compute_losses, resize_output
from edgenas.training.inheritance import inherit_weights
from edgenas.training.least_squares import refit_output_layers
from edgenas.training.network import DynamicNet
from edgenas.training.optimizer import Optimizer
from edgenas.training.perturbation import Augmenter
from edgenas.training.pruning import measure_importance, sort_channels
from edgenas.training.recipe import LEVEL_CHANGES, Augmentation, Recipe
from edgenas.training.shards import count_shards, map_parallel

# Below this much work for each sample, casting costs more than bfloat16 saves.
_MIXED_PRECISION_COST = 1e6
# The most values in one activation of a prediction batch: within a CPU's cache, and enough to fill a GPU.
_CPU_PREDICTION_VALUES, _GPU_PREDICTION_VALUES = 2_000_000, 16_000_000
# The fraction of the schedule after which a pruned network has its final size.
_PRUNING_END = 0.45
_MIN_IMPORTANCE_ROWS, _MAX_IMPORTANCE_ROWS = 64, 512
_MAX_LEAST_SQUARES_ROWS = 20_000
_NO_AUGMENTATION = Augmentation()


class Diverged(ArithmeticError):
    pass


class Trainer:
    """`validation_rows` are for early stopping, if the recipe has a `patience`.

    `net` is pruned to each of `pruning_stages` in turn, early in the schedule, which replaces `self.net`.
    """

    def __init__(
        self,
        net: DynamicNet,
        data: DeviceDataset,
        rows: np.ndarray,
        recipe: Recipe,
        seed: int,
        cores: int = 1,
        validation_rows: np.ndarray | None = None,
        pruning_stages: Sequence[Graph] = (),
        frozen_layers: Collection[str] = (),
    ) -> None:
        self.data, self.rows, self.recipe, self.seed = data, rows, recipe, seed
        self.batch, self._cores = min(recipe.batch, len(rows)), cores
        self._pruning_stages, self._stage, self._frozen_layers = pruning_stages, 0, frozen_layers
        self._set_net(net)
        self.steps, self.progress = 0, 0.0
        self._validation_rows, self._validation_losses = validation_rows, list[float]()
        self._epoch, self._order = -1, torch.empty(0)
        self._indices = torch.zeros(self.batch, dtype=torch.int64, device=data.device)
        self._inputs = data.take(self._indices)
        self._augmenter = Augmenter(data, rows, recipe.augmentation)
        self._statistics_augmenter = Augmenter(data, rows, recipe.augmentation.select(LEVEL_CHANGES))
        # Why the steps ran without a CUDA graph, if they did.
        self.capture_error: str | None = None

    @property
    def samples(self) -> int:
        return self.steps * self.batch

    @retain_freed_memory()
    def run(
        self, samples: float, seconds: float = math.inf, after_step: Callable[[], bool | None] = bool
    ) -> None:
        """Trains to the end of the schedule, or until `after_step` returns True."""
        total_steps = max(1, round(samples / self.batch))
        started, progress_before = get_active_seconds(), self.progress
        runner, augmenter = CudaGraphRunner(self.data.device), self._augmenter
        while self.progress < 1:
            self._load_batch()
            self.net.training, self.net.tracks_running_stats = True, False
            self.optimizer.set_learning_rate_factor(
                self._get_learning_rate_factor(min(1, self.progress + 0.5 / total_steps))
            )
            if self.progress >= 1 - self.recipe.plain_ending and augmenter is self._augmenter:
                # Replacing the runner frees its graph before the next is captured.
                runner = CudaGraphRunner(self.data.device)
                augmenter = Augmenter(self.data, self.rows, _NO_AUGMENTATION)
            runner(partial(self._step, augmenter))
            self.capture_error = self.capture_error or runner.capture_error
            self.steps += 1
            time_progress = progress_before + (1 - progress_before) * (get_active_seconds() - started) / max(
                seconds, 1e-3
            )
            self.progress = max(self.steps / total_steps, time_progress if seconds < math.inf else 0)
            self.progress = 1.0 if self._has_stalled() else self.progress
            if (stage := self._get_due_stage()) > self._stage:
                runner = CudaGraphRunner(self.data.device)
                self._prune(stage)
            if after_step():
                break
        del runner
        if self.progress >= 1 and self.net.graph.nodes[-1].channels > self.net.model_spec.task.outputs:
            self._replace_graph(resize_output(self.net.graph, self.net.model_spec.task.outputs))
        self.update_batch_norm_stats()
        if (
            self.recipe.least_squares
            and self.progress >= 1
            and self.net.model_spec.task.is_continuous
            and not self.net.grids
        ):
            order = np.random.default_rng(self.seed).permutation(self.rows)
            refit_output_layers(self.net, self.data, order[: min(_MAX_LEAST_SQUARES_ROWS, self.samples // 4)])

    def state_dict(self) -> dict[str, np.ndarray]:
        state = {
            f"optimizer.{i}": tensor.cpu().numpy().copy() for i, tensor in enumerate(self.optimizer.state())
        }
        position = {
            "position": np.array([self.steps, self.progress]),
            "stage": np.array([self._stage]),
            "validation_losses": np.array(self._validation_losses),
            "random": torch.get_rng_state().numpy(),
        }
        return self.net.weights() | state | position

    def load_state_dict(self, saved: Mapping[str, np.ndarray]) -> None:
        if stage := int(saved.get("stage", [0])[0]):
            self._set_stage(stage)
        self.net.load_weights({name: array for name, array in saved.items() if name.startswith("layers.")})
        for index, tensor in enumerate(self.optimizer.state()):
            tensor.copy_(torch.tensor(saved[f"optimizer.{index}"]).view(tensor.shape))
        self.steps, self.progress = int(saved["position"][0]), float(saved["position"][1])
        torch.set_rng_state(torch.tensor(saved["random"]))
        self._validation_losses = list(saved.get("validation_losses", []))

    def _set_net(self, net: DynamicNet) -> None:
        device, cost = self.data.device, estimate_training_cost(net.graph)
        self.net = net.to(device, memory_format=get_memory_format(device))  # type: ignore[call-overload]
        is_mixed = cost > _MIXED_PRECISION_COST and not net.grids
        self.compute_dtype = get_fastest_dtype(device) if is_mixed else torch.float32
        self.optimizer = Optimizer(net, self.recipe, self.compute_dtype, self._frozen_layers)
        self.shards = count_shards(self._cores, self.batch, cost) if device.type == "cpu" else 1
        # Threads that drew from one generator would do so in no fixed order.
        self._generators = [None, *(torch.Generator() for _ in range(self.shards - 1))]

    def _set_stage(self, stage: int) -> None:
        self._stage = stage
        self._replace_graph(self._pruning_stages[stage - 1])

    def _replace_graph(self, graph: Graph) -> None:
        """Keep the leading channels of each tensor."""
        weights = self.net.weights()
        self._set_net(DynamicNet(graph, self.net.model_spec))
        inherit_weights(self.net, weights)

    def _get_due_stage(self) -> int:
        return int(len(self._pruning_stages) * min(1, self.progress / _PRUNING_END))

    def _prune(self, stage: int) -> None:
        self.update_batch_norm_stats()
        row_count = min(max(self.samples // (5 * stage), _MIN_IMPORTANCE_ROWS), _MAX_IMPORTANCE_ROWS)
        rows = self.data.rows.sample_epoch(self.rows, [self.seed, stage])[:row_count]
        sort_channels(self.net, measure_importance(self.net, self.data, rows))
        self._set_stage(stage)

    def _has_stalled(self) -> bool:
        patience, losses = self.recipe.patience, self._validation_losses
        if not patience or self._validation_rows is None or self.steps % (len(self.rows) // self.batch):
            return False
        self.update_batch_norm_stats()
        predictions = predict_rows(self.net, self.data, self._validation_rows)
        losses.append(predictions.mean(predictions.losses))
        return len(losses) - 1 - int(np.argmin(losses)) >= patience

    def _get_learning_rate_factor(self, progress: float) -> float:
        warm_up, floor = self.recipe.warm_up, self.recipe.final_rate
        if progress < warm_up:
            return progress / warm_up
        left = (1 - progress) / (1 - warm_up)
        shapes = {"constant": 1.0, "linear": left, "cosine": (1 - math.cos(math.pi * left)) / 2}
        return floor + (1 - floor) * shapes[self.recipe.schedule]

    def _load_batch(self, ahead: int = 0) -> None:
        epoch, position = divmod(self.steps + ahead, len(self.rows) // self.batch)
        if epoch != self._epoch:
            order = self.data.rows.sample_epoch(self.rows, [self.seed, epoch])
            self._epoch, self._order = epoch, torch.tensor(order, device=self.data.device)
        self._indices.copy_(self._order[position * self.batch : (position + 1) * self.batch])
        self._inputs.copy_(self.data.take(self._indices))

    def _compute_logits(self, features: Tensor, generator: torch.Generator | None = None) -> Tensor:
        with autocast_to(self.compute_dtype, self.data.device):
            return torch.cat(self.net.compute_member_logits(features, generator)).float()

    def _step(self, augmenter: Augmenter) -> None:
        batch = augmenter(self._inputs, self._indices), self._indices
        parts = zip(*(tensor.tensor_split(self.shards) for tensor in batch), self._generators, strict=True)
        self.optimizer.step(map_parallel(lambda part: self._compute_gradients(*part), list(parts)))

    def _compute_gradients(
        self, features: Tensor, indices: Tensor, generator: torch.Generator | None
    ) -> Sequence[Tensor]:
        if generator:
            generator.manual_seed(hash((self.seed, self.steps, self._generators.index(generator))) % 2**32)
        logits = self._compute_logits(features, generator)
        indices = indices.repeat(len(logits) // len(indices))
        losses = compute_losses(self.data, logits, indices, self.recipe.label_smoothing)
        return self.optimizer.gradients(losses @ self.data.weights[indices] / self.batch)

    def update_batch_norm_stats(self) -> None:
        """Measures the norms' statistics for the current weights, with no augmentation but LEVEL_CHANGES."""
        self.net.eval().tracks_running_stats = True
        with torch.no_grad():
            for count in range(min(len(self.rows) // self.batch, 64, 4 + self.steps // 40)):
                self._load_batch(count)
                self.net.measured_batches = count + 1
                self._compute_logits(self._statistics_augmenter(self._inputs, self._indices))
        self.net.measured_batches = None


def predict_rows(
    net: DynamicNet,
    data: DeviceDataset,
    rows: np.ndarray,
    exact: bool = False,
    augmentation: Augmentation = _NO_AUGMENTATION,
) -> Predictions:
    """Unless `exact`, in the precision that is fastest."""
    net.eval()
    augmenter = Augmenter(data, rows, augmentation)
    value_count = _CPU_PREDICTION_VALUES if data.device.type == "cpu" else _GPU_PREDICTION_VALUES
    batch = max(1, value_count // max(node.elements for node in net.graph.nodes))
    mixed = (
        not exact
        and not net.model_spec.task.is_continuous
        and estimate_training_cost(net.graph) > _MIXED_PRECISION_COST
    )
    parts = []
    with torch.no_grad():
        for start in range(0, len(rows), batch):
            indices = torch.tensor(rows[start : start + batch], device=data.device)
            features = augmenter(data.take(indices), indices)
            with autocast_to(get_fastest_dtype(data.device) if mixed else torch.float32, data.device):
                logits = net.body(features)
            parts.append(logits.float())
    outputs = net.apply_output_steps(torch.cat(parts).cpu(), 1).numpy()
    if not np.isfinite(outputs).all():
        raise Diverged
    weights = None if data.rows.weights is None else data.rows.weights[rows]
    return Predictions(net.model_spec.task, data.rows.targets[rows], outputs, weights)
