"""Timing noise does not separate candidates."""

from itertools import count
from types import SimpleNamespace

import pytest

from edgenas.architecture.architecture import Architecture
from edgenas.backends.registry import create_backend
from edgenas.hardware.target import load_target
from edgenas.run.constraints import ConstraintChecker
from tests.samples import DESCRIPTIONS


def make_checker(readings):
    backend = create_backend(load_target())
    backend.measure_latency = lambda network: SimpleNamespace(median_ms=next(readings))
    return ConstraintChecker(backend, DESCRIPTIONS["table"], {}, is_int8=False, pools_latency=True)


def measure_latency(checker, text):
    return checker.check(Architecture.parse(text))[0].latency_ms


def test_networks_that_are_identical_at_inference_share_one_timing():
    checker = make_checker(count(1))
    texts = ("fc(8)", "fc(8) dropout(0.1)", "dropout(0.5) fc(8,norm=0)", "fc(8,act=silu)", "fc(16)")
    assert [measure_latency(checker, text) for text in texts] == [1, 1, 1, 2, 3]


def test_a_lucky_timing_is_pooled_with_the_earlier_ones():
    checker = make_checker(iter([0.0025]))
    checker.add_timings([(f"fc({width})", 0.01) for width in range(8, 32, 2)])
    assert measure_latency(checker, "fc(15)") == pytest.approx(0.005, rel=0.1)
