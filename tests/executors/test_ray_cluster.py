import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from edgenas.errors import DeviceLost, InputError
from edgenas.executors import ray_cluster as cluster_module
from edgenas.executors.ray_cluster import RayExecutor
from tests.executors.fake_jobs import FakeEvaluator, FakeJob, wait_until
from tests.executors.ray_cluster import local_cluster


def run_and_kill_node(local, node, cluster, directory, job_count, party_count):
    """Kill `node` once `job_count` jobs wait at a barrier for `party_count` processes."""

    def kill_node():
        wait_until(lambda: len(list(directory.iterdir())) == job_count)
        local.kill_node(node)
        (directory / "killed").touch()

    directory.mkdir()
    with ThreadPoolExecutor() as background:
        background.submit(kill_node)
        return [
            result
            for _, result in cluster.run([FakeJob("wait_at_barrier", (directory, party_count))] * job_count)
        ]


def test_a_job_lost_with_its_node_is_retried_and_losing_the_head_is_reported(tmp_path):
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    with local_cluster() as local, closing(RayExecutor(local.address, FakeEvaluator(), gpu=False)) as cluster:
        assert signal.getsignal(signal.SIGTERM) == sigterm_handler
        cluster.wait_until_ready()
        assert local.list_addresses() == {"127.0.0.1"}
        first, second = run_and_kill_node(
            local, local.nodes[1], cluster, tmp_path / "node", job_count=2, party_count=3
        )
        assert first == second
        with pytest.raises(DeviceLost, match="head"):
            run_and_kill_node(local, local.nodes[0], cluster, tmp_path / "head", job_count=1, party_count=99)


def test_gpus_are_shared_and_losing_the_last_one_is_reported(tmp_path):
    with local_cluster(cpus=[0]) as local:
        with pytest.raises(InputError, match="no node with a GPU"):
            RayExecutor(local.address, FakeEvaluator(), gpu=True)
        # Ray does not verify the GPU count that a node declares.
        node = local.add_node(cpus=2, gpus=1)
        with closing(RayExecutor(local.address, FakeEvaluator(), gpu=True)) as cluster:
            assert cluster.workers == 2
            cluster.wait_until_ready()
            oom_job = FakeJob("run_out_of_memory", (tmp_path / "attempts", 1))
            results = dict(cluster.run([oom_job, FakeJob("get_environment")]))
            assert results[oom_job] == 2
            assert results[FakeJob("get_environment")]["device"] == "cuda"
            with pytest.raises(DeviceLost, match="every node"):
                run_and_kill_node(local, node, cluster, tmp_path / "node", job_count=1, party_count=99)


@pytest.fixture
def bound_socket():
    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        yield server_socket


@pytest.fixture
def fake_ray_install(monkeypatch):
    monkeypatch.setattr(cluster_module, "find_spec", lambda _: True)


def get_address(server_socket):
    return f"127.0.0.1:{server_socket.getsockname()[1]}"


def test_an_address_where_nothing_listens_is_rejected(fake_ray_install, bound_socket):
    with pytest.raises(InputError, match="Cannot connect"):
        RayExecutor(get_address(bound_socket), FakeEvaluator(), gpu=False)


def test_a_machine_outside_the_cluster_is_told_to_join(fake_ray_install, bound_socket, monkeypatch):
    bound_socket.listen()
    monkeypatch.setattr("psutil.process_iter", lambda _: [])
    with pytest.raises(InputError, match="ray start --address"):
        RayExecutor(get_address(bound_socket), FakeEvaluator(), gpu=False)


@pytest.mark.parametrize(
    "address", ["", "127.0.0.1", ":1", "127.0.0.1:x", "127.0.0.1:99999", "ray://127.0.0.1:1"]
)
def test_a_malformed_address_is_rejected(fake_ray_install, address):
    with pytest.raises(InputError, match="HOST:PORT"):
        RayExecutor(address, FakeEvaluator(), gpu=False)


def test_the_missing_extra_is_named(monkeypatch, bound_socket):
    monkeypatch.setattr(cluster_module, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"edgenas\[ray\]"):
        RayExecutor(get_address(bound_socket), FakeEvaluator(), gpu=False)
