"""Divides a run's time between the search and the final training, and sizes each training."""

import math
from collections.abc import Sequence

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_params
from edgenas.architecture.primitives import Graph
from edgenas.data.dataset import Dataset
from edgenas.records import Trial
from edgenas.run.evaluator import Job, estimate_dataset_bytes
from edgenas.run.planning import budget
from edgenas.run.workers import Workers
from edgenas.specs import SignalSpec
from edgenas.storage.events import Deadline, RungSchedule, ThroughputModel, TimeSchedule
from edgenas.storage.journal import Journal
from edgenas.storage.settings import DEFAULT_SECONDS, Settings
from edgenas.training.recipe import Recipe, adapt_to_pretrained, make_default_recipe

_EXPORT_SECONDS, _MARGIN_FRACTION = 1.4, 0.005
# For scoring a model of signals under noise, and on simulated recordings.
_FIELD_TEST_SECONDS = 1.5
# Scoring a row costs about this fraction of training on it.
_SCORING_COST = 0.25
_THROUGHPUT_UPDATE_RATE = 0.3
_SATURATED_PROMOTION_FRACTION = 0.5
# Fewer epochs than this are too few to overfit.
_MIN_OVERFITTING_EPOCHS = 5
_LARGE_TABLE_EPOCHS = 20
# Fine-tuning gains little from a longer final training, so the search gets more of the time.
_PRETRAINED_SEARCH_FRACTION, _PRETRAINED_EXPLORATION_FRACTION = 0.42, 0.3


def get_seconds_left(journal: Journal, time_limit: float | None) -> float:
    deadline = journal.find(Deadline)
    return (deadline.seconds if deadline else time_limit or math.inf) - journal.get_elapsed_seconds()


