"""How to repeat a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgenas.shell import join_command, shorten_path

ANONYMOUS_REMOTE = "ssh://USER@HOST"
_PATH_OPTIONS = ("pretrained", "test", "config", "target", "space", "warm_start")


def format_repeat_command(data: Any, options: Mapping[str, Any]) -> str:
    """Return the command that repeats the run, or a Python call if an option has no command-line form."""
    given = {
        name: value
        for name, value in options.items()
        if value is not None and value is not (name == "pretrained")
    }
    # People pass this on in result.json and the report.
    given |= {
        name: shorten_path(given[name]) for name in _PATH_OPTIONS if isinstance(given.get(name), str | Path)
    }
    given |= {"remote": ANONYMOUS_REMOTE} if "remote" in given else {}
    data = shorten_path(data) if isinstance(data, str | Path) else data
    verb = "train" if "arch" in given else "search"

    def is_scalar(value: Any) -> bool:
        return isinstance(value, str | Path | int | float)

    if is_scalar(data) and all(
        is_scalar(value) or name in ("ignore", "label", "normal", "background")
        for name, value in given.items()
    ):
        arguments = ["edgenas", verb, str(data)]
        for name, value in given.items():
            for each in [value] if is_scalar(value) else value:
                flag = f"--{'no-' * (each is False)}{name.replace('_', '-')}"
                arguments += [flag] if isinstance(each, bool) else [flag, str(each)]
        return join_command(arguments)

    def format_value(name: str, value: Any) -> str:
        return (
            repr(str(value) if isinstance(value, Path) else value)
            if is_scalar(value) or name not in ("data", "test")
            else name
        )

    keywords = [f"{name}={format_value(name, value)}" for name, value in given.items()]
    return f"edgenas.{verb}({', '.join([format_value('data', data), *keywords])})"
