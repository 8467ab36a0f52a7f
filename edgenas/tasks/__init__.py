"""One file for each task: loss, metrics, decision, output layer and report section."""

from edgenas.tasks.anomaly import AnomalyDetection
from edgenas.tasks.base import Task
from edgenas.tasks.classification import Classification
from edgenas.tasks.multi_label import MultiLabelClassification
from edgenas.tasks.multi_output import MultiOutputRegression
from edgenas.tasks.regression import Regression

# Without --task, the first one that fits the labels is chosen.
TASKS: dict[str, type[Task]] = {
    task.kind: task
    for task in (
        Classification,
        Regression,
        MultiLabelClassification,
        MultiOutputRegression,
        AnomalyDetection,
    )
}
