"""Prints results: as JSON or text, also one that misses --min-score."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from edgenas.errors import ScoreBelowMinimum
from edgenas.shell import escape_control_characters


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align the columns on the left."""
    cells = [list(map(escape_control_characters, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def print_result(compute_result: Callable[[], Any], format_text: Callable[[Any], str], as_json: bool) -> None:
    try:
        result = compute_result()
    except ScoreBelowMinimum as error:
        # With --json, `main` prints the result and the error as one object.
        if not as_json:
            click.echo(format_text(error.result))
        raise
    click.echo(result.model_dump_json(indent=2) if as_json else format_text(result))