class Planner:
    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        journal: Journal,
        workers: Workers,
        is_int8: bool,
        test_row_count: int,
    ) -> None:
        self.dataset, self.settings, self.journal, self.workers = dataset, settings, journal, workers
        self._is_int8, self._test_row_count = is_int8, test_row_count
        self.lengths = budget.compute_training_lengths(dataset)
        self.train_row_count = len(dataset.folds[0].train)
        # The final training's rows and its validation rows. None: it trains on all rows.
        self.final_fold = dataset.folds[0] if is_int8 or settings.final else dataset.final_fold
        # Both are set when the search is initialized.
        self.throughput = ThroughputModel()
        self.augmentations: Sequence[str] = ()

    def lower(self, architecture: Architecture) -> Graph:
        return architecture.lower(self.dataset.model_spec)

    def get_seconds_left(self) -> float:
        return get_seconds_left(self.journal, self.settings.time)

    def get_training_seconds_left(self, graph: Graph | None = None) -> float:
        """Reserve time to export and report and, given the `graph`, to score it on a CPU."""
        reserved = _EXPORT_SECONDS + _MARGIN_FRACTION * (self.settings.time or 0)
        if graph:
            rows = self._test_row_count + len(self.dataset.folds[0].validation)
            reserved += ThroughputModel().estimate_seconds(graph, rows * _SCORING_COST, batch=64)
            reserved += _FIELD_TEST_SECONDS * isinstance(self.dataset.model_spec.input, SignalSpec)
        return max(0.5, self.get_seconds_left() - reserved * (1.7 if self._is_int8 else 1))

    def make_recipe(self, samples: float, final: bool = False, is_pretrained: bool = False) -> Recipe:
        parallelism = self.workers.get_parallelism(final)
        recipe = make_default_recipe(
            self.dataset.model_spec, self.train_row_count, samples, self.augmentations, parallelism
        )
        if not is_pretrained:
            return recipe
        return adapt_to_pretrained(recipe, self.train_row_count, samples, self.augmentations, parallelism)

    def make_job(self, key: int, architecture: Architecture, samples: float, recipe: Recipe) -> Job:
        graph, model_spec = self.lower(architecture), architecture.resolve_model_spec(self.dataset.model_spec)
        # Other metrics may depend on a rare class, and a table costs little to score.
        can_subsample = model_spec.task.metric == "accuracy" and model_spec.input.kind != "table"
        activations = recipe.batch * sum(node.elements for node in graph.nodes)
        return Job(
            key,
            graph,
            model_spec,
            recipe,
            samples,
            # The same batches for every candidate make their scores differ by less noise.
            seed=self.settings.seed,
            data_fraction=getattr(recipe, "data_share", 1.0),
            validation_rows=max(2000, 40 * model_spec.task.outputs, round(samples / 4))
            if can_subsample
            else None,
            cores=self.workers.cores_per_worker,
            device=self.workers.devices[0],
            memory_bytes=8 * activations + 20 * count_params(graph) + estimate_dataset_bytes(self.dataset),
        )

    def estimate_job_seconds(self, job: Job, job_count: int) -> float:
        """Estimate the duration of `job` as one of `job_count` jobs that are submitted together."""
        model, folds = self.throughput, self.dataset.folds
        scored = min(len(folds[0].validation), job.validation_rows or math.inf)
        alone = len(folds) * model.estimate_seconds(job.graph, job.samples + scored / 3, job.recipe.batch)
        return model.startup_seconds + alone * model.estimate_slowdown(
            job_count, self.workers.executor.workers
        )

    def observe_job(self, estimated_seconds: float, seconds: float) -> None:
        """Move the throughput model towards what a finished job took."""
        model, ratio = self.throughput, (seconds / estimated_seconds) ** _THROUGHPUT_UPDATE_RATE
        update = {
            "seconds_per_node": model.seconds_per_node * ratio,
            "cost_per_second": model.cost_per_second / ratio,
        }
        self.throughput = model.model_copy(update=update)

    def estimate_final_seconds(self, architecture: Architecture, samples: float) -> float:
        batch = self.make_recipe(samples, final=True).batch
        return self.throughput.estimate_seconds(
            self.lower(architecture), samples, batch, self.workers.final_speedup
        )

    def compute_max_training_cost(self) -> float:
        """Return the highest cost of a sample at which the final training can still be long enough."""
        seconds = self.get_training_seconds_left() if self.settings.time else DEFAULT_SECONDS
        total_cost = (
            (1 - budget.MIN_SEARCH_FRACTION)
            * seconds
            * self.throughput.cost_per_second
            * self.workers.final_speedup
        )
        # A short run does better with fewer samples than with a tiny network.
        samples = min(self.lengths.target_samples, max(4 * self.lengths.min_samples, 0.2 * total_cost**0.5))
        return total_cost / samples

    def compute_final_samples(self, trial: Trial | None = None) -> float:
        """Return the most samples that the final training takes. The time may allow fewer."""
        settings, lengths = self.settings, self.lengths
        rows = len(self.final_fold.train if self.final_fold else self.dataset.rows)
        if epochs := settings.epochs or (settings.final and settings.final.epochs):
            return epochs * rows
        is_timed = self.get_seconds_left() < math.inf
        if not lengths.is_length_tuned:
            return lengths.max_samples if is_timed else lengths.target_samples
        if trial is None or not trial.samples:
            return lengths.target_samples
        validated = trial.samples * rows / self.train_row_count
        if any(rung > trial.rung for _, rung in self.journal.trials):
            # Longer trainings were tried, and did worse.
            return validated
        if validated < _MIN_OVERFITTING_EPOCHS * rows:
            return max(lengths.target_samples, is_timed * _LARGE_TABLE_EPOCHS * rows)
        return max(validated, min(lengths.target_samples, budget.REDUCTION_FACTOR * validated))

    def plan_time(self, costliest: Architecture, is_pretrained: bool) -> TimeSchedule:
        """Leave the final training enough time for the `costliest` starting point."""
        if self.get_seconds_left() == math.inf:
            return TimeSchedule()
        seconds, now = self.get_training_seconds_left(), self.journal.get_elapsed_seconds()
        search_fraction = exploration_fraction = 0.5
        if is_pretrained:
            search_fraction, exploration_fraction = (
                _PRETRAINED_SEARCH_FRACTION,
                _PRETRAINED_EXPLORATION_FRACTION,
            )
        elif not self.settings.proxy:
            final_seconds = self.estimate_final_seconds(costliest, self.compute_final_samples())
            # Where promotion also chooses the training's length, it must not be cut short.
            search_fraction = max(
                budget.compute_search_fraction(final_seconds, seconds), 0.65 * self.lengths.is_length_tuned
            )
            exploration_fraction = budget.EXPLORATION_FRACTION * search_fraction
        return TimeSchedule(
            exploration_deadline=now + seconds * exploration_fraction,
            promotion_deadline=now + seconds * search_fraction,
        )

    def get_promotion_deadline(self, schedule: TimeSchedule, is_saturated: bool) -> float:
        """If short trainings are nearly perfect, the search for ties takes time from the final one."""
        extended = (
            self.journal.get_elapsed_seconds()
            + _SATURATED_PROMOTION_FRACTION * self.get_training_seconds_left()
        )
        return max(schedule.promotion_deadline or math.inf, extended if is_saturated else 0)

    def plan_rungs(self, typical: Architecture, schedule: TimeSchedule, is_pretrained: bool) -> RungSchedule:
        affordable_samples = None
        if schedule.exploration_deadline:
            model, seconds = (
                self.throughput,
                schedule.exploration_deadline - self.journal.get_elapsed_seconds(),
            )
            worker_seconds = 0.8 * seconds * self.workers.executor.workers
            startup_seconds = min(budget.TARGET_TRAINING_COUNT * model.startup_seconds, worker_seconds / 2)
            per_sample = model.estimate_seconds(
                self.lower(typical), len(self.dataset.folds), self.make_recipe(1).batch
            )
            affordable_samples = max(1.0, (worker_seconds - startup_seconds) / (per_sample * model.slowdown))
        return budget.plan_rungs(self.dataset, self.settings, affordable_samples, is_pretrained)
