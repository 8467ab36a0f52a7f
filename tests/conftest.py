import os
import tempfile

# Tests run side by side, and more threads than cores would only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# No test downloads pretrained weights, or reads those that this machine has cached.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HOME": (_HUB_HOME := tempfile.TemporaryDirectory()).name}

import pytest

import edgenas


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("requires a CUDA GPU")


@pytest.fixture(scope="session")
def digits_run(tmp_path_factory):
    """A finished search. Tests that change it work on a copy."""
    out = tmp_path_factory.mktemp("digits") / "run"
    return edgenas.search("digits", out, trials=4, epochs=3, max_params="8k", max_latency="5ms", device="cpu")
