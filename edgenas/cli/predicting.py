"""The `predict` command."""

import json
import re
import sys
from typing import TYPE_CHECKING, Any

import click

from edgenas.cli.options import quiet
from edgenas.shell import escape_control_characters

if TYPE_CHECKING:
    import numpy as np

    from edgenas.api.prediction import Predicted

_NEEDS_QUOTES = re.compile('[,"]')
_FORMULA = re.compile(r"(?![-+]?[\d.]+(e[-+]?\d+)?$)[=+\-@\t\r]")


@click.command()
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--hop",
    metavar="T",
    help="Print a row for each window of a long recording, one every T: a time such as 100ms, "
    "or a sensor log's rows.",
)
@click.option("--events", is_flag=True, help="Print a row for each detection in a long recording.")
@click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="The least smoothed probability of an event. Default: the model's, chosen on validation data.",
)
@click.option(
    "--background",
    multiple=True,
    metavar="CLASS",
    help="A class that is no event. Repeatable. Default: those with names such as noise, idle or unknown.",
)
@click.option("--sample-rate", type=float, metavar="HZ", help="The rate of a sensor log or an array.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line instead.")
@quiet
def predict(
    model: str, inputs: tuple[str, ...], background: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Print predictions for raw files, directories or tables as CSV.

    \b
    Examples:
      edgenas predict run/model.onnx photos/ > predictions.csv
      edgenas predict run/model.onnx meeting.wav --events
    """
    from edgenas.api.prediction import predict_batches

    batches = predict_batches(model, *inputs, background=background or None, as_text=True, **options)
    for index, batch in enumerate(batches):
        if as_json:
            _print_json(batch)
        else:
            _print_csv(batch, has_header=index == 0)
        sys.stdout.flush()


def _list_columns(batch: "Predicted", **predictions: Any) -> dict[str, Any]:
    """Return the columns that follow `input` and precede the probabilities."""
    before, after = (
        {name: values.astype(float).round(6).tolist() for name, values in group.items() if values is not None}
        for group in (
            {"time": batch.times},
            {"duration": batch.durations, "anomaly_score": batch.anomaly_scores},
        )
    )
    after |= {} if batch.contributors is None else {"contributors": batch.contributors.tolist()}
    return before | predictions | after


def _list_probabilities(batch: "Predicted") -> list[list[float]]:
    return [] if batch.probabilities is None else batch.probabilities.T.astype(float).round(6).tolist()


def _print_json(batch: "Predicted") -> None:
    def name_values(rows: Any) -> list[dict[str, Any]]:
        return [dict(zip(batch.labels, row, strict=True)) for row in rows]

    predictions = batch.predictions.tolist()
    predictions = name_values(predictions) if batch.predictions.ndim == 2 else predictions
    columns = {"input": batch.inputs} | _list_columns(batch, prediction=predictions)
    if probabilities := _list_probabilities(batch):
        columns["probabilities"] = name_values(zip(*probabilities, strict=True))
    for row in zip(*columns.values(), strict=True):
        print(json.dumps(dict(zip(columns, row, strict=True))))


def _print_csv(batch: "Predicted", has_header: bool) -> None:
    columns: list[tuple[str, Any]] = [("input", _escape_cells(batch.inputs))]
    for name, values in _list_columns(batch, prediction=batch.predictions).items():
        if name == "contributors":
            columns.append((name, [_escape_cell("; ".join(names)) for names in values]))
        elif name != "prediction":
            columns.append((name, values))
        elif values.ndim == 2:
            columns += zip(batch.labels, values.T.tolist(), strict=True)
        else:
            escaped = {label: _escape_cell(label) for label in batch.labels}
            columns.append((name, [escaped.get(value, value) for value in values.tolist()]))
    if has_header:
        titles = [f"p({label})" for label in batch.labels if batch.probabilities is not None]
        print(
            *_quote_cells([_escape_cell(name) for name in (*(name for name, _ in columns), *titles)]), sep=","
        )
    cells = [_quote_cells(list(map(str, values))) for _, values in columns]
    cells += [] if batch.probabilities is None else [_format_probabilities(batch.probabilities)]
    sys.stdout.write("\n".join([*map(",".join, zip(*cells, strict=True)), ""]))


def _quote_cells(cells: list[str]) -> list[str]:
    """Escaped cells hold no line break."""
    if not _NEEDS_QUOTES.search("".join(cells)):
        return cells
    return ['"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell for cell in cells]


def _format_probabilities(probabilities: "np.ndarray") -> list[str]:
    """Return each row's cells, joined. Formatting floats one by one takes longer than predicting them."""
    import numpy as np

    if not np.isfinite(probabilities).all():
        return [",".join(map(str, row)) for row in probabilities.tolist()]
    millionths = np.rint(probabilities.clip(0, 1) * np.float64(1e6)).astype(np.int32)
    characters = np.full((*millionths.shape, 9), np.frombuffer(b"0.000000,", np.uint8))
    for position in (7, 6, 5, 4, 3, 2, 0):
        millionths, digits = np.divmod(millionths, 10)
        characters[..., position] += digits.astype(np.uint8)
    characters[:, -1, -1] = ord("\n")
    return characters.tobytes().decode().splitlines()


def _escape_cells(cells: list[str]) -> list[str]:
    is_safe = "".join(cells).isprintable() and {cell[:1] for cell in cells}.isdisjoint("=+-@")
    return cells if is_safe else list(map(_escape_cell, cells))


def _escape_cell(cell: str) -> str:
    """Escape spreadsheet formulas and terminal control characters in `cell`."""
    return "'" * bool(_FORMULA.match(cell)) + (
        cell if cell.isprintable() else escape_control_characters(cell)
    )
