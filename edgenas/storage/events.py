"""The journal's decisions: whatever depended on a clock or a measurement, kept so that a replay agrees."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from edgenas.architecture.primitives import Graph
from edgenas.architecture.pruned import PruningPlan
from edgenas.records import Batch, Event, Rejection, Trial


class Decision(Event):
    event: Literal["decision"] = "decision"
    # Giving a run more time starts another round.
    round: int = 0
    # Whether each round decides this again.
    is_per_round: ClassVar[bool] = False


class RunStarted(Decision):
    name: Literal["run_started"] = "run_started"
    config: dict[str, Any]
    latency_source: Literal["measured", "estimated"] | None = None


class RoundStarted(Decision):
    name: Literal["round_started"] = "round_started"


class Deadline(Decision):
    """Replaces the run's time limit. All deadlines are on the journal's clock."""

    name: Literal["deadline"] = "deadline"
    seconds: float


class WorkerCount(Decision):
    name: Literal["worker_count"] = "worker_count"
    count: int


class ThroughputModel(Decision):
    """The defaults plan a run that has no time limit, which must not depend on the clock."""

    name: Literal["throughput"] = "throughput"
    # One training that has its device to itself, after warm-up and graph capture.
    seconds_per_node: float = 5e-5
    cost_per_second: float = 4e10
    # What a job takes besides its steps: building the network, warm-up and graph capture.
    startup_seconds: float = 0.0
    # How many times as long a step takes while all workers train. 8 workers that take turns on a GPU give 8.
    slowdown: float = 1.0

    def estimate_seconds(self, graph: Graph, samples: float, batch: int, speedup: float = 1.0) -> float:
        from edgenas.architecture.costs import estimate_training_cost

        launching = (len(graph.nodes) + 6) * self.seconds_per_node / batch
        return samples * (launching + estimate_training_cost(graph) / self.cost_per_second / speedup)

    def estimate_slowdown(self, job_count: int, worker_count: int) -> float:
        """Return the slowdown of each of `job_count` jobs that are submitted together."""
        others = min(job_count, worker_count) - 1
        return 1 + (self.slowdown - 1) * others / max(1, worker_count - 1)

    def estimate_parallelism(self, worker_count: int) -> int:
        """Return how many trainings the workers finish in the time that one takes alone."""
        return min(worker_count, max(1, round(worker_count / self.slowdown)))


class Initialization(Decision):
    name: Literal["initialization"] = "initialization"
    starting_points: list[str]
    # The highest training cost of a sample that the time allows. None: no limit.
    max_training_cost: float | None = None
    timings: list[tuple[str, float]] = Field(default_factory=list)


class AugmentationProbe(Decision):
    name: Literal["augmentation_probe"] = "augmentation_probe"
    augmentations: list[str]
    # Networks for fine detail, added if the probe's network did no better than chance.
    starting_points: list[str] = Field(default_factory=list)


class PretrainedSources(Decision):
    name: Literal["pretrained_sources"] = "pretrained_sources"
    # What each backbone was loaded from, by its name. Empty: the run trains from scratch.
    sources: dict[str, str]


class PretrainedStart(Decision):
    name: Literal["pretrained_start"] = "pretrained_start"
    # Each starting plan, and its architecture.
    plans: list[tuple[PruningPlan, str]] = Field(default_factory=list)
    timings: list[tuple[str, float]] = Field(default_factory=list)


class SpaceChoice(Decision):
    name: Literal["space_choice"] = "space_choice"
    is_pretrained: bool


class TimeSchedule(Decision):
    name: Literal["time_schedule"] = "time_schedule"
    is_per_round = True
    exploration_deadline: float | None = None
    promotion_deadline: float | None = None


class RungSchedule(Decision):
    name: Literal["rung_schedule"] = "rung_schedule"
    # The samples that a trial has trained on when it finishes each rung.
    rungs: list[float]
    expected_trainings: int | None = None
    # Whether a longer training can be worse, so that the rung with the highest reward ranks first.
    compares_rungs: bool = False
    # Normalized scores that differ by no more than this are a tie, which the smaller network wins.
    tie_margin: float | None = None


class StageCompleted(Decision):
    name: Literal["stage_completed"] = "stage_completed"
    is_per_round = True
    stage: Literal["exploration", "selection"]


class EnsembleChoice(Decision):
    name: Literal["ensemble_choice"] = "ensemble_choice"
    is_per_round = True
    ensemble: Trial | None = None


class FinalistCheck(Decision):
    name: Literal["finalist_check"] = "finalist_check"
    is_per_round = True
    trial: int
    architecture: str
    rejection: Rejection | None = None


class FinalLength(Decision):
    name: Literal["final_length"] = "final_length"
    is_per_round = True
    trial: int
    architecture: str
    max_samples: float
    # What the time is expected to allow.
    expected_samples: float
    is_distilled: bool = False


class WarmStartChoice(Decision):
    name: Literal["warm_start_choice"] = "warm_start_choice"
    # The widest version of the earlier network that fits the budgets, then narrower ones.
    architectures: list[str]


class ParetoReserve(Decision):
    """The time that is taken off the deadline until the run's own model is exported."""

    name: Literal["pareto_reserve"] = "pareto_reserve"
    is_per_round = True
    seconds: float


class ParetoPlan(Decision):
    """Also marks that the run's own model is exported."""

    name: Literal["pareto_plan"] = "pareto_plan"
    is_per_round = True
    # From small to large.
    architectures: list[str]


class TrainingProgress(Decision):
    """Also tells a resumed run how much of its time is gone."""

    name: Literal["training_progress"] = "training_progress"
    fraction: float


class RunFinished(Decision):
    name: Literal["run_finished"] = "run_finished"
    is_per_round = True
    # The trial of the run's model, which may be from an earlier round.
    trial: int | None = None


_AnyDecision = Annotated[
    RunStarted
    | RoundStarted
    | Deadline
    | WorkerCount
    | ThroughputModel
    | Initialization
    | AugmentationProbe
    | PretrainedSources
    | PretrainedStart
    | SpaceChoice
    | TimeSchedule
    | RungSchedule
    | StageCompleted
    | EnsembleChoice
    | FinalistCheck
    | FinalLength
    | WarmStartChoice
    | ParetoReserve
    | ParetoPlan
    | TrainingProgress
    | RunFinished,
    Field(discriminator="name"),
]
AnyEvent = Annotated[_AnyDecision | Batch | Trial, Field(discriminator="event")]
