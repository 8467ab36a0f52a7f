"""Runs jobs on a Ray cluster, and transfers the data once per node."""

import logging
import os
import pickle
import signal
import socket
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import psutil

import edgenas
from edgenas.errors import DeviceLost, InputError
from edgenas.executors import shared_arrays
from edgenas.executors.admission import WORKERS_PER_GPU, AdmissionController
from edgenas.executors.base import Failure
from edgenas.executors.pool import NodeLost, Worker, WorkerDied, WorkerPool
from edgenas.executors.worker import decode_response, encode_response

CONNECT_TIMEOUT_SECONDS = 5
HEAD_CHECK_INTERVAL_SECONDS = 2
HEAD_TIMEOUT_SECONDS = 30
# Longer than Ray takes to declare a silent node dead.
NODE_TIMEOUT_SECONDS = 90


class RayExecutor[Job, Result](WorkerPool[Job, Result]):
    """One worker for each CPU of the cluster or, with `gpu`, a few for each GPU."""

    def __init__(self, address: str, function: Callable[[Job], Result | Failure], gpu: bool) -> None:
        # Ray assigns the GPUs. Admission control treats a node as one GPU, and only backs off.
        super().__init__(AdmissionController((), lambda _: None) if gpu else None)
        self._address, self._use_gpu = address, gpu
        self._ray = _connect_to_cluster(address)
        self._head = _HeadMonitor(address)
        try:
            self.workers = sum(self._count_slots(node) for node in self._list_live_nodes())
            if not self.workers:
                raise InputError(f"The Ray cluster at {address} has no node with a {'GPU' if gpu else 'CPU'}")
            payload, buffers = shared_arrays.serialize_object(function, share_files=False)
            # A node's workers read numpy arrays from its object store without a copy.
            self._function_ref = self._ray.put((payload, [np.asarray(buffer) for buffer in buffers]))
            self._refresh_workers()
        except BaseException:
            self.close()
            raise

    def run(
        self, jobs: Iterable[Job], timeout: float | None = None
    ) -> Iterator[tuple[Job, Result | Failure]]:
        # Spawn workers on the nodes that have joined since the last batch.
        self._needs_spawn = True
        return super().run(jobs, timeout)

    def close(self) -> None:
        super().close()
        self._ray.shutdown()

    def _refresh_workers(self) -> None:
        if time.monotonic() - self._head.last_check_time > HEAD_CHECK_INTERVAL_SECONDS:
            self._head.check_alive()
        super()._refresh_workers()

    def _list_live_nodes(self) -> list[dict[str, Any]]:
        self._head.check_alive()
        return [node for node in self._ray.nodes() if node["Alive"]]

    def _count_slots(self, node: dict[str, Any]) -> int:
        cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        return min(cpus, gpus * _count_workers_per_gpu(node)) if self._use_gpu else cpus

    def _spawn_workers(self, existing: list[Worker]) -> Iterator[Worker]:
        nodes = [node for node in self._list_live_nodes() if self._count_slots(node)]
        if not nodes:
            raise DeviceLost(f"The Ray cluster at {self._address} has lost every node that could train")
        worker_counts = Counter(worker.node for worker in existing if isinstance(worker, _RayWorker))
        for node in nodes:
            for _ in range(self._count_slots(node) - worker_counts[node["NodeID"]]):
                gpu_fraction = 1 / _count_workers_per_gpu(node) if self._use_gpu else 0
                yield _RayWorker(self._ray, self._head, node["NodeID"], gpu_fraction, self._function_ref)


class _HeadMonitor:
    """Detects a lost head node, after which Ray's calls block for a minute and then exit this process."""

    def __init__(self, address: str) -> None:
        self._address = address
        self.last_check_time = time.monotonic()
        self.is_lost = False

    def check_alive(self) -> None:
        try:
            _probe_address(self._address, HEAD_TIMEOUT_SECONDS)
        except OSError:
            self.is_lost = True
            raise DeviceLost(f"The head of the Ray cluster at {self._address} is not responding") from None
        self.last_check_time = time.monotonic()


