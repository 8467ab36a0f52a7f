"""Connects the search loop to the constraints, the workers and the checkpoints."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median

import numpy as np
import torch

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import estimate_training_cost
from edgenas.errors import InputError
from edgenas.executors.base import Failure
from edgenas.pretrained.loading import Backbone
from edgenas.records import RejectionReason, Trial
from edgenas.run.constraints import ConstraintChecker
from edgenas.run.evaluator import Evaluator, Job, TrialResult
from edgenas.run.initial_weights import load_trial_checkpoint, make_pretrained_checkpoint
from edgenas.run.planning.planner import Planner
from edgenas.run.selection.pretrained_search import PRETRAINED_COST_FACTOR, compute_narrowing_bonus
from edgenas.storage.checkpoints import CheckpointStore
from edgenas.strategies.base import Suggestion
from edgenas.training.devices import fork_seeded_rng
from edgenas.training.inheritance import InitialCheckpoint
from edgenas.training.network import DynamicNet
from edgenas.training.zero_cost import ZERO_COST
from edgenas.tuning.objective import Reward, compute_budget_usage
from edgenas.tuning.ranking import is_saturated, rank_trials

# A child that trains for this fraction of the first rung scores about as it would from scratch in all of it.
_CHILD_FRACTION = 0.5
# The zero-cost screen starts once it has this many scores to compare with.
_ZERO_COST_HISTORY, _ZERO_COST_ROWS = 8, 32
_MAX_LENGTH_FACTOR = 4
# The part of the reward that comes from the perturbed validation rows.
_PERTURBED_WEIGHT = 1 / 3


class TrialRunner:
    def __init__(
        self,
        planner: Planner,
        checker: ConstraintChecker,
        evaluator: Evaluator,
        checkpoints: CheckpointStore,
        backbones: Mapping[str, Backbone],
        rungs: Sequence[float],
        max_training_cost: float,
    ) -> None:
        self._planner, self._checker, self._evaluator = planner, checker, evaluator
        self._checkpoints, self._backbones = checkpoints, backbones
        self._rungs, self._max_training_cost = rungs, max_training_cost
        self._settings, self._journal = planner.settings, planner.journal
        self._reward = Reward(self._settings.depth_penalty, self._settings.latency_weight)
        self._observed: list[Trial] = []
        self._zero_costs: list[float] = []
        self._has_trained = any(trial.reward is not None for trial in self._journal.trials.values())

    def estimate_budget_fraction(self, architecture: Architecture) -> float:
        return max(
            self._checker.estimate_budget_fraction(architecture), self._get_cost_fraction(architecture)
        )

    def get_budget_fraction(self, trial: Trial) -> float:
        architecture = Architecture.parse(trial.architecture)
        fraction = compute_budget_usage(
            trial.measures.__dict__, self._checker.get_limits(architecture)
        ).fraction
        return max(fraction, self._get_cost_fraction(architecture)) if trial.reason else fraction

    def create_trial(self, suggestion: Suggestion[Architecture], trial_id: int, phase: str) -> Trial:
        architecture, parent = suggestion.design, suggestion.parent
        if parent is not None and (parent, 0) not in self._journal.trials:
            raise InputError(f"The strategy named the parent {parent!r}, which is not the ID of a trial")
        costs, rejection = self._checker.check(architecture)
        trial = Trial(
            trial=trial_id,
            architecture=architecture.text,
            parent=parent,
            pretrained=suggestion.pretrained,
            phase=phase,
            status="trained",
            measures=costs,
        )
        if rejection:
            trial.reason, trial.detail, trial.limit = rejection.reason, rejection.detail, rejection.limit
        elif self._get_cost_fraction(architecture) > (PRETRAINED_COST_FACTOR if trial.pretrained else 1):
            trial.reason = RejectionReason.TOO_SLOW_TO_TRAIN
        elif self._settings.zero_cost:
            trial.zero_cost = self._compute_zero_cost(architecture, self._settings.zero_cost)
            if len(self._zero_costs) >= _ZERO_COST_HISTORY and trial.zero_cost < median(
                self._zero_costs[-100:]
            ):
                trial.reason = RejectionReason.LOW_ZERO_COST_SCORE
        trial.status = "rejected" if trial.reason else "trained"
        return trial

    def observe_trials(self, trials: Sequence[Trial]) -> None:
        self._checker.add_timings(
            [(t.architecture, t.measures.latency_ms) for t in trials if t.measures.latency_ms]
        )
        self._zero_costs += [trial.zero_cost for trial in trials if trial.zero_cost is not None]
        self._observed += trials

    def train_trials(
        self, trials: Sequence[Trial], deadline: float, required_id: int | None = None
    ) -> Iterator[Trial]:
        if not trials:
            return
        planner, executor, pending = (
            self._planner,
            self._planner.workers.executor,
            {t.trial: t for t in trials},
        )
        sources = {trial.trial: self._find_source(trial) for trial in trials}
        # Only trials from before this batch are ranked, so that the order in which jobs end does not matter.
        earlier = [t for t in self._journal.trials.values() if t.rung < trials[0].rung] or self._observed
        self._checkpoints.evict(rank_trials(earlier), [source.trial for source in sources.values() if source])
        jobs = [self._make_job(trial, sources[trial.trial], required_id) for trial in trials]
        estimates = {job.key: planner.estimate_job_seconds(job, len(jobs)) for job in jobs}
        if self._journal.get_elapsed_seconds() + sum(estimates.values()) / executor.workers < deadline:
            # All will run, and the longest first leaves workers least idle at the end.
            jobs.sort(key=lambda job: (job.key != required_id, -estimates[job.key]))

        def submit_in_time() -> Iterator[Job]:
            for index, job in enumerate(jobs):
                seconds_left = deadline - self._journal.get_elapsed_seconds()
                if seconds_left > 0.7 * estimates[job.key] or not (self._has_trained or index):
                    seconds = max(1.5 * seconds_left, planner.get_training_seconds_left() / 10)
                    checkpoint = self._load_checkpoint(pending[job.key], sources[job.key], job.samples)
                    yield replace(
                        job, seconds=seconds, initial_checkpoint=checkpoint or job.initial_checkpoint
                    )
                elif job.key == required_id:
                    return

        for job, result in executor.run(submit_in_time(), 60 + 20 * max(estimates.values())):
            if self._settings.time and isinstance(result, TrialResult):
                planner.observe_job(
                    planner.estimate_job_seconds(replace(job, samples=result.samples), len(jobs)),
                    result.seconds,
                )
            yield self._complete_trial(pending[job.key], sources[job.key], result)

    def _find_source(self, trial: Trial) -> Trial | None:
        """Return the trial whose checkpoint `trial` starts from, if the store has it."""
        source = self._journal.trials.get(
            (trial.trial, trial.rung - 1) if trial.rung else (trial.parent or 0, 0)
        )
        return source if source and self._checkpoints.contains(source) else None

    def _load_checkpoint(
        self, trial: Trial, source: Trial | None, samples: float
    ) -> InitialCheckpoint | None:
        architecture, model_spec = Architecture.parse(trial.architecture), self._checker.model_spec
        inherited = load_trial_checkpoint(self._checkpoints, source, architecture)
        if not trial.pretrained:
            return inherited
        pretrained = make_pretrained_checkpoint(
            self._backbones[trial.pretrained], architecture, model_spec, samples
        )
        return inherited._replace(frozen_layers=pretrained.frozen_layers) if inherited else pretrained

    def _make_job(self, trial: Trial, source: Trial | None, best_id: int | None) -> Job:
        """A trial that continues gets a new schedule, for the samples that its rung adds."""
        is_continued = bool(trial.rung and source)
        total_samples = self._get_total_samples(
            trial, self._journal.trials.get((best_id or 0, trial.rung - 1))
        )
        samples = total_samples - is_continued * self._rungs[trial.rung - 1]
        if source and not trial.rung and not self._planner.lengths.is_length_tuned:
            samples *= _CHILD_FRACTION
        recipe = self._settings.proxy or self._planner.make_recipe(
            total_samples, is_pretrained=bool(trial.pretrained)
        )
        job = self._planner.make_job(trial.trial, Architecture.parse(trial.architecture), samples, recipe)
        return replace(job, seed=job.seed + 1000 * trial.rung * is_continued)

    def _get_total_samples(self, trial: Trial, best: Trial | None) -> float:
        """Once the best trial is saturated, a cheaper one gets equal compute, to show that it ties."""
        samples = self._rungs[trial.rung]
        if (
            not (best and is_saturated(best))
            or self._planner.lengths.is_length_tuned
            or self._settings.epochs
        ):
            return samples
        best_cost, cost = (
            estimate_training_cost(self._planner.lower(Architecture.parse(each.architecture)))
            for each in (best, trial)
        )
        return samples * min(max(best_cost // cost, 1), _MAX_LENGTH_FACTOR)

    def _complete_trial(self, trial: Trial, source: Trial | None, result: TrialResult | Failure) -> Trial:
        if isinstance(result, TrialResult) and not math.isfinite(result.score + result.loss):
            result = Failure(RejectionReason.DIVERGED, "its score was not finite")
        if isinstance(result, Failure):
            return trial.model_copy(
                update={"status": "failed", "reason": result.reason, "detail": result.detail}
            )
        self._has_trained = True
        self._checkpoints.save(trial, result.checkpoints)
        score = self._evaluator.metric.normalize(result.score, self._checker.model_spec.task)
        fields = {
            name: getattr(result, name) for name in ("score", "loss", "threshold", "logit_factor", "gpu")
        }
        smoothed = self._smooth_score(score, result.loss)
        if result.perturbed:
            perturbed = self._evaluator.metric.normalize(result.perturbed[0], self._checker.model_spec.task)
            smoothed += _PERTURBED_WEIGHT * (self._smooth_score(perturbed, result.perturbed[1]) - smoothed)
            fields["perturbed_score"] = perturbed
        if trial.pretrained:
            bonus = compute_narrowing_bonus(
                self._backbones[trial.pretrained], trial, self._checker.model_spec
            )
            # Near a perfect score there is less to regain.
            smoothed += min(bonus, max(100 - smoothed, 0) / 4)
        return trial.model_copy(
            update=fields
            | {
                "samples": result.samples + (source.samples if source and trial.rung else 0),
                "normalized_score": score,
                "reward": self._reward(smoothed, trial.measures),
                "seconds": round(result.seconds, 3),
                "detail": result.capture_error and f"trained without a CUDA graph: {result.capture_error}",
            }
        )

    def _smooth_score(self, score: float, loss: float) -> float:
        """Accuracy is coarse and noisy, so it is averaged with the probability given to the right class."""
        task = self._planner.dataset.model_spec.task
        is_smoothed = task.metric == "accuracy" and not self._settings.proxy
        return (score + 100 * math.exp(-loss)) / 2 if is_smoothed else score

    def _get_cost_fraction(self, architecture: Architecture) -> float:
        return estimate_training_cost(self._planner.lower(architecture)) / self._max_training_cost

    def _compute_zero_cost(self, architecture: Architecture, proxy: str) -> float:
        dataset = self._planner.dataset
        data = self._evaluator.get_device_dataset(architecture.resolve_model_spec(dataset.model_spec), "cpu")
        rows = np.random.default_rng(0).permutation(dataset.folds[0].train)[:_ZERO_COST_ROWS]
        with fork_seeded_rng(self._settings.seed, data.device):
            net = DynamicNet(self._planner.lower(architecture), data.model_spec)
            value = ZERO_COST[proxy](net, data.features(rows), data.targets[torch.tensor(rows)])
        return float(value.detach().nan_to_num())
