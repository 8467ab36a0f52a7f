"""The `evaluate` command."""

from typing import TYPE_CHECKING, Any

import click

import edgenas
from edgenas.cli import options
from edgenas.cli.results import format_table, print_result

if TYPE_CHECKING:
    from edgenas.api.evaluation.result import Evaluation

_MAX_TABLE_ROWS = 30


@click.command()
@click.argument("model")
@click.argument("data")
@click.option("--metric", metavar="NAME", help="Default: the model's own.")
@options.min_score
@options.label
@click.option("--group", metavar="COLUMN|REGEX", help="Rows of one subject or speaker, for the interval.")
@click.option("--weight", metavar="COLUMN", help="A column of row weights.")
@click.option("--labels", metavar="A,B,...", help="Another tool's model: the class of each output.")
@click.option("--mean", metavar="M,...", help="Another tool's model: it takes (value - mean) / std.")
@click.option("--std", metavar="S,...", help="See --mean. Pixels are 0 to 255 before that.")
@options.ignore
@click.option("--window", type=int, metavar="ROWS", help="Another tool's model: the length of a window.")
@click.option("--hop", type=int, metavar="ROWS", help="Another tool's model: the step between windows.")
@click.option("--input-size", type=int, metavar="PIXELS", help="Another tool's model: the side of an image.")
@click.option("--sample-rate", type=int, metavar="HZ", help="Another tool's model: the rate of its audio.")
@options.as_json
def evaluate(model: str, data: str, as_json: bool, **settings: Any) -> None:
    """Score a model, or another tool's ONNX classifier, on labelled data.

    DATA is anything that search reads; if it has a test part, only that is scored. A run as DATA stands for
    its test rows.

    \b
    Examples:
      edgenas evaluate run/model.onnx new-photos/ --min-score 90%
      edgenas evaluate my-classifier.onnx run
    """
    print_result(lambda: edgenas.evaluate(model, data, **settings), _format_evaluation, as_json)


def _format_evaluation(result: "Evaluation") -> str:
    from edgenas.reporting.formatting import capitalize_first, format_score, get_metric_name

    def format_scores(scores: dict[str, float]) -> str:
        return ", ".join(
            f"{get_metric_name(name)} {format_score(each, name)}" for name, each in scores.items()
        )

    metric, groups = result.metric, f" in {result.group_count:,} groups" if result.group_count else ""
    score, low, high = (format_score(each, metric) for each in (result.score, *result.interval))
    baselines = [] if result.baseline_score is None else [format_score(result.baseline_score, metric)]
    rows = [
        [
            capitalize_first(get_metric_name(metric)),
            f"{score} (95% interval {low} to {high}, {result.row_count:,} rows{groups})",
        ],
        *(["Baseline", f"{baseline}, by the best constant prediction"] for baseline in baselines),
        [
            "Other scores",
            format_scores({name: each for name, each in result.scores.items() if name != metric}),
        ],
    ]
    if result.used_row_count:
        others = (
            ""
            if result.unused_score is None
            else f"; the others score {format_score(result.unused_score, metric)}"
        )
        rows.append(
            ["Warning", f"the run trained or validated on {result.used_row_count:,} of these rows{others}"]
        )
    for name, unknown in list(result.unknown_classes.items())[:_MAX_TABLE_ROWS]:
        treatment = "scored as unknown" if "unknown-auroc" in result.scores else "not scored"
        rows.append(
            [
                "Unknown class",
                f"{name}: {unknown.row_count:,} rows, {treatment}; mostly predicted as {unknown.predicted}",
            ]
        )
    rows += [
        [capitalize_first(what), value] for what, _, value in (note.partition(": ") for note in result.notes)
    ]
    outputs = [[name, format_scores(scores)] for name, scores in result.output_scores.items()]
    tables = (rows, _list_class_rows(result), outputs[:_MAX_TABLE_ROWS], _list_error_rows(result))
    return "\n\n".join(format_table(table) for table in tables if table)


def _list_class_rows(result: "Evaluation") -> list[list[str]]:
    """Of many classes, list those with the lowest F1."""
    classes, title = [item for item in result.classes.items() if item[1].f1 is not None], "Class"
    if len(classes) > _MAX_TABLE_ROWS:
        title = f"Class (the worst {_MAX_TABLE_ROWS} of {len(classes):,})"
        classes = sorted(classes, key=lambda item: item[1].f1 or 0)[:_MAX_TABLE_ROWS]
    rows = [
        [
            name,
            f"{each.row_count:,}",
            *("-" if rate is None else f"{rate:.1%}" for rate in (each.precision, each.recall, each.f1)),
        ]
        for name, each in classes
    ]
    return [[title, "Rows", "Precision", "Recall", "F1"], *rows] if rows else []


def _list_error_rows(result: "Evaluation") -> list[list[str]]:
    def format_value(value: Any) -> str:
        if isinstance(value, list) and isinstance(value[0], int):
            return (
                ", ".join(label for label, is_set in zip(result.labels, value, strict=True) if is_set)
                or "none"
            )
        if isinstance(value, list):
            return ", ".join(map(format_value, value[:6])) + ", ..." * (len(value) > 6)
        return value if isinstance(value, str) else f"{value:.7g}"

    rows = [
        [
            each.source,
            format_value(each.expected),
            format_value(each.predicted) + (f" ({each.probability:.0%})" if each.probability else ""),
        ]
        for each in result.worst_errors
    ]
    return [["Worst errors", "Expected", "Predicted"], *rows] if rows else []
