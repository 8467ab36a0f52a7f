"""What is measured before a search: the training throughput, and the starting points that fit."""

import math
from dataclasses import replace
from functools import cache
from random import Random

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_params, estimate_training_cost
from edgenas.architecture.space import BlockSpace
from edgenas.architecture.starting_points import fill_budget, scale_families, scale_fine_family
from edgenas.clock import get_active_seconds
from edgenas.errors import CheckFailed, InputError
from edgenas.reporting.formatting import format_rejection
from edgenas.run.constraints import MAX_PARAMS, ConstraintChecker
from edgenas.run.evaluator import Evaluator
from edgenas.run.planning.planner import Planner
from edgenas.run.planning.throughput import measure_concurrency, measure_throughput
from edgenas.storage.events import Initialization, ThroughputModel

# The most parameters of a starting point: for each training row, and however few rows there are.
# The search may add more.
_STARTING_PARAMS = {"image": (40, 100_000), "sensor": (40, 4000), "audio": (40, 4000), "table": (3, 4000)}
_SHRINKING_STEPS = 600
_SMALL_START_RATIO = 5
# Of the time, for widening starting points block by block. Each step is timed on the device.
_FILLING_FRACTION = 0.01
# The fraction of the budgets to aim for while relying on estimates.
_TARGET_BUDGET_FRACTION = 0.8
# The compute cost of the network whose training is timed. On a GPU, a small one shows only launch overhead.
_CPU_PROBE_COST, _GPU_PROBE_COST = 1e7, 1e8
_PROBE_ROWS = 64


def measure_training_throughput(
    planner: Planner, evaluator: Evaluator, space: BlockSpace, architecture: Architecture | None
) -> ThroughputModel:
    """Measure on `architecture`, or else on a starting point that is quick to train."""
    workers, folds = planner.workers, planner.dataset.folds
    if not planner.settings.time:
        return ThroughputModel()
    if architecture is None:
        max_cost = _GPU_PROBE_COST if workers.on_gpu else _CPU_PROBE_COST
        families = scale_families(space, lambda each: _is_trainable(planner, each, max_cost))
        architecture = families[0] if families else _sample_cheapest(space, planner.settings.seed)
    job = replace(planner.make_job(0, architecture, 0, planner.make_recipe(1)), validation_rows=_PROBE_ROWS)
    data = evaluator.get_device_dataset(job.model_spec, job.device)
    model = measure_throughput(job.graph, data, folds[0].train, job.cores)
    return (
        model
        if workers.have_dedicated_cores
        else measure_concurrency(model, workers.executor, job, len(folds))
    )


def find_starting_points(planner: Planner, checker: ConstraintChecker, space: BlockSpace) -> Initialization:
    """Raise CheckFailed, with the nearest miss, if nothing in `space` fits."""
    timings, rng = dict[str, float](), Random(seed := planner.settings.seed)
    cheapest_cost = _get_cost(space, _sample_cheapest(space, seed))
    max_cost = math.inf if planner.settings.proxy else max(planner.compute_max_training_cost(), cheapest_cost)

    @cache
    def fits(architecture: Architecture) -> bool:
        if checker.estimate_budget_fraction(architecture) > 1.5:
            return False
        if not checker.budgets:
            return not checker.backend.find_unsupported_operator(checker.make_untrained(architecture))
        costs, rejection = checker.check(architecture)
        if costs.latency_ms:
            timings[architecture.text] = costs.latency_ms
        return not rejection

    def is_allowed(architecture: Architecture) -> bool:
        return _is_trainable(planner, architecture, max_cost) and fits(architecture)

    found = scale_families(space, is_allowed)
    deadline = get_active_seconds() + _FILLING_FRACTION * planner.get_seconds_left()
    found = [
        fill_budget(each, space, is_allowed) if get_active_seconds() < deadline else each for each in found
    ]
    if found and not planner.settings.preset:
        # If a much smaller network scores as well, it wins.
        max_params = max(count_params(planner.lower(each)) for each in found) / _SMALL_START_RATIO
        small = scale_families(
            space, lambda each: count_params(planner.lower(each)) <= max_params and is_allowed(each)
        )
        found = list(dict.fromkeys([*found[:2], *small[:1], *found[2:], *small[1:2]]))
    # The latency model must also have seen the blocks that the families lack.
    for _ in range(12 if "latency_ms" in checker.budgets else 0):
        fits(space.mutate(rng.choice(found), rng) if found and rng.random() < 0.5 else space.sample(rng))
    if not found:
        # The run's own checker must learn from the journal alone, or a replay would differ.
        scratch = ConstraintChecker(checker.backend, checker.model_spec, checker.budgets, checker.is_int8)
        scratch.add_timings(list(timings.items()))
        found = [_find_any_fit(scratch, space, max_cost, seed)]
        max_cost = max(max_cost, 2 * _get_cost(space, found[0]))
    return Initialization(
        starting_points=[each.text for each in found],
        max_training_cost=max_cost if max_cost < math.inf else None,
        timings=list(timings.items()),
    )


def find_fine_starting_points(
    checker: ConstraintChecker, space: BlockSpace, others: list[Architecture]
) -> list[str]:
    """Return a network for fine detail that trains as fast as the cheapest of `others`, if one fits."""
    max_cost = min(_get_cost(space, each) for each in others)
    found = scale_fine_family(
        space, lambda each: _get_cost(space, each) <= max_cost and not checker.check(each)[1]
    )
    return [each.text for each in found]


def require_fit(checker: ConstraintChecker, architecture: Architecture, message_prefix: str) -> None:
    costs, rejection = checker.check(architecture)
    if costs.params > MAX_PARAMS:
        raise InputError(
            f"{architecture} has over {MAX_PARAMS:,} parameters, which is more than edgenas builds"
        )
    if rejection:
        raise CheckFailed(f"{message_prefix} {architecture}: {format_rejection(rejection)}")


def _get_cost(space: BlockSpace, architecture: Architecture) -> float:
    return estimate_training_cost(architecture.lower(space.model_spec))


def _is_trainable(planner: Planner, architecture: Architecture, max_cost: float) -> bool:
    graph, (per_row, minimum) = (
        planner.lower(architecture),
        _STARTING_PARAMS[planner.dataset.model_spec.input.kind],
    )
    return estimate_training_cost(graph) <= max_cost and count_params(graph) <= max(
        minimum, per_row * planner.train_row_count
    )


def _sample_cheapest(space: BlockSpace, seed: int) -> Architecture:
    rng = Random(seed)
    return min((space.sample(rng) for _ in range(10)), key=lambda each: _get_cost(space, each))


def _find_any_fit(checker: ConstraintChecker, space: BlockSpace, max_cost: float, seed: int) -> Architecture:
    """Return the largest sample that fits with a margin, or else the smallest one, shrunk."""
    rng, estimate_fraction = Random(seed), checker.estimate_budget_fraction
    costs = {each: _get_cost(space, each) for each in (space.sample(rng) for _ in range(30))}
    for architecture in sorted(costs, key=costs.__getitem__, reverse=True):
        has_margin = (
            costs[architecture] <= max_cost and estimate_fraction(architecture) <= _TARGET_BUDGET_FRACTION
        )
        if has_margin and not checker.check(architecture)[1]:
            return architecture
    architecture = min(costs, key=estimate_fraction)
    for _ in range(_SHRINKING_STEPS):
        if estimate_fraction(architecture) <= _TARGET_BUDGET_FRACTION:
            break
        architecture = min(space.mutate(architecture, rng), architecture, key=estimate_fraction)
    require_fit(checker, architecture, "Nothing fits the budgets. The nearest miss is")
    return architecture
