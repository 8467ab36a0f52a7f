"""Where a classifier errs on the test rows: confusions, the precision-recall curve, the worst rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgenas.records import Result
from edgenas.reporting.figures import (
    BLUE,
    ORANGE,
    SURFACE,
    Figure,
    escape_label,
    make_axis,
    make_figure,
    make_reference_line,
    round_values,
)
from edgenas.reporting.formatting import format_fraction, format_threshold
from edgenas.reporting.view import Predictions
from edgenas.tasks.anomaly import AnomalyDetection

MAX_MATRIX_CLASSES = 100
# With more classes than this, the cells are too small to hold their counts.
MAX_COUNTED_CLASSES = 20
MAX_CURVE_POINTS = 1000
_MAX_LABEL_LENGTH = 24
# In units of recall and precision.
_MARKER_HOVER_RADIUS = 0.04


@dataclass(frozen=True)
class ClassScore:
    label: str
    rows: float
    recall: float
    # None for a class that was never predicted.
    precision: float | None


@dataclass(frozen=True)
class Confusion:
    actual: str
    predicted: str
    rows: float
    class_fraction: float


class ClassificationSection:
    def __init__(self, result: Result, predictions: Predictions) -> None:
        self.labels = result.labels
        self.positive = 1 if result.positive is None else result.positive
        self.threshold = result.threshold if isinstance(result.threshold, float) else 0.5
        # A detector's outputs are no probabilities, and its threshold is an anomaly score of 0.
        self.is_detector = result.task == "anomaly"
        self.threshold = 0.0 if self.is_detector else self.threshold
        self.predictions = predictions
        self.actual = predictions.targets.ravel().astype(np.int64)
        self.predicted = predictions.predicted.ravel().astype(np.int64)
        self.weights = np.ones(len(self.actual)) if predictions.weights is None else predictions.weights
        classes = len(self.labels)
        self.rows = np.bincount(self.actual, self.weights, classes)
        self.true_positives = np.bincount(
            self.actual, self.weights * (self.actual == self.predicted), classes
        )
        self.predicted_counts = np.bincount(self.predicted, self.weights, classes)

    def compute_class_scores(self) -> list[ClassScore]:
        """Return the classes that have test rows, the lowest recall first."""
        scores = [
            ClassScore(
                label,
                rows,
                true_positives / rows,
                true_positives / predicted_counts if predicted_counts else None,
            )
            for label, rows, true_positives, predicted_counts in zip(
                self.labels, self.rows, self.true_positives, self.predicted_counts, strict=True
            )
            if rows
        ]
        return sorted(scores, key=lambda score: score.recall)

    def list_confusions(self, limit: int) -> list[Confusion]:
        """Return the most common wrong pairs."""
        actual, predicted, rows = self._count_cells()
        wrong = [cell for cell in np.argsort(-rows, kind="stable") if actual[cell] != predicted[cell]]
        return [
            Confusion(
                self.labels[actual[c]], self.labels[predicted[c]], rows[c], rows[c] / self.rows[actual[c]]
            )
            for c in wrong[:limit]
        ]

    def make_matrix(self) -> Figure:
        """Draw at most MAX_MATRIX_CLASSES classes: those with the most errors."""
        shown = np.sort(np.argsort(self.true_positives - self.rows, kind="stable")[:MAX_MATRIX_CLASSES])
        actual, predicted, rows = self._count_cells()
        inside = np.isin(actual, shown) & np.isin(predicted, shown)
        counts = np.zeros((len(shown), len(shown)))
        cells = np.searchsorted(shown, actual[inside]), np.searchsorted(shown, predicted[inside])
        counts[cells] = rows[inside]
        fractions = counts / np.where(self.rows[shown] > 0, self.rows[shown], 1)[:, None]
        is_small = len(shown) <= MAX_COUNTED_CLASSES
        heatmap = {
            "type": "heatmap",
            "z": fractions.round(4).tolist(),
            "text": [[f"{count:,.0f}" for count in row] for row in counts.tolist()],
            "zmin": 0,
            "zmax": 1,
            # Steep near zero, because errors are small fractions and are what the reader looks for.
            "colorscale": [
                [fraction, f"var(--heat-{level})"] for level, fraction in enumerate((0, 0.02, 0.15, 0.5, 1))
            ],
            "showscale": not is_small,
            "colorbar": {"tickformat": ".0%", "thickness": 12, "len": 0.4, "outlinewidth": 0},
            "texttemplate": "%{text}" if is_small else "",
            "xgap": int(is_small),
            "ygap": int(is_small),
            "hovertemplate": "actual %{y}<br>predicted %{x}<br>%{text} rows (%{z:.1%})<extra></extra>",
        }
        # Classes stand at their index, so that Plotly cannot take a name for a number or a date.
        ticks = {
            "tickvals": list(range(len(shown))),
            "ticktext": [escape_label(self.labels[index], _MAX_LABEL_LENGTH) for index in shown],
            "tickfont": {"size": 12 if is_small else 10 if len(shown) <= 60 else 8},
            "showgrid": False,
            "showline": False,
            "ticks": "",
            "ticklabeloverflow": "allow",
        }
        # In pixels. On a narrower screen the chart scrolls sideways.
        label_width = 7 * min(_MAX_LABEL_LENGTH, max(len(self.labels[index]) for index in shown))
        min_width = 70 + label_width + len(shown) * (20 if is_small else 9)
        height = min(max(300, 80 + 30 * len(shown)) + label_width, 1100)
        return make_figure(
            [heatmap],
            make_axis("Predicted", **ticks),
            make_axis("Actual", autorange="reversed", **ticks),
            height,
            margin={"t": 28},
            meta={"min_width": min_width},
        )

    def make_curve(self) -> Figure | None:
        """Draw precision against recall for the positive one of two classes."""
        positive = self.positive
        if len(self.labels) != 2 or not self.rows[positive]:
            return None
        scores = self._compute_positive_scores()
        order = np.argsort(-scores)
        thresholds, weights = scores[order], self.weights[order]
        # Rows of equal score pass a threshold together.
        ends = np.flatnonzero(np.diff(thresholds, append=-np.inf))
        true_positives = np.cumsum(weights * (self.actual[order] == positive))[ends]
        recall, precision = true_positives / self.rows[positive], true_positives / np.cumsum(weights)[ends]
        # Thinned by distance along the curve, which keeps its shape however rare the class is.
        path_lengths = np.cumsum(np.abs(np.diff(precision, prepend=1.0)) + np.diff(recall, prepend=0.0))
        kept = np.unique(np.searchsorted(path_lengths, np.linspace(0, path_lengths[-1], MAX_CURVE_POINTS)))
        recall, precision, thresholds = recall[kept], precision[kept], thresholds[ends][kept]
        line = {
            "x": [0.0, *round_values(recall)],
            "y": round_values([precision[0], *precision]),
            "name": "other thresholds",
            "mode": "lines",
            "line": {"color": BLUE, "shape": "vh"},
            "hoverinfo": "skip",
        }
        chance = round_values([self.rows[positive] / self.rows.sum()] * 2)
        traces = [line, make_reference_line([0, 1], chance, "chance")]
        is_hoverable = np.ones(len(recall), bool)
        if self.predicted_counts[positive]:
            x, y = self.true_positives[positive] / np.array(
                [self.rows[positive], self.predicted_counts[positive]]
            )
            marker = {"color": ORANGE, "size": 12, "line": {"color": SURFACE, "width": 2}}
            name = f"exported: threshold {format_threshold(self.threshold)}"
            traces.append(_make_curve_points([x], [y], [name], marker) | {"name": name})
            # Plotly would show the threshold of a nearby point of the line instead of the marker's.
            is_hoverable = np.hypot(recall - x, precision - y) > _MARKER_HOVER_RADIUS
        labels = [f"at a threshold of {format_threshold(each)}" for each in thresholds[is_hoverable].tolist()]
        points = _make_curve_points(recall[is_hoverable], precision[is_hoverable], labels, {"opacity": 0})
        traces.append(points | {"showlegend": False})
        percent = {"tickformat": ".0%", "range": [-0.02, 1.03]}
        return make_figure(traces, make_axis("Recall", **percent), make_axis("Precision", **percent))

    def describe_worst_rows(self) -> dict[int, dict[str, str]]:
        """Return the misclassified rows among `worst_rows`, each with its values by their titles."""
        if len(self.labels) == 2:
            title = "Anomaly score" if self.is_detector else f"Probability of “{self.labels[self.positive]}”"
            scores = self._compute_positive_scores()
        else:
            title, scores = "Probability", self.predictions.outputs.max(axis=1)
        format_value = format_threshold if len(self.labels) == 2 else format_fraction
        return {
            row: {
                "Actual": self.labels[self.actual[row]],
                "Predicted": self.labels[self.predicted[row]],
                title: format_value(float(scores[row])),
            }
            for row in self.predictions.worst_rows.tolist()
            if self.actual[row] != self.predicted[row]
        }

    def _compute_positive_scores(self) -> np.ndarray:
        """Return the value of each row that `threshold` applies to."""
        outputs = self.predictions.outputs
        return (
            AnomalyDetection("").compute_anomaly_scores(outputs)
            if self.is_detector
            else outputs[:, self.positive]
        )

    def _count_cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the actual class, predicted class and rows of each cell that is not empty."""
        cells, indices = np.unique(self.actual * len(self.labels) + self.predicted, return_inverse=True)
        return cells // len(self.labels), cells % len(self.labels), np.bincount(indices, self.weights)


def _make_curve_points(
    recall: Iterable[float], precision: Iterable[float], labels: list[str], marker: Figure
) -> Figure:
    return {
        "x": round_values(recall),
        "y": round_values(precision),
        "text": labels,
        "mode": "markers",
        "marker": marker,
        "hovertemplate": "%{text}<br>recall %{x:.2%}, precision %{y:.2%}<extra></extra>",
    }
