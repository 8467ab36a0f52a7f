"""The append-only record of a run. A resumed run replays it."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter
from pydantic_core import from_json

from edgenas.clock import get_active_seconds
from edgenas.errors import InputError
from edgenas.records import Event, Trial
from edgenas.storage.events import AnyEvent, Decision, RoundStarted
from edgenas.storage.migrations import EventUpgrader


def read_events(path: Path) -> list[Event]:
    """Leave out a last line that was cut short by a crash, or is still being written."""
    events, upgrade = [], EventUpgrader()
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], 1):
        try:
            if fields := upgrade(from_json(line)):
                events.append(_get_adapter().validate_python(fields))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{path} is damaged at line {number}") from None
    return events


@cache
def _get_adapter() -> TypeAdapter[Event]:
    return TypeAdapter(AnyEvent)


class Journal:
    """`started` is the reading of `get_active_seconds` at which this process began its part of the run."""

    def __init__(self, path: Path, started: float) -> None:
        self.path = path
        self.events: list[Event] = []
        self.decisions: list[Decision] = []
        # By trial ID and rung.
        self.trials: dict[tuple[int, int], Trial] = {}
        self.round = 0
        self.on_event: Callable[[Event], None] = lambda event: None
        for event in read_events(path):
            self._index_event(event)
        if path.exists():
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
        self._origin = started - (self.events[-1].elapsed if self.events else 0)

    def get_elapsed_seconds(self) -> float:
        return get_active_seconds() - self._origin

    def append[Kind: Event](self, event: Kind) -> Kind:
        event.elapsed = round(self.get_elapsed_seconds(), 3)
        if isinstance(event, Decision):
            event.round = self.round + isinstance(event, RoundStarted)
        with self.path.open("ab") as file:
            file.write(event.model_dump_json(exclude_none=True).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self._index_event(event)
        self.on_event(event)
        return event

    def find[Kind: Decision](self, kind: type[Kind], **fields: object) -> Kind | None:
        """Return the latest decision of `kind` that has these `fields` and still applies."""
        for decision in reversed(self.decisions):
            if kind.is_per_round and decision.round < self.round:
                break
            if isinstance(decision, kind) and all(getattr(decision, key) == fields[key] for key in fields):
                return decision
        return None

    def decide[Kind: Decision](self, kind: type[Kind], decide: Callable[[], Kind], **fields: object) -> Kind:
        """Call `decide` once. A resumed run gets the same decision."""
        return self.find(kind, **fields) or self.append(decide())

    def _index_event(self, event: Event) -> None:
        self.events.append(event)
        if isinstance(event, Decision):
            self.decisions.append(event)
            self.round = event.round
        elif isinstance(event, Trial):
            self.trials[event.trial, event.rung] = event
