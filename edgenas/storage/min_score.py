"""Parses --min-score."""

import math
from contextlib import suppress

from edgenas.errors import InputError


def parse_min_score(value: object) -> float:
    text = str(value).strip()
    with suppress(ValueError):
        if math.isfinite(score := float(text[:-1] + "e-2" if text.endswith("%") else text)):
            return score
    raise InputError(f"--min-score must be a number such as 0.9 or 90%, not {text!r}")
