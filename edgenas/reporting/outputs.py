"""The test scores of each output of a task that has several, and a chart of the weakest ones."""

from dataclasses import replace

import numpy as np

from edgenas.data.text import format_truncated_list
from edgenas.records import Result
from edgenas.reporting.classification import ClassificationSection
from edgenas.reporting.figures import Figure
from edgenas.reporting.formatting import format_number
from edgenas.reporting.regression import RegressionSection
from edgenas.reporting.view import Predictions
from edgenas.tasks import TASKS

MAX_CHARTS = 8
MAX_LISTED_OUTPUTS = 4


class OutputsSection:
    def __init__(self, result: Result, predictions: Predictions) -> None:
        self.result, self.predictions = result, predictions
        self.is_continuous = TASKS[result.task].is_continuous
        key = "r2" if self.is_continuous else "f1"
        self.scores = dict(sorted(result.output_scores.items(), key=lambda item: item[1].get(key, 0)))
        self.unscored = [name for name in result.labels if self.scores and name not in self.scores]
        thresholds = result.threshold if isinstance(result.threshold, tuple) else ()
        self.thresholds = dict(zip(result.labels, thresholds, strict=False))

    def make_charts(self) -> dict[str, Figure]:
        charts = {
            name: self._make_chart(self.result.labels.index(name)) for name in list(self.scores)[:MAX_CHARTS]
        }
        return {name: chart for name, chart in charts.items() if chart}

    def describe_worst_rows(self) -> dict[int, dict[str, str]]:
        """Return `worst_rows`, each with its values by their titles."""
        describe_row = self._describe_values if self.is_continuous else self._describe_labels
        rows = self.predictions.worst_rows.tolist()
        return {
            row: describe_row(row)
            for row in rows
            if (self.predictions.targets[row] != self.predictions.predicted[row]).any()
        }

    def _describe_values(self, row: int) -> dict[str, str]:
        """Name the output with the largest error, in standard deviations of its targets."""
        actual, predicted = self.predictions.targets[row], self.predictions.predicted[row]
        deviations = self.predictions.targets.std(axis=0)
        index = int(np.argmax(np.abs(predicted - actual) / np.where(deviations > 0, deviations, np.inf)))
        return {
            "Worst output": self.result.labels[index],
            "Actual": format_number(actual[index]),
            "Predicted": format_number(predicted[index]),
        }

    def _describe_labels(self, row: int) -> dict[str, str]:
        actual, predicted = self.predictions.targets[row] > 0, self.predictions.predicted[row] > 0
        labels = np.array(self.result.labels)
        return {
            title: format_truncated_list(labels[mask].tolist(), MAX_LISTED_OUTPUTS) or "–"
            for title, mask in (
                ("False negatives", actual & ~predicted),
                ("False positives", predicted & ~actual),
            )
        }

    def _make_chart(self, index: int) -> Figure | None:
        rows, outputs = self.predictions, self.predictions.outputs[:, index]
        rows = replace(rows, targets=rows.targets[:, index], predicted=rows.predicted[:, index])
        if self.is_continuous:
            return RegressionSection(self.result, rows).make_scatter()
        binary = self.result.model_copy(
            update={
                "labels": ["0", "1"],
                "positive": 1,
                "threshold": self.thresholds.get(self.result.labels[index]),
            }
        )
        return ClassificationSection(
            binary, replace(rows, outputs=np.stack([1 - outputs, outputs], axis=1))
        ).make_curve()
