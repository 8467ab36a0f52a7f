"""Counts of what the search did: by phase, and by reason for the proposals that got no score."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from edgenas.records import Event, Rejection, Trial
from edgenas.storage.events import FinalistCheck


@dataclass
class Phase:
    name: str
    statuses: Counter[str] = field(default_factory=Counter)
    training_seconds: float = 0.0


@dataclass
class FailureCount:
    status: str
    reason: str
    example: Trial
    count: int = 0


def count_phases(trials: Iterable[Trial]) -> list[Phase]:
    """Return the phases in the order in which they began."""
    found: dict[str, Phase] = {}
    for trial in trials:
        phase = found.setdefault(trial.phase, Phase(trial.phase))
        phase.statuses[trial.status] += 1
        phase.training_seconds += trial.seconds
    return list(found.values())


def find_rejected_finalists(events: Iterable[Event], exported: str | None) -> dict[str, Rejection]:
    """Return why each finalist was rejected, in the last round that accepted the `exported` architecture."""
    rounds: defaultdict[int, dict[str, Rejection | None]] = defaultdict(dict)
    for event in events:
        if isinstance(event, FinalistCheck):
            rounds[event.round][event.architecture] = event.rejection
    shown = [checks for checks in rounds.values() if exported is None or (exported, None) in checks.items()]
    return {architecture: reason for architecture, reason in shown[-1].items() if reason} if shown else {}


def count_failures(trials: Iterable[Trial]) -> list[FailureCount]:
    """Return rejections and failures by reason, the most common first."""
    found: dict[tuple[str, str], FailureCount] = {}
    for trial in trials:
        if trial.status != "trained":
            key = (trial.status, trial.reason or "no reason recorded")
            found.setdefault(key, FailureCount(*key, example=trial)).count += 1
    return sorted(found.values(), key=lambda failure: -failure.count)
