import pytest

from edgenas.backends.registry import create_backend
from edgenas.hardware.target import load_target
from edgenas.records import CostMetrics, Trial
from edgenas.run.constraints import ConstraintChecker
from edgenas.run.finalization.unused_budget import explain_unused_latency
from tests.samples import DESCRIPTIONS


def make_trial(width, latency_ms):
    costs = CostMetrics(params=90, macs=1, depth=1, size_bytes=1, ram_bytes=1, latency_ms=latency_ms)
    return Trial(trial=width, architecture=f"fc({width})", phase="", status="trained", measures=costs)


@pytest.mark.parametrize(
    ("budgets", "other_ms", "cost_fraction", "expected"),
    [
        ({}, 1, 1, None),
        ({"latency_ms": 1.2}, 1, 1, None),
        ({"latency_ms": 2.1, "params": 100}, 1.9, 1, "50% of its latency budget; the budget for parameters"),
        ({"latency_ms": 2.1}, 1.9, 1, "above the 1 slower network"),
        ({"latency_ms": 2.1}, 1.1, 0.9, "More --time"),
        ({"latency_ms": 2.1}, 1.1, 0.1, "no slower network"),
    ],
)
def test_the_binding_limit_is_named(budgets, other_ms, cost_fraction, expected):
    checker = ConstraintChecker(create_backend(load_target()), DESCRIPTIONS["table"], budgets, False)
    trials = [make_trial(8, 1), make_trial(16, other_ms)]
    text = explain_unused_latency(checker, trials[0], trials[0].measures, trials, cost_fraction)
    assert expected in text if expected else text is None
