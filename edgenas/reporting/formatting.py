"""How scores, measures and reasons are named and written."""

import math
import re

from edgenas.records import Rejection, RejectionReason, Result
from edgenas.units import BUDGET_UNITS, BYTES

_FRACTIONS = {"accuracy", "balanced-accuracy", "f1", "auprc", "auroc", "precision", "recall"}
_FRACTIONS |= {"synthetic-auroc", "unknown-auroc", "false-alarm-rate", "detection-rate"}
_METRICS = {"f1": "F1", "auprc": "AUPRC", "auroc": "AUROC", "r2": "R²"} | {
    name: name.upper() for name in ("mse", "rmse", "mae")
}
_METRICS |= {"synthetic-auroc": "synthetic AUROC", "unknown-auroc": "AUROC of unknown classes"}
MEASURES = {
    "latency_ms": "latency",
    "size_bytes": "file size",
    "ram_bytes": "peak RAM",
    "params": "parameters",
    "macs": "MACs",
}


def is_fraction(metric: str) -> bool:
    return metric in _FRACTIONS


def get_metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric.replace("-", " "))


def get_cost_name(measure: str, latency_source: str | None, is_flash: bool = False) -> str:
    if is_flash and measure == "size_bytes":
        return "flash"
    is_estimate = measure == "latency_ms" and latency_source == "estimated"
    return "estimated latency" if is_estimate else MEASURES[measure]


def get_reason_name(reason: str, latency_source: str | None) -> str:
    measure = reason.removeprefix("over ")
    return f"over the budget for {get_cost_name(measure, latency_source)}" if measure in MEASURES else reason


def format_rejection(rejection: Rejection | None) -> str:
    if rejection is None:
        return ""
    if rejection.value is None or rejection.limit is None:
        is_operator = rejection.reason == RejectionReason.UNSUPPORTED_OPERATOR
        return (
            f"the target lacks the operator {rejection.detail}"
            if is_operator
            else rejection.detail or rejection.reason
        )
    cost_name = rejection.reason.removeprefix("over ")
    value, limit = (format_cost(each, cost_name) for each in (rejection.value, rejection.limit))
    if value == limit:
        value, limit = f"{rejection.value:g}", f"{rejection.limit:g}"
    margin = " once the margin for timing error is taken off" * rejection.has_margin
    option = "flash" if rejection.is_flash and cost_name == "size_bytes" else cost_name.partition("_")[0]
    return f"it needs {value} and --max-{option} allows {limit}{margin}"


def describe_test_rows(result: Result) -> str:
    has_groups = result.test_groups is not None and result.test_groups < 0.95 * result.test_rows
    groups = f" in {result.test_groups:,} group{'s' * (result.test_groups != 1)}" if has_groups else ""
    return f"{result.test_rows:,} rows{groups}"


def describe_latency_estimate(result: Result) -> dict[str, str]:
    """Return the rows that qualify an estimated latency, by their titles."""
    if result.latency_ms is None or result.latency_margin is None:
        return {}
    bound = format_cost(result.latency_ms * (1 + result.latency_margin), "latency_ms")
    rows = {"With its margin": f"{bound} (+{result.latency_margin:.0%})"}
    if result.latency_calibration:
        threads = "one thread" if result.latency_threads == 1 else f"{result.latency_threads} threads"
        rows["Estimated for"] = f"{threads}, from {result.latency_calibration}"
    if fraction := result.latency_unmeasured_fraction:
        rows["Extrapolated"] = (
            f"{format_fraction(fraction)} of the estimate is for operations that were not timed"
        )
    if result.energy_millijoules:
        rows["Estimated energy"] = f"{result.energy_millijoules:.3g} mJ for one inference"
    return rows


def describe_baseline_failure(result: Result) -> str:
    assert result.baseline_score is not None
    score, baseline = (
        format_score(each, result.metric) for each in (result.test_score, result.baseline_score)
    )
    return (
        f"Warning: the model does not beat the baseline, a constant guess, by more than the sampling error: "
        f"its test {get_metric_name(result.metric)} is {score}, against {baseline}."
    )


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_number(value: float) -> str:
    if 1000 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def format_threshold(threshold: float) -> str:
    """Keep 4 digits of the distance to 0 or 1, whichever is nearer: 0.99996 is not written as 1."""
    if not 0.9 < threshold < 1:
        return f"{threshold:.4g}"
    decimal_count = min(7, 3 - math.floor(math.log10(1 - threshold)))
    return f"{threshold:.{decimal_count}f}".rstrip("0").rstrip(".")


def format_fraction(fraction: float) -> str:
    """Rounding never turns a fraction into all or nothing."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < fraction < 1 else f"{fraction:.1%}"


def format_score(score: float, metric: str) -> str:
    return f"{score:.2%}" if is_fraction(metric) else format_number(score)


def format_cost(value: float | None, measure: str) -> str:
    if value is None:
        return "not timed"
    quantity = BUDGET_UNITS[measure]
    return (
        quantity.format_value(value)
        if measure in ("params", "macs")
        else _separate_unit(quantity.format_value(value))
    )


def format_bytes(size: float) -> str:
    return _separate_unit(BYTES.format_value(size))


def format_duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{round(seconds, 1 if seconds < 10 else 0):g} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"


def _separate_unit(quantity: str) -> str:
    return re.sub(r"([a-zA-Z]+)$", r" \1", quantity).replace("us", "µs")
