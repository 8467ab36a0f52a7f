import pytest

import edgenas
from edgenas.architecture.architecture import Architecture
from edgenas.cli.summary import format_summary
from edgenas.run.finalization.pareto_sizes import choose_architectures, compute_cost_ratio
from tests.api.options import UNTIMED
from tests.samples import DESCRIPTIONS, EVERY_BLOCK, machines


class StopsAtLastModel(edgenas.Observer):
    def phase(self, name):
        if name == "Pareto model 3 of 3":
            raise KeyboardInterrupt


def test_models_from_small_to_large_are_runs_and_a_stop_loses_none(tmp_path):
    options = {"arch": "conv(24) conv(32,pool=max) gap", "epochs": 4, "pareto_models": 3, **UNTIMED}
    with pytest.raises(KeyboardInterrupt):
        edgenas.search("digits", tmp_path, observer=StopsAtLastModel(), **options)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("model.onnx")}
    run = edgenas.resume(tmp_path)
    assert len(written) == 3 and written == {path: path.stat().st_mtime_ns for path in written}
    small, middle, large = models = [
        edgenas.open_run(tmp_path / "pareto" / each.name) for each in run.pareto_models
    ]
    assert (
        large.params >= 8 * small.params
        and large.macs >= 8 * small.macs
        and small.params < middle.params < large.params
    )
    assert [each.is_recommended for each in run.pareto_models] == [False, False, True]
    assert large.model_path.read_bytes() == run.model_path.read_bytes() and small.test_score > 0.6
    for model, entry in zip(models, run.pareto_models, strict=True):
        assert edgenas.verify(model) < 1e-4 and edgenas.evaluate(model, run).score == entry.test_score
    assert format_summary(run).splitlines()[-1].endswith("recommended")
    assert (tmp_path / "report.html").read_text().count("Recommended</span>") == 1


def test_a_budget_that_leaves_no_range_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="budgets leave only 1 model"):
        run = edgenas.train(
            machines(), "linear", tmp_path, epochs=1, pareto_models=3, max_params=48, **UNTIMED
        )
    assert [each.is_recommended for each in run.pareto_models] == [True]


@pytest.mark.parametrize("count", [2, 3, 6])
@pytest.mark.parametrize(
    ("kind", "text"), [*EVERY_BLOCK.items(), ("table", "linear"), ("table", "ensemble(6) fc(64)")]
)
def test_any_network_gets_the_requested_number_of_sizes(kind, text, count):
    best, spec = Architecture.parse(text), DESCRIPTIONS[kind]
    chosen = choose_architectures(best, spec, count, lambda _: True)
    assert (
        len(set(chosen)) == count and best in chosen and compute_cost_ratio(chosen[-1], chosen[0], spec) >= 8
    )
