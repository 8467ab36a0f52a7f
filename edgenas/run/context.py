"""The parts of one run, for the functions that orchestrate it."""

from collections.abc import Mapping
from dataclasses import dataclass

from edgenas.pretrained.loading import Backbone
from edgenas.run.constraints import ConstraintChecker
from edgenas.run.evaluator import Evaluator
from edgenas.run.observer import Observer
from edgenas.run.planning.planner import Planner
from edgenas.storage.checkpoints import CheckpointStore
from edgenas.storage.journal import Journal
from edgenas.storage.run_config import RunConfig
from edgenas.storage.run_directory import RunDirectory


@dataclass(frozen=True)
class RunContext:
    """Has no way to reach the test rows."""

    directory: RunDirectory
    config: RunConfig
    journal: Journal
    checkpoints: CheckpointStore
    planner: Planner
    checker: ConstraintChecker
    evaluator: Evaluator
    observer: Observer
    # The pretrained networks that trials may start from, by name.
    backbones: Mapping[str, Backbone]
