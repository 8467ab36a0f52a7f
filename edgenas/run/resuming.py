"""What `resume` checks before it imports the search."""

from collections.abc import Sequence

from edgenas.errors import InputError
from edgenas.records import Event
from edgenas.storage.events import RunFinished, RunStarted
from edgenas.storage.journal import read_events
from edgenas.storage.run_config import RunConfig
from edgenas.storage.run_directory import RunDirectory


def is_finished(directory: RunDirectory) -> bool:
    config, events = directory.read_config(), read_events(directory.journal)
    refuse_changed_settings(directory, config, events)
    return bool(events) and isinstance(events[-1], RunFinished)


def refuse_changed_settings(directory: RunDirectory, config: RunConfig, events: Sequence[Event]) -> None:
    if not (started := next((event for event in events if isinstance(event, RunStarted)), None)):
        return
    now, then = config.model_dump(), RunConfig.model_validate(started.config).model_dump()
    changed = [name for name in now["settings"] if now["settings"][name] != then["settings"][name]]
    changed += [name for name in ("target", "space", "fingerprint", "metric") if now[name] != then[name]]
    if changed:
        raise InputError(f"{directory.config} has been edited since the run started: {', '.join(changed)}")
