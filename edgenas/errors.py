"""Errors that are shown to the user as one line, each with its exit status."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class EdgenasError(Exception):
    exit_status = 1


class InputError(EdgenasError, ValueError):
    """The data, a setting or a file given by the user cannot be used."""

    exit_status = 2


class CheckFailed(EdgenasError):
    """Parity or the int8 gate failed, no candidate is feasible, or no trial succeeded."""


class ScoreBelowMinimum(CheckFailed):
    """The score is worse than `min_score`. `result` is the Run, whose files exist, or the Evaluation."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class DeviceLost(EdgenasError):
    """The connection to the remote device or the cluster was lost and could not be restored."""


def make_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> InputError:
    """Return an InputError for `name` that suggests the closest of `known_names`."""
    names_by_lowercase = {choice.lower(): choice for choice in known_names}
    close_matches = get_close_matches(name.lower(), names_by_lowercase, n=1)
    choices = list(names_by_lowercase.values())
    hint = f"Did you mean {names_by_lowercase[close_matches[0]]!r}? " if close_matches else ""
    choice_list = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return InputError(f"Unknown {kind} {name!r}. {hint}Choose from: {choice_list}")
