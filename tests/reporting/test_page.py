import subprocess
import sys

import pytest

from edgenas.records import Rejection
from edgenas.reporting import formatting
from edgenas.reporting.page import render_report
from edgenas.reporting.search_charts import SearchCharts
from edgenas.reporting.search_tables import find_rejected_finalists
from edgenas.reporting.summary import find_nearest_miss
from edgenas.storage.events import FinalistCheck
from tests.reporting import runs


def test_ten_thousand_long_trials_stay_under_10_mb():
    run = runs.images(trials=10_000, blocks=20)
    trained = {"status": "trained", "score": 0.51234567}
    events = [trial if trial.score else trial.model_copy(update=trained) for trial in run.trials]
    assert len(render_report(runs.view(events, run.result, run.predictions)).encode()) < 10_000_000


def test_rendering_loads_no_heavy_library():
    script = (
        "import sys; from tests.reporting import runs; from edgenas.reporting.page import render_report;"
        "render_report(runs.images());"
        "print({'torch', 'sklearn', 'pandas', 'scipy', 'onnx', 'plotly.basedatatypes'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_best_trial_has_the_best_reward_of_the_highest_rung():
    trials = [
        runs.trial(0, 0.99, reward=99),
        runs.trial(1, 0.81, reward=78, rung=1),
        runs.trial(2, 0.80, reward=79, rung=1),
    ]
    assert runs.view(trials).best_trial.trial == 2


def make_check(architecture, detail, round_number=0):
    rejection = Rejection(reason="check failed", detail=detail) if detail else None
    return FinalistCheck(round=round_number, trial=1, architecture=architecture, rejection=rejection)


def test_rejected_finalists_are_shown_with_the_reason():
    events = [
        make_check("fc(8)", ""),
        make_check("fc(8)", "its <final> training diverged"),
        make_check("fc(4)", ""),
    ]
    assert find_rejected_finalists(events, "fc(4)") == {"fc(8)": events[1].rejection}
    assert "Its &lt;final&gt; training diverged" in render_report(runs.view([runs.trial(0), *events]))


def test_only_the_round_that_exported_the_model_shows_its_rejections():
    events = [
        make_check("fc(8)", "slow"),
        make_check("fc(4)", ""),
        make_check("fc(6)", "diverged", 1),
        make_check("fc(5)", "", 1),
    ]
    assert list(find_rejected_finalists(events, "fc(4)")) == ["fc(8)"]
    assert (
        list(find_rejected_finalists(events, "fc(5)"))
        == list(find_rejected_finalists(events, None))
        == ["fc(6)"]
    )


def test_there_is_no_nearest_miss_when_a_proposal_fitted_and_failed():
    over = runs.nothing_fits().trials
    assert find_nearest_miss(runs.view(over)).trial == 2
    assert find_nearest_miss(runs.view([*over, runs.trial(3, None, latency=0.1, status="failed")])) is None


def test_one_wild_error_does_not_set_the_axis():
    run = runs.regression()
    low, high = SearchCharts(run, []).score_axis["range"]
    assert [t.score for t in run.trials if t.score and not low < t.score < high] == [4e9]


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (formatting.format_score(0.84921, "accuracy"), "84.92%"),
        (formatting.format_score(0.84921, "mae"), "0.8492"),
        (formatting.format_score(31250.2, "mse"), "31,250"),
        (formatting.format_cost(0.456, "latency_ms"), "456 µs"),
        (formatting.format_cost(174_000, "params"), "174k"),
        (formatting.format_fraction(0.99997), ">99.9%"),
        (formatting.format_duration(119.7), "2 min 0 s"),
        (formatting.format_threshold(0.99996), "0.99996"),
        (formatting.format_threshold(0.662049), "0.662"),
        (formatting.format_threshold(1 - 1e-9), "1"),
    ],
)
def test_wording(shown, expected):
    assert shown == expected
