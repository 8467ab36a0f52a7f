"""Renders report.html: one file that holds its own styles, scripts and images."""

import math
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgenas.reporting import detection, field, formatting, search_tables, summary
from edgenas.reporting.classification import ClassificationSection
from edgenas.reporting.outputs import OutputsSection
from edgenas.reporting.pareto import compute_pareto_front
from edgenas.reporting.previews import PLOT_HEIGHT, PLOT_WIDTH, SamplePreviews
from edgenas.reporting.regression import RegressionSection
from edgenas.reporting.search_charts import SearchCharts
from edgenas.reporting.view import RunView
from edgenas.shell import quote_argument
from edgenas.tasks import TASKS

# Keyed by `Task.report_section`, which is also the name of the template.
_SECTIONS = {
    "classification": ClassificationSection,
    "regression": RegressionSection,
    "outputs": OutputsSection,
}


def render_report(run: RunView) -> str:
    context = _get_summary_context(run) | _get_search_context(run) | _get_section_context(run)
    plotly = files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8")
    return (
        _make_environment()
        .get_template("report.html")
        .render(context, run=run, result=run.result, plotly=plotly)
    )


def _get_summary_context(run: RunView) -> dict[str, Any]:
    if run.result:
        return {"uses": summary.list_budget_uses(run, run.result, run.result.latency_source)}
    best_trial = run.best_trial
    shown = best_trial or summary.find_nearest_miss(run)
    uses = summary.list_budget_uses(run, shown.measures if shown else None, run.latency_source)
    return {"best_trial": best_trial, "shown": shown, "uses": uses}


def _get_search_context(run: RunView) -> dict[str, Any]:
    front = compute_pareto_front(run.trials, run.higher_is_better)
    charts = SearchCharts(run, front)
    return {
        "front": front,
        "charts": charts,
        "architectures": {trial.trial: trial.architecture for trial in charts.scored},
        "export": f"edgenas export {quote_argument(run.directory)} --trial",
        "phases": search_tables.count_phases(run.trials),
        "rejections": search_tables.find_rejected_finalists(
            run.events, run.result.architecture if run.result else None
        ),
        "failures": search_tables.count_failures(run.trials),
    }


def _get_section_context(run: RunView) -> dict[str, Any]:
    task = TASKS[run.result.task] if run.result else None
    if not (task and run.result and run.predictions):
        return {"task": task, "section": None}
    return {
        "task": task,
        "section": _SECTIONS[task.report_section](run.result, run.predictions),
        "previews": SamplePreviews(run.predictions, run.model_spec.input if run.model_spec else None),
    }


def _make_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("edgenas.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {"PLOT_WIDTH": PLOT_WIDTH, "PLOT_HEIGHT": PLOT_HEIGHT}
    environment.globals |= {
        "make_noise_chart": field.make_noise_chart,
        "make_event_chart": field.make_event_chart,
    }
    environment.filters |= {
        "baseline_failure": formatting.describe_baseline_failure,
        "latency_estimate": formatting.describe_latency_estimate,
        "test_rows": formatting.describe_test_rows,
        "bytes": formatting.format_bytes,
        "detection": detection.describe_detection,
        "score_histogram": detection.make_score_histogram,
        "duration": formatting.format_duration,
        "measure": formatting.format_cost,
        "measure_name": formatting.get_cost_name,
        "metric_name": formatting.get_metric_name,
        "number": formatting.format_number,
        "reason_name": formatting.get_reason_name,
        "rejection": formatting.format_rejection,
        "score": formatting.format_score,
        "fraction": formatting.format_fraction,
        "threshold": formatting.format_threshold,
        "upper_first": formatting.capitalize_first,
        "whole": "{:,.0f}".format,
        "log2": math.log2,
    }
    return environment
