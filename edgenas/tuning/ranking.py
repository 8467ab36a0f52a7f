"""The order of trials. Finalization, the progress display, the report and `export` all use it."""

from collections.abc import Iterable, Sequence

from edgenas.records import Event, Trial
from edgenas.storage.events import EnsembleChoice, FinalistCheck, RoundStarted, RunFinished, RungSchedule

_MIN_SIZE_RATIO = 2
# From this normalized score on, a larger network has little left to gain. Below it, ties are narrower.
_SATURATED_SCORE, _MAX_UNSATURATED_MARGIN = 97, 0.3


def rank_trials(events: Iterable[Event]) -> list[Trial]:
    """Return the trained trials, by falling rung and then by falling reward."""
    trained = [event for event in events if isinstance(event, Trial) and event.reward is not None]
    return sorted(trained, key=lambda trial: (-trial.rung, -(trial.reward or 0), trial.trial))


def is_saturated(trial: Trial) -> bool:
    return (trial.normalized_score or 0) >= _SATURATED_SCORE


def select_smallest_tie(ranked: Sequence[Trial], margin: float, margin_factor: float = 1) -> Trial:
    """Return the smallest and fastest trial of the first one's rung that scores within `margin` of it.

    Where the validation rows were also scored under perturbations, it must do so on both.
    """
    best = ranked[0]
    margin = margin if is_saturated(best) else min(margin, _MAX_UNSATURATED_MARGIN)

    def is_tie(trial: Trial) -> bool:
        pairs = (trial.normalized_score, best.normalized_score), (trial.perturbed_score, best.perturbed_score)
        return all((own or 0) >= (other or 0) - margin_factor * margin for own, other in pairs)

    def compute_size(trial: Trial) -> float:
        costs = trial.measures
        # A network that is only a little smaller does not displace the one with the highest reward.
        # MACs stand for the latency, whose noise would make equal runs differ.
        return costs.params * costs.macs**0.5 * (1 if trial is best else _MIN_SIZE_RATIO)

    return min(
        (t for t in ranked if t.rung == best.rung and is_tie(t)),
        key=compute_size,
    )


def rank_finalists(events: Sequence[Event]) -> list[Trial]:
    """Return each trained trial once, the best first, after the ensemble of the best if there is one."""
    trials = rank_trials(events)
    schedule = next((event for event in reversed(events) if isinstance(event, RungSchedule)), None)
    if trials and schedule and schedule.compares_rungs:
        best_rung = max(trials, key=lambda trial: trial.reward or 0).rung
        trials.sort(key=lambda trial: trial.rung != best_rung)
    if trials and schedule and schedule.tie_margin is not None:
        trials.insert(0, select_smallest_tie(trials, schedule.tie_margin))
    finalists: dict[int, Trial] = {}
    for trial in trials:
        finalists.setdefault(trial.trial, trial)
    choices = [event for event in _list_last_round(events) if isinstance(event, EnsembleChoice)]
    return [*(choice.ensemble for choice in choices if choice.ensemble), *finalists.values()]


def select_best_trial(events: Sequence[Event]) -> Trial | None:
    """Return the trial that the run exported, or that it would export if the search ended now."""
    last_round, finalists = _list_last_round(events), rank_finalists(events)
    checks = {(e.trial, e.architecture): e.rejection for e in last_round if isinstance(e, FinalistCheck)}
    exported_ids = [event.trial for event in last_round if isinstance(event, RunFinished)]
    return min(
        finalists,
        key=lambda trial: (
            trial.trial not in exported_ids,
            bool(checks.get((trial.trial, trial.architecture))),
        ),
        default=None,
    )


def _list_last_round(events: Sequence[Event]) -> Sequence[Event]:
    return events[max((i for i, event in enumerate(events) if isinstance(event, RoundStarted)), default=0) :]
