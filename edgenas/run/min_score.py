"""--min-score: a bound on the score of a finished run or an evaluation."""

from typing import Any

from edgenas.errors import InputError, ScoreBelowMinimum
from edgenas.reporting.formatting import format_score, get_metric_name, is_fraction


def validate_min_score(min_score: float | None, metric: str) -> None:
    if min_score is not None and min_score > 1 and is_fraction(metric):
        raise InputError(
            f"--min-score {min_score:g} cannot be reached, since {get_metric_name(metric)} is at most 1. "
            f"For a percentage, write {min_score:g}%"
        )


def check_min_score(result: Any, score: float, min_score: float | None) -> None:
    """`result` is a Run or an Evaluation, and `score` is its score."""
    if min_score is None or (score >= min_score if result.higher_is_better else score <= min_score):
        return
    actual, bound = (format_score(each, result.metric) for each in (score, min_score))
    if actual == bound:
        actual, bound = repr(score), repr(min_score)
    raise ScoreBelowMinimum(
        f"The {get_metric_name(result.metric)} is {actual}, which is worse than --min-score {bound}", result
    )
