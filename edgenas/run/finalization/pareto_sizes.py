"""The architectures of --pareto-models: the run's own, and versions of it at evenly spaced costs."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_macs, count_params
from edgenas.architecture.scaled import (
    NARROWING_FACTORS,
    WIDENING_FACTORS,
    has_widths,
    list_scaled_architectures,
)
from edgenas.specs import ModelSpec

# The largest model has at least this many times the parameters, and the MACs, of the smallest.
MIN_COST_RATIO = 8
# The ratio to aim for. Latency and file size have a fixed part, and so span less.
_TARGET_COST_RATIO, _MAX_COST_RATIO = 12, 64
# Layers this narrow learn little, so the second minimum is a last resort.
_MIN_WIDTHS = (4, 1)


def choose_architectures(
    best: Architecture, model_spec: ModelSpec, count: int, fits: Callable[[Architecture], bool]
) -> list[Architecture]:
    """Return `count` architectures from small to large, one of which is `best`, or as many as there are."""
    target_ratio = min(max(_TARGET_COST_RATIO, 2 ** (count - 1)), _MAX_COST_RATIO)

    def compute_ratio(large: Architecture, small: Architecture) -> float:
        return compute_cost_ratio(large, small, model_spec)

    def compute_log_cost(architecture: Architecture) -> float:
        graph = architecture.lower(model_spec)
        return math.log(count_params(graph) * count_macs(graph))

    for min_width in _MIN_WIDTHS:
        smaller = list_scaled_architectures(best, model_spec, NARROWING_FACTORS, min_width)
        smaller = [each for each in smaller if compute_ratio(best, each) > 1]
        small_enough = (each for each in smaller if compute_ratio(best, each) >= target_ratio)
        smallest, largest, larger = next(small_enough, [best, *smaller][-1]), best, list[Architecture]()
        if compute_ratio(best, smallest) < MIN_COST_RATIO or len(smaller) + 1 < count:
            larger = _list_larger(best, model_spec, fits)
            smallest = best if count == 2 and larger else smallest
            largest = next(
                (each for each in larger if compute_ratio(each, smallest) >= target_ratio),
                [best, *larger][-1],
            )
        if compute_ratio(largest, smallest) >= MIN_COST_RATIO:
            break
    chosen = list(dict.fromkeys([smallest, best, largest]))
    targets = list(np.linspace(compute_log_cost(smallest), compute_log_cost(largest), count))
    for architecture in chosen:
        targets.pop(int(np.abs(np.array(targets) - compute_log_cost(architecture)).argmin()))
    for target in targets:
        if unused := [each for each in (*smaller, *larger) if each not in chosen]:
            chosen.append(min(unused, key=lambda each: abs(compute_log_cost(each) - target)))
    return sorted(chosen, key=compute_log_cost)


def compute_cost_ratio(large: Architecture, small: Architecture, model_spec: ModelSpec) -> float:
    """Return the lower of the ratios of parameters and of MACs. A front end's MACs do not count."""
    graphs = large.lower(model_spec), small.lower(model_spec)
    return min(count(graphs[0]) / count(graphs[1]) for count in (count_params, count_macs))


def _list_larger(
    best: Architecture, model_spec: ModelSpec, fits: Callable[[Architecture], bool]
) -> list[Architecture]:
    hidden_layer = Architecture.parse("fc(4)" if model_spec.input.kind == "table" else "conv(4) gap")
    source = best if has_widths(best) else hidden_layer
    larger = list_scaled_architectures(source, model_spec, WIDENING_FACTORS, 1)
    larger = [
        each for each in larger if 1 < compute_cost_ratio(each, best, model_spec) <= 2 * _MAX_COST_RATIO
    ]
    return larger[: bisect_left(larger, True, key=lambda each: not fits(each))]
