"""How a model that flags anomalies or unknown inputs scores the test rows."""

import numpy as np

from edgenas.records import Result
from edgenas.reporting.figures import (
    BLUE,
    ORANGE,
    Figure,
    make_axis,
    make_figure,
    make_reference_line,
    round_values,
)
from edgenas.reporting.formatting import format_fraction
from edgenas.reporting.view import Predictions
from edgenas.tasks.open_set import OpenSetClassification

_BIN_COUNT = 50
# Scores beyond this quantile are drawn in the last bin.
_MAX_QUANTILE = 0.98


def describe_detection(result: Result) -> dict[str, str]:
    """Return what the test rows show of the threshold, by its titles."""
    if result.false_alarm_rate is None:
        return {}
    scores, outliers = result.test_scores, "anomalies" if result.task == "anomaly" else "unknown classes"
    requested = f"at most {100 * result.false_alarm_rate:g}% requested (--false-alarm-rate)"
    rows = {
        "False alarms": f"{format_fraction(scores['false-alarm-rate'])} of the normal samples; {requested}"
        if "false-alarm-rate" in scores
        else f"not measured, since the test data has no normal sample; {requested}",
        "Detection": f"{format_fraction(scores['detection-rate'])} of the samples of {outliers} are flagged"
        if "detection-rate" in scores
        else f"unknown: the test data has no {outliers}, so only the false alarm rate was measured",
    }
    if "unknown-auroc" in scores:
        rows["Detection"] += f"; AUROC {format_fraction(scores['unknown-auroc'])}"
    return rows


def make_score_histogram(result: Result, predictions: Predictions) -> Figure:
    """Draw the fraction of the normal rows, and of the outliers, at each anomaly score."""
    task = OpenSetClassification(result.metric, labels=tuple(result.labels))
    scores, is_outlier = (
        task.compute_anomaly_scores(predictions.outputs),
        predictions.targets == task.outlier_index,
    )
    weights = np.ones(len(scores)) if predictions.weights is None else predictions.weights
    low, high = min(scores.min(), -1), max(np.quantile(scores, _MAX_QUANTILE), 1)
    sides = {"normal": (~is_outlier, BLUE), task.labels[-1]: (is_outlier, ORANGE)}
    traces, edges = list[Figure](), np.linspace(low, high, _BIN_COUNT + 1)
    for name, (rows, color) in sides.items():
        if total := weights[rows].sum():
            counts = np.histogram(scores[rows].clip(edges[0], edges[-1]), edges, weights=weights[rows])[0]
            traces.append(
                {
                    "type": "bar",
                    "name": name,
                    "x": round_values((edges[:-1] + edges[1:]) / 2),
                    "y": round_values(counts / total),
                    "marker": {"color": color, "opacity": 0.7},
                    "hovertemplate": "%{y:.1%} near %{x:.2f}",
                }
            )
    threshold = make_reference_line([0, 0], [0, max(max(trace["y"]) for trace in traces)], "threshold")
    axes = make_axis("Anomaly score"), make_axis("Test rows", tickformat=".0%")
    return make_figure([*traces, threshold], *axes, barmode="overlay", bargap=0.08)
