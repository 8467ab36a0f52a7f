"""The stored formats: the trials and batches of trials.jsonl, and result.json."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT = 2
# Every field that format 2 adds has a default, which is what format 1 meant.
READABLE_FORMATS = (1, FORMAT)


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class CostMetrics(Record):
    """What the hard budgets bound. Latency is absent for a candidate that was not timed."""

    params: int
    macs: int
    depth: int
    size_bytes: int
    ram_bytes: int
    latency_ms: float | None = None
    # Of a model compiled for a microcontroller, whose size_bytes is its flash too.
    flash_bytes: int | None = None
    instruction_count: int | None = None


class GpuReadings(Record):
    """A reading that NVML cannot give is absent, never 0."""

    name: str
    memory_bytes: int | None = None
    memory_source: Literal["process", "device"] | None = None
    utilisation_percent: float | None = None
    energy_joules: float | None = None


class PretrainedWeights(Record):
    # A repository on huggingface.co, or a file's name.
    name: str
    license: str


class RejectionReason(StrEnum):
    """Why a candidate has no score, or a finalist was not exported."""

    OVER_LATENCY = "over latency_ms"
    OVER_PARAMS = "over params"
    OVER_MACS = "over macs"
    OVER_SIZE = "over size_bytes"
    OVER_RAM = "over ram_bytes"
    UNSUPPORTED_OPERATOR = "operator not on target"
    TOO_SLOW_TO_TRAIN = "too slow to train"
    LOW_ZERO_COST_SCORE = "low zero-cost score"
    DIVERGED = "diverged"
    OUT_OF_MEMORY = "out of memory"
    TIMEOUT = "hung"
    WORKER_DIED = "worker died"
    CHECK_FAILED = "check failed"


class Rejection(Record):
    reason: RejectionReason
    # The operator's name, or an error's message.
    detail: str | None = None
    # Over a budget: the cost, and what it was held to.
    value: float | None = None
    limit: float | None = None
    # Whether `limit` is the budget less a margin for timing error.
    has_margin: bool = False
    # Whether a size is that of a microcontroller's flash.
    is_flash: bool = False


class Event(Record):
    # Seconds of the run's time used when the event was written, over all resumptions.
    elapsed: float = 0.0


class Batch(Event):
    """Architectures that the strategy proposed together, written once it has been told their outcomes."""

    event: Literal["batch"] = "batch"
    phase: str
    architectures: list[str]
    # The ID of each architecture's trial.
    trials: list[int]
    # The strategy's own figures, such as the controller's "entropy" and "beta".
    figures: dict[str, float] = {}


class Trial(Event):
    """One candidate at one rung. A promoted trial keeps its ID, `trial`."""

    event: Literal["trial"] = "trial"
    trial: int
    architecture: str
    # The trial whose weights this one started from.
    parent: int | None = None
    # Or the name of the pretrained weights that it started from.
    pretrained: str | None = None
    phase: str
    status: Literal["trained", "rejected", "failed"]
    # As in Rejection.
    reason: RejectionReason | None = None
    detail: str | None = None
    limit: float | None = None
    measures: CostMetrics
    # 0 is the shortest training. Scores of different rungs are not comparable.
    rung: int = 0
    samples: int = 0
    score: float | None = None
    # The score on a scale where 100 is perfect.
    normalized_score: float | None = None
    # The same under the training's noise, gain and other perturbations, if it has any.
    perturbed_score: float | None = None
    loss: float | None = None
    reward: float | None = None
    threshold: float | tuple[float, ...] | None = None
    # Under cross-validation: the factor on the logits that calibrates the out-of-fold probabilities.
    logit_factor: float | None = None
    zero_cost: float | None = None
    seconds: float = 0.0
    gpu: GpuReadings | None = None

    @property
    def rejection(self) -> Rejection | None:
        if not self.reason:
            return None
        value = getattr(self.measures, self.reason.removeprefix("over "), None)
        return Rejection(
            reason=self.reason,
            detail=self.detail,
            value=value,
            limit=self.limit,
            is_flash=bool(self.measures.flash_bytes),
        )


class BlockSummary(Record):
    name: str
    # Channels first, without the batch.
    shape: tuple[int, ...]
    params: int
    macs: int
    latency_share: float | None = None


class Variant(Record):
    """The exported network at one precision."""

    validation_score: float
    test_score: float
    size_bytes: int
    latency_ms: float | None


class ParetoModel(CostMetrics):
    """One of --pareto-models, whose run is the directory pareto/`name`."""

    name: str
    # The run's own model, which the search chose on validation rows.
    is_recommended: bool
    architecture: str
    validation_score: float
    test_score: float
    test_interval: tuple[float, float]


class NoiseScore(Record):
    # None: no noise was added.
    snr_db: float | None
    score: float


class EventRate(Record):
    threshold: float
    miss_count: int
    false_alarm_count: int


class EventTest(Record):
    """`predict --events` on a recording that is joined from test rows, at each of several thresholds."""

    background: list[str]
    # The model's own, from validation rows.
    threshold: float
    event_count: int
    # The recording's length in inputs, and in seconds if the sample rate is known.
    input_count: int
    seconds: float | None
    rates: list[EventRate]


class Result(CostMetrics):
    format: int = FORMAT
    architecture: str
    trial: int
    data: str
    kind: str
    task: str
    labels: list[str]
    positive: int | None
    threshold: float | tuple[float, ...] | None
    metric: str
    higher_is_better: bool = Field(default_factory=lambda fields: fields.get("metric") not in ("mse", "mae"))
    validation_score: float
    # Whether that score is the exported model's, or that of its trial, whose weights are others.
    validation_source: Literal["model", "trial"] = "trial"
    test_score: float
    test_interval: tuple[float, float]
    # The test score of the best constant prediction.
    baseline_score: float | None = None
    test_rows: int
    # The number of independent groups among the test rows, and what the splits kept together.
    test_groups: int | None = None
    grouping: str | None = None
    calibration_error: float | None = None
    # The requested rate, if the last label flags anomalies or unknown inputs.
    false_alarm_rate: float | None = None
    # That of `validation_score`. For anomalies it differs from `metric`.
    validation_metric: str = Field(default_factory=lambda fields: fields.get("metric", ""))
    # Further scores of the same test predictions, such as precision, recall and f1.
    test_scores: dict[str, float]
    # For a task with several outputs: the test scores of each, by its name.
    output_scores: dict[str, dict[str, float]] = {}
    latency_source: Literal["measured", "estimated"] | None
    # For an estimate: latency_ms * (1 + latency_margin) is within the budget.
    latency_margin: float | None = None
    latency_threads: int | None = None
    # The timings behind the estimate, and the fraction of it that they do not cover.
    latency_calibration: str | None = None
    latency_unmeasured_fraction: float | None = None
    # Estimated, for one inference.
    energy_millijoules: float | None = None
    # Why the model uses under 80% of its latency budget.
    unused_latency: str | None = None
    latency_p95_ms: float | None
    # What loading and running the model adds to a process on the device.
    peak_memory_bytes: int | None = None
    parity_max_abs: float
    parity_rows: int
    # Each provider and machine on which the parity test ran.
    parity_runtimes: list[str] = []
    # The columns whose category names are in model.onnx.
    stored_columns: list[str] = []
    # The default augmentations that were found to keep the label.
    augmentations: list[str] = []
    # Audio and sensor windows: the test score under added noise and, given a background class, events.
    noise_scores: list[NoiseScore] = []
    event_test: EventTest | None = None
    # After a finished run was given more time: which model this is, and why.
    current_model: str | None = None
    # The initial weights. None: trained from scratch.
    pretrained: PretrainedWeights | None = None
    # The run whose weights this one started from.
    warm_start: str | None = None
    # From small to large.
    pareto_models: list[ParetoModel] = []
    precision: Literal["fp32", "int8"]
    # With int8: the keys "fp32" and "int8".
    variants: dict[str, Variant] = {}
    # Keyed by the measure that each budget bounds.
    budgets: dict[str, float]
    target: str
    provider: str
    # The runtime, with its version, that measured the latency.
    runtime: str | None = None
    blocks: list[BlockSummary]
    trials: int
    seconds: float
    training_seconds: float
    final_epochs: float
    gpu: GpuReadings | None = None
    # "cpu", or the GPU's name. A result without this field names its GPU in `gpu` alone.
    training_device: str = Field(default_factory=lambda fields: getattr(fields.get("gpu"), "name", "cpu"))
    versions: dict[str, str]
    command: str

    @property
    def beats_baseline(self) -> bool:
        """False if the confidence interval holds the baseline, or is worse than it."""
        if self.baseline_score is None:
            return True
        low, high = self.test_interval
        return low > self.baseline_score if self.higher_is_better else high < self.baseline_score
