"""Where a regression errs on the test rows."""

from itertools import pairwise

import numpy as np

from edgenas.records import Result
from edgenas.reporting.figures import BLUE, Figure, escape_label, make_axis, make_figure, make_reference_line
from edgenas.reporting.formatting import format_number
from edgenas.reporting.view import Predictions

MAX_POINTS = 3000


class RegressionSection:
    def __init__(self, result: Result, predictions: Predictions) -> None:
        self.predictions = predictions
        self.actual = predictions.targets.ravel().astype(float)
        self.predicted = predictions.predicted.ravel().astype(float)
        self.residuals = self.predicted - self.actual

    def make_scatter(self) -> Figure:
        """Draw a sample of MAX_POINTS rows, and `worst_rows`."""
        sample = np.random.default_rng(0).permutation(len(self.actual))[:MAX_POINTS]
        rows = np.union1d(sample, self.predictions.worst_rows.astype(int))
        points = {
            "x": self.actual[rows].tolist(),
            "y": self.predicted[rows].tolist(),
            "name": "test rows" if len(rows) == len(self.actual) else f"{len(rows):,} of the test rows",
            "mode": "markers",
            "marker": {"color": BLUE, "size": 5, "opacity": 0.7 if len(rows) < 500 else 0.3},
            "text": [self._describe_point(row) for row in rows.tolist()],
            "hovertemplate": "%{text}<extra></extra>",
        }
        span = [float(self.actual.min()), float(self.actual.max())]
        return make_figure(
            [points, make_reference_line(span, span, "exact")], make_axis("Actual"), make_axis("Predicted")
        )

    def make_histogram(self) -> Figure:
        bins = int(np.clip(np.sqrt(len(self.residuals)), 8, 60))
        rows, edges = np.histogram(self.residuals, bins, weights=self.predictions.weights)
        bars = {
            "type": "bar",
            "x": ((edges[:-1] + edges[1:]) / 2).tolist(),
            "y": rows.tolist(),
            "marker": {"color": BLUE},
            "hovertext": [f"{format_number(low)} to {format_number(high)}" for low, high in pairwise(edges)],
            "hovertemplate": "%{y:,.0f} rows from %{hovertext}<extra></extra>",
        }
        return make_figure(
            [bars], make_axis("Predicted − actual", zeroline=True), make_axis("Test rows"), bargap=0.08
        )

    def describe_worst_rows(self) -> dict[int, dict[str, str]]:
        """Return `worst_rows`, each with its values by their titles."""
        columns = {"Actual": self.actual, "Predicted": self.predicted, "Predicted − actual": self.residuals}
        return {
            row: {title: format_number(values[row]) for title, values in columns.items()}
            for row in self.predictions.worst_rows.tolist()
        }

    def _describe_point(self, row: int) -> str:
        sources = self.predictions.sources
        source = f"{escape_label(sources.describe_sample(row))}<br>" if sources else ""
        actual, predicted = format_number(self.actual[row]), format_number(self.predicted[row])
        return f"{source}actual {actual}<br>predicted {predicted}"
