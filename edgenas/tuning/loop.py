"""The search loop: ask, drop repeats, check the constraints, train at the lowest rung, tell, and promote."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from edgenas.architecture.architecture import Architecture
from edgenas.errors import CheckFailed
from edgenas.records import Batch, Trial
from edgenas.reporting.formatting import format_rejection
from edgenas.storage.journal import Journal
from edgenas.strategies.base import Outcome, Strategy, Suggestion
from edgenas.tuning.ranking import rank_trials

MAX_INITIAL_FAILURES = 8
# Proposals in a row that were repeats or over budget, after which a strategy counts as stuck.
MAX_IDLE_PROPOSALS = 1500
# A smaller gain in reward does not count as progress.
MIN_GAIN = 0.03


class Runner(Protocol):
    def create_trial(self, suggestion: Suggestion[Architecture], trial_id: int, phase: str) -> Trial:
        """Return the trial before training: "rejected", or "trained" with no reward yet."""

    def get_budget_fraction(self, trial: Trial) -> float: ...

    def observe_trials(self, trials: Sequence[Trial]) -> None:
        """Is given each trial of rung 0 once, in the order proposed."""

    def train_trials(
        self, trials: Sequence[Trial], deadline: float, required_id: int | None = None
    ) -> Iterator[Trial]:
        """Yield trials as they end. Skip any that would miss `deadline`, and all if `required_id` would."""


@dataclass(frozen=True)
class Limits:
    deadline: float = math.inf
    trainings: float = math.inf
    # Trainings without progress that end the exploration.
    patience: float = math.inf


class SearchLoop:
    def __init__(self, strategy: Strategy[Architecture], runner: Runner, journal: Journal) -> None:
        self.strategy, self.runner, self.journal = strategy, runner, journal
        self._told_ids: set[int] = set()
        self._training_count = self._training_count_at_best = self._idle_count = 0
        self._best_reward = -math.inf
        # A suggestion that repeats an architecture and its initial weights repeats a trial.
        self._ids = {
            (t.architecture, t.parent, t.pretrained): t.trial for t in journal.trials.values() if not t.rung
        }
        self._used_ids = set(self._ids.values())
        for batch in [event for event in journal.events if isinstance(event, Batch)]:
            strategy.replay(self._collect_outcomes(batch))

    def explore(self, limits: Limits) -> None:
        while self._is_within(limits) and (asked := self.strategy.ask()):
            suggestions = [each if isinstance(each, Suggestion) else Suggestion(each) for each in asked]
            phase, figures = self.strategy.phase, self.strategy.figures()
            if not (ids := self.evaluate(suggestions, phase, limits)):
                return
            architectures = [each.design.text for each in suggestions]
            batch = self.journal.append(
                Batch(phase=phase, architectures=architectures, trials=ids, figures=figures)
            )
            self.strategy.tell(self._collect_outcomes(batch))

    def evaluate(
        self, suggestions: Sequence[Suggestion[Architecture]], phase: str, limits: Limits
    ) -> list[int]:
        """Return the trial IDs, or none if a limit cut the batch short. All are timed before any trains."""
        journal, pending, training_count = self.journal, [], self._training_count
        for suggestion in dict.fromkeys(suggestions):
            key = _get_key(suggestion)
            if self._ids.get(key) in self._told_ids:
                continue
            is_late = training_count and journal.get_elapsed_seconds() > limits.deadline
            if training_count >= limits.trainings or is_late:
                break
            trial_id = self._ids[key] = self._ids.get(key) or self._allocate_id()
            if not (trial := journal.trials.get((trial_id, 0))):
                trial = self.runner.create_trial(suggestion, trial_id, phase)
                if trial.status == "rejected":
                    journal.append(trial)
                else:
                    pending.append(trial)
            training_count += trial.status != "rejected"
        for trial in self.runner.train_trials(pending, limits.deadline):
            journal.append(trial)
            self._raise_if_all_failed()
        ids = [self._ids.get(_get_key(each), 0) for each in suggestions]
        return ids if all((trial_id, 0) in journal.trials for trial_id in ids) else []

    def promote(self, trials: Sequence[Trial], deadline: float) -> None:
        """Continue `trials` at their next rung. A higher rung ranks first, so none goes without the first."""
        unscored = dict.fromkeys(
            ("score", "normalized_score", "loss", "reward", "threshold", "logit_factor", "gpu")
        )
        pending = [
            trial.model_copy(update=unscored | {"rung": trial.rung + 1, "phase": "playoff"})
            for trial in trials
            if (trial.trial, trial.rung + 1) not in self.journal.trials
        ]
        for trial in self.runner.train_trials(pending, deadline, trials[0].trial if trials else None):
            self.journal.append(trial)

    def rank_rung(self, rung: int) -> list[Trial]:
        return rank_trials(trial for trial in self.journal.trials.values() if trial.rung == rung)

    def _is_within(self, limits: Limits) -> bool:
        return (
            (self.journal.get_elapsed_seconds() < limits.deadline or not self._told_ids)
            and self._training_count - self._training_count_at_best < limits.patience
            and self._training_count < limits.trainings
            and self._idle_count < MAX_IDLE_PROPOSALS
        )

    def _allocate_id(self) -> int:
        """Return the lowest free ID, so that the trials that were running at a crash get theirs again."""
        trial_id = len(self._told_ids) + 1
        while trial_id in self._used_ids:
            trial_id += 1
        self._used_ids.add(trial_id)
        return trial_id

    def _collect_outcomes(self, batch: Batch) -> list[Outcome[Architecture]]:
        trials = [self.journal.trials[trial_id, 0] for trial_id in batch.trials]
        new = {trial.trial: trial for trial in trials if trial.trial not in self._told_ids}
        self._told_ids.update(new)
        self._idle_count += len(trials)
        for trial in new.values():
            if trial.status != "rejected":
                self._training_count, self._idle_count = self._training_count + 1, 0
            if trial.reward is not None and trial.reward > self._best_reward + MIN_GAIN:
                self._best_reward, self._training_count_at_best = trial.reward, self._training_count
        self.runner.observe_trials(list(new.values()))
        return [
            Outcome(Architecture.parse(t.architecture), t.reward, self.runner.get_budget_fraction(t), t.trial)
            for t in trials
        ]

    def _raise_if_all_failed(self) -> None:
        if self._best_reward > -math.inf:
            return
        attempts = [trial for trial in self.journal.trials.values() if trial.status != "rejected"]
        if len(attempts) >= MAX_INITIAL_FAILURES and all(trial.status == "failed" for trial in attempts):
            raise make_all_failed_error(attempts)


def _get_key(suggestion: Suggestion[Architecture]) -> tuple[str, int | None, str | None]:
    return suggestion.design.text, suggestion.parent, suggestion.pretrained


def make_all_failed_error(trials: Sequence[Trial]) -> CheckFailed:
    reasons = ", ".join(
        f"{count} {reason}" for reason, count in Counter(t.reason for t in trials).most_common()
    )
    return CheckFailed(
        f"No candidate could be trained: {reasons}. The last: {format_rejection(trials[-1].rejection)}"
    )
