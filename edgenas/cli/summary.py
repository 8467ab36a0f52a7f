"""The closing summary: what was made, where it is, and what to run next."""

from pathlib import Path

from edgenas.api.runs import Run
from edgenas.cli.results import format_table
from edgenas.reporting.detection import describe_detection
from edgenas.reporting.formatting import (
    capitalize_first,
    describe_baseline_failure,
    describe_latency_estimate,
    describe_test_rows,
    format_cost,
    format_duration,
    format_score,
    get_cost_name,
    get_metric_name,
)
from edgenas.shell import escape_control_characters, quote_argument
from edgenas.units import BUDGET_UNITS

_MAX_OUTPUTS = 12
_OUTPUT_METRICS = ("f1", "precision", "recall", "mae", "r2")


def format_test_score(run: Run) -> str:
    score, low, high = (format_score(each, run.metric) for each in (run.test_score, *run.test_interval))
    return f"{score} (95% interval {low} to {high}, {describe_test_rows(run)})"


def format_summary(run: Run) -> str:
    rows = {
        "Network": run.architecture,
        f"Test {get_metric_name(run.metric)}": format_test_score(run),
    }
    if run.baseline_score is not None:
        rows["Baseline"] = f"{format_score(run.baseline_score, run.metric)}, by the best constant prediction"
    rows |= describe_detection(run)
    if run.pretrained:
        rows["Pretrained"] = f"{run.pretrained.name}, licence {run.pretrained.license}"
    if run.warm_start:
        rows["Started from"] = run.warm_start
    if run.grouping:
        rows["Grouping"] = f"{run.grouping} (--group, --split)"
    if isinstance(run.threshold, float):
        scores = ", ".join(
            f"{get_metric_name(name)} {run.test_scores[name]:.1%}" for name in ("precision", "recall", "f1")
        )
        rows["Threshold"] = f"{run.threshold:.3g}: {scores}"
    for name, output_scores in list(run.output_scores.items())[:_MAX_OUTPUTS]:
        rows[f"Output {escape_control_characters(name)}"] = ", ".join(
            f"{get_metric_name(metric)} {format_score(score, metric)}"
            for metric, score in output_scores.items()
            if metric == run.metric or metric in _OUTPUT_METRICS
        )
    if len(run.output_scores) > _MAX_OUTPUTS:
        rows["Other outputs"] = f"{len(run.output_scores) - _MAX_OUTPUTS:,} more in the report"
    for measure in BUDGET_UNITS:
        budget = f" of {format_cost(run.budgets[measure], measure)}" if measure in run.budgets else ""
        rows[capitalize_first(get_cost_name(measure, run.latency_source, bool(run.flash_bytes)))] = (
            format_cost(getattr(run, measure), measure) + budget
        )
        rows |= describe_latency_estimate(run) if measure == "latency_ms" else {}
    if run.instruction_count:
        rows["Instructions"] = f"{run.instruction_count:,}; the latency is from {run.runtime}"
    for precision, variant in run.variants.items():
        size, latency = (
            format_cost(variant.size_bytes, "size_bytes"),
            format_cost(variant.latency_ms, "latency_ms"),
        )
        rows[f"As {precision}"] = f"{format_score(variant.test_score, run.metric)}, {size}, {latency}"
    where = f", with {' and '.join(run.parity_runtimes)}" if run.parity_runtimes else ""
    rows["Parity"] = f"passed, largest difference {run.parity_max_abs:.1e}{where}"
    if run.stored_columns:
        rows["Stored values"] = f"the model holds the category names of {', '.join(run.stored_columns)}"
    if run.unused_latency:
        rows["Unused budget"] = run.unused_latency
    if run.current_model:
        rows["Current"] = run.current_model
    rows["Took"] = f"{format_duration(run.seconds)}; candidates trained: {run.trials}"
    directory = run.folder.relative_to(Path.cwd()) if run.folder.is_relative_to(Path.cwd()) else run.folder
    rows["Model"], rows["Report"] = str(directory / "model.onnx"), str(directory / "report.html")
    if run.flash_bytes:
        rows["C code"] = str(Path(rows["Model"]).with_name("c"))
    rows["Next"] = f"edgenas predict {quote_argument(rows['Model'])} INPUT"
    width = max(map(len, rows))
    warning = [] if run.beats_baseline else [describe_baseline_failure(run)]
    return "\n".join(
        [*warning, *(f"{name:{width}}  {escape_control_characters(value)}" for name, value in rows.items())]
    ) + _format_pareto_models(run, directory)


def _format_pareto_models(run: Run, directory: Path) -> str:
    if not run.pareto_models:
        return ""
    costs = [cost for cost in BUDGET_UNITS if getattr(run, cost) is not None]
    header = ["Pareto model", "Validation", f"Test {get_metric_name(run.metric)}"]
    header += [
        capitalize_first(get_cost_name(cost, run.latency_source, bool(run.flash_bytes))) for cost in costs
    ]
    rows = [
        [
            str(directory / "pareto" / model.name),
            format_score(model.validation_score, run.validation_metric),
            format_score(model.test_score, run.metric),
            *(format_cost(getattr(model, cost), cost) for cost in costs),
            "recommended" * model.is_recommended,
        ]
        for model in run.pareto_models
    ]
    return "\n\n" + format_table([[*header, ""], *rows])