def _count_workers_per_gpu(node: dict[str, Any]) -> int:
    resources = node["Resources"]
    return int(min(max(resources.get("CPU", 0) // resources.get("GPU", 1), 1), WORKERS_PER_GPU))


def _probe_address(address: str, timeout: float) -> None:
    host, _, port = address.rpartition(":")
    socket.create_connection((host.strip("[]"), int(port)), timeout).close()


def _connect_to_cluster(address: str) -> Any:
    """Connect, and return the `ray` module. Validate first: Ray retries a wrong address for minutes."""
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray: pip install 'edgenas[ray]'")
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--ray takes the HOST:PORT that `ray start --head` prints, not {address!r}")
    try:
        _probe_address(address, CONNECT_TIMEOUT_SECONDS)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot connect to a Ray cluster at {address}: {error}") from None
    if not any(
        (process.info["name"] or "").startswith("raylet") for process in psutil.process_iter(["name"])
    ):
        raise InputError(
            f"This machine must join the cluster first: ray start --address={address} --num-cpus=0"
        )

    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "1")
    os.environ.setdefault("RAY_py_gcs_connect_timeout_s", str(CONNECT_TIMEOUT_SECONDS))
    if host in ("localhost", "127.0.0.1", "[::1]"):
        # Otherwise Ray swaps a loopback address for the one that routes to the internet.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    if ray.is_initialized():
        raise InputError("This process is already connected to Ray: call ray.shutdown() first")
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {' '.join(str(error).split())}"
        ) from None
    finally:
        # Ray installs a handler that would bypass the run's graceful shutdown.
        if signal.getsignal(signal.SIGTERM) != sigterm_handler:
            signal.signal(signal.SIGTERM, sigterm_handler)
    return ray


class _WorkerActor:
    """The Ray actor that runs jobs on a node."""

    def __init__(self, version: str, serialized: tuple[bytes, list[np.ndarray]]) -> None:
        def load_function() -> None:
            if version != edgenas.__version__:
                raise InputError(f"{socket.gethostname()} has edgenas {edgenas.__version__}, not {version}")
            self._function = pickle.loads(serialized[0], buffers=serialized[1])

        self._init_response = encode_response(load_function)

    def initialize(self) -> bytes:
        return self._init_response

    def run(self, job: object) -> bytes:
        return encode_response(lambda: self._function(job))


class _RayWorker(Worker):
    def __init__(
        self, ray: Any, head: _HeadMonitor, node: str, gpu_fraction: float, function_ref: object
    ) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._ray, self._head = ray, head
        self.node = node
        self.gpu = node if gpu_fraction else None
        self._node_affinity = NodeAffinitySchedulingStrategy(node, soft=False)
        actor_class = ray.remote(num_cpus=1, num_gpus=gpu_fraction, scheduling_strategy=self._node_affinity)(
            _WorkerActor
        )
        self._actor = actor_class.remote(edgenas.__version__, function_ref)
        self.ready = self.initialize()

    def initialize(self) -> Future:
        return self._actor.initialize.remote().future()

    def submit(self, job: Any) -> Future:
        return self._actor.run.remote(replace(job, device="cuda") if self.gpu else job).future()

    def get_result(self, future: Future) -> Any:
        try:
            response = future.result()
        except self._ray.exceptions.RayError as error:
            error_class = WorkerDied if self._is_node_alive() else NodeLost
            raise error_class(textwrap.shorten(str(error).strip().splitlines()[-1], 200)) from None
        return decode_response(response)

    def kill(self) -> None:
        if not self._head.is_lost:
            self._ray.kill(self._actor)

    def _is_node_alive(self) -> bool:
        """Run a task on the node: `ray.nodes()` lags, and actor errors do not identify a lost node."""
        self._head.check_alive()
        probe = self._ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=self._node_affinity)(
            lambda: True
        )
        future = probe.remote().future()
        for _ in range(NODE_TIMEOUT_SECONDS // HEAD_CHECK_INTERVAL_SECONDS):
            if wait([future], HEAD_CHECK_INTERVAL_SECONDS).done:
                return future.exception() is None
            self._head.check_alive()
        return False
