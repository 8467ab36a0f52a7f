"""A real Ray cluster that listens on loopback only and contacts nothing else."""

import os
import secrets
import signal
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest

ENVIRONMENT = {
    # Despite its name, on any system this makes Ray use 127.0.0.1 and not look up a route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # A token given here keeps Ray from writing one to the home directory.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "PYTHONPATH": str(Path(__file__).parents[2]),
}


class LocalCluster:
    def __init__(self, cluster):
        self._cluster = cluster
        self.nodes = []

    @property
    def address(self):
        return self._cluster.address

    def add_node(self, cpus=1, gpus=0):
        node = self._cluster.add_node(
            num_cpus=cpus,
            num_gpus=gpus,
            # Looking for a TPU, Ray may ask a cloud metadata address.
            resources={"TPU": 0},
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            include_log_monitor=False,
            no_monitor=True,
        )
        self.nodes.append(node)
        return node

    def kill_node(self, node):
        """Kill every process of `node`. Node 0 is the head."""
        for process in self._list_processes(node):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def list_addresses(self):
        """Return the local and remote IP addresses of the cluster's sockets."""
        addresses = set()
        for process in [process for node in self.nodes for process in self._list_processes(node)]:
            with suppress(psutil.NoSuchProcess):
                for connection in process.net_connections("inet"):
                    addresses |= {
                        endpoint.ip.removeprefix("::ffff:")
                        for endpoint in (connection.laddr, connection.raddr)
                        if endpoint
                    }
        return addresses

    def _list_processes(self, node):
        processes = []
        for _, process in node.live_processes():
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(process.pid)
                processes += [root, *root.children(recursive=True)]
        return processes


@contextmanager
def local_cluster(cpus=(1, 1)):
    """One node for each entry of `cpus`. Commands started inside the block inherit what they need to join."""
    if sys.platform != "linux":
        pytest.skip("Ray supports several nodes only on Linux")
    # Not pytest's tmp_path: the path of a Unix socket is limited to 107 bytes.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        mock.patch.dict(os.environ, ENVIRONMENT, RAY_TMPDIR=directory),
    ):
        ray = pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "ray was imported before this fixture"
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        cluster = Cluster()
        local = LocalCluster(cluster)
        try:
            # Even with the dashboard and usage statistics off, this server asks cloud metadata addresses.
            with mock.patch.object(ray._private.node.Node, "start_api_server"):
                for cpu_count in cpus:
                    local.add_node(cpu_count)
            signal.signal(signal.SIGTERM, sigterm_handler)
            yield local
        finally:
            signal.signal(signal.SIGTERM, sigterm_handler)
            ray.shutdown()
            for node in local.nodes:
                local.kill_node(node)
                node.kill_all_processes(check_alive=False, wait=True)
