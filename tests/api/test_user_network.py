import numpy as np
import pytest
import torch

import edgenas
from edgenas.cli.main import cli
from tests.api.options import UNTIMED
from tests.samples import blobs


def train_further(net, x, y):
    optimizer = torch.optim.Adam(net.train().parameters(), 0.05)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.nll_loss(net(torch.tensor(x)).log(), torch.tensor(y)).backward()
        optimizer.step()


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    np.savez(path := tmp_path_factory.mktemp("user") / "blobs.npz", x=blobs()[0], y=blobs()[1])
    return edgenas.train(path, "fc(8)", path.parent / "run", epochs=3, **UNTIMED).folder


@pytest.mark.parametrize("is_int8", [False, True])
def test_a_changed_network_is_exported_verified_and_scored(is_int8, tmp_path):
    x, y = blobs()
    run = edgenas.train(
        (x, y), "fc(8)", tmp_path / "run", epochs=3, int8=is_int8, max_int8_drop=10, **UNTIMED
    )
    original = run.model_path.read_bytes()
    train_further(run.network, x, 1 - y)
    with pytest.warns(UserWarning, match="Run.network has changed"):
        assert edgenas.export(run.folder).read_bytes() == original
    tuned = edgenas.open_run(edgenas.export(run).parent)
    assert tuned.folder == run.folder / "fine-tuned" and run.model_path.read_bytes() == original
    assert tuned.test_score < 0.2 and tuned.precision == run.precision and edgenas.verify(tuned) < 1e-4
    assert run.network.training and edgenas.report(tuned).exists()
    if not is_int8:
        expected = run.network.eval()(torch.tensor(x)).detach()
        np.testing.assert_allclose(edgenas.predict(tuned, x).probabilities, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda net: torch.nn.Sequential(net), edgenas.InputError, "not a Sequential"),
        (lambda net: net.add_module("head", torch.nn.Linear(2, 2)), edgenas.InputError, "head.bias"),
        (
            lambda net: net.register_forward_hook(lambda *call: call[2].flip(1)) and None,
            edgenas.CheckFailed,
            "Parity",
        ),
        (
            lambda net: net.layers["output"].bias.detach().numpy().fill(np.nan),
            edgenas.CheckFailed,
            "not finite",
        ),
    ],
)
def test_a_network_that_the_file_would_not_match_is_refused(change, error, message, run_directory, tmp_path):
    net = edgenas.open_run(run_directory).network
    with pytest.raises(error, match=message):
        edgenas.export(run_directory, network=change(net) or net, out=tmp_path / "tuned")
    assert not (tmp_path / "tuned").exists()


def test_export_prints_the_score_of_what_it_wrote(run_directory, tmp_path, capsys):
    cli(["export", str(run_directory), "--out", str(tmp_path / "copy.onnx")], standalone_mode=False)
    assert f"Test accuracy: {edgenas.open_run(run_directory).test_score:.2%}" in capsys.readouterr().out
