"""Recognizes, by their names, the classes that stand for the absence of an event."""

import re
from collections.abc import Sequence

import numpy as np

from edgenas.errors import InputError, make_unknown_name_error
from edgenas.specs import SignalSpec

_NOISE_NAMES = ("silence", "silent", "noise", "background", "backgroundnoise", "ambient", "ambience")
# These hold other words or other activity, which is not mixed into training as noise.
_OTHER_NAMES = ("unknown", "other", "others", "negative", "none", "nothing", "null", "idle", "normal")


def find_background_labels(labels: Sequence[str]) -> tuple[str, ...]:
    """Return no labels if all of them have such names, as then one of them is the event."""
    found = tuple(label for label in labels if _make_key(label) in _NOISE_NAMES + _OTHER_NAMES)
    return found if len(found) < len(labels) else ()


def check_background_labels(background: Sequence[str], labels: Sequence[str]) -> None:
    for label in background:
        if label not in labels:
            raise make_unknown_name_error("class", label, labels)
    if set(background) == set(labels):
        raise InputError("--background names every class, which leaves no event")


def list_noise_labels(spec: SignalSpec) -> list[str]:
    return [label for label in spec.background if _make_key(label) not in _OTHER_NAMES]


def mask_classes(targets: np.ndarray, labels: Sequence[str], selected: Sequence[str]) -> np.ndarray:
    """Return whether each row is of a class in `selected`, which is empty for a task without classes."""
    if not selected:
        return np.zeros(len(targets), bool)
    return np.isin(targets, [labels.index(label) for label in selected])


def _make_key(label: str) -> str:
    return re.sub(r"[\W_]", "", label.casefold())
