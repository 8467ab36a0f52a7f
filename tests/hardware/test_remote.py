import shlex
import sys

import numpy as np
import psutil
import pytest

from edgenas.backends.onnx.device import open_device
from edgenas.errors import DeviceLost, InputError
from edgenas.hardware import transports
from edgenas.hardware.target import load_target
from tests.backends.onnx_models import MATMUL_MODEL, WEIGHTS
from tests.hardware.sshd import sshd  # noqa: F401

# ruff: noqa: F811

BOARD = load_target("cortex-a53")
INPUTS = np.random.default_rng(1).normal(size=(3, 64)).astype(np.float32)


def test_one_connection_does_everything_and_leaves_nothing(sshd):
    with open_device(BOARD, sshd.url) as device:
        quick, thorough = (
            device.measure_latency(MATMUL_MODEL),
            device.measure_latency(MATMUL_MODEL, thorough=True),
        )
        np.testing.assert_allclose(device.run_model(MATMUL_MODEL, INPUTS), INPUTS @ WEIGHTS, atol=1e-4)
        assert [node.fraction for node in device.profile_nodes(MATMUL_MODEL)] == [1]
        with pytest.raises(InputError, match=r"On ssh://.*cannot load the model"):
            device.measure_latency(b"not a model")
        assert device.measure_latency(MATMUL_MODEL).provider == "CPUExecutionProvider"
        pythons = [process for process in sshd.list_sessions() if "python" in process.name()]
    assert 0 < quick.median_ms <= quick.p95_ms
    assert thorough.peak_memory_bytes > 0
    assert sshd.count_logins() == 1
    assert list(sshd.home.iterdir()) == []
    assert pythons and not psutil.wait_procs(pythons, timeout=5)[1]


def test_a_dropped_connection_is_reopened_until_the_server_stops(sshd, monkeypatch):
    monkeypatch.setattr(transports, "RETRY_DELAYS", (0, 0))
    with open_device(BOARD, sshd.url) as device:
        sshd.drop_connections()
        np.testing.assert_allclose(device.run_model(MATMUL_MODEL, INPUTS), INPUTS @ WEIGHTS, atol=1e-4)
        assert sshd.count_logins() == 2
        sshd.stop()
        with pytest.raises(DeviceLost, match="Connection refused"):
            device.measure_latency(MATMUL_MODEL)


def test_a_host_alias_and_a_python_in_the_home_directory_that_greets(sshd):
    python = sshd.home / "my python"
    python.write_text(
        f'#!/bin/sh\nprintf "Welcome\\nto the board"\nexec {shlex.quote(sys.executable)} "$@"\n'
    )
    python.chmod(0o755)
    with open_device(BOARD, "ssh://Board/~/my python") as device:
        assert device.runtime.startswith("onnxruntime 1.")


def test_an_unknown_host_key_is_rejected(sshd):
    sshd.known_hosts.write_text("")
    with pytest.raises(InputError, match="Host key verification failed"):
        open_device(BOARD, sshd.url)


def test_a_device_without_the_packages_says_what_it_needs(sshd):
    python = sshd.home / "bare"
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -S "$@"\n')
    python.chmod(0o755)
    with pytest.raises(InputError, match=r"No module named 'numpy'.*name another Python"):
        open_device(BOARD, f"{sshd.address}{python}")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("ssh://pi@board.local:2222", ["-l", "pi", "-p", "2222", "--", "board.local"]),
        (" pi@Board ", ["-l", "pi", "--", "Board"]),
        ("ssh://[::1]:22/", ["-p", "22", "--", "::1"]),
    ],
)
def test_addresses(url, expected):
    *arguments, command = transports.build_ssh_arguments(url)
    assert arguments == expected
    assert command.startswith("python3 -B -c ")


@pytest.mark.parametrize(
    "url",
    ["", "ssh://", "-v", "ssh://-v", "ssh://-v@board", "ssh://a b", "http://board", "board:0", "board:x"],
)
def test_malformed_addresses_never_reach_ssh(url):
    with pytest.raises(InputError, match="not a device's address"):
        transports.build_ssh_arguments(url)


def test_the_pythons_path_stays_one_word():
    assert (
        shlex.split(transports.build_ssh_arguments("ssh://board/opt/a b;$c/python")[-1])[0]
        == "/opt/a b;$c/python"
    )


def test_a_password_is_rejected_without_being_shown():
    with pytest.raises(InputError, match="no password") as error:
        transports.build_ssh_arguments("ssh://pi:raspberry@board")
    assert "raspberry" not in str(error.value)
