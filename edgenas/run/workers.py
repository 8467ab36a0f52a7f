"""Chooses where trials run. Imports torch late, so that workers can import it at the same time."""

from typing import TYPE_CHECKING, Any

from edgenas.executors.admission import CONTEXT_BYTES, WORKERS_PER_GPU, AdmissionController
from edgenas.executors.base import Executor, InProcessExecutor
from edgenas.executors.processes import ProcessExecutor
from edgenas.hardware import nvml
from edgenas.run.observer import Observer
from edgenas.storage.settings import Settings
from edgenas.training.recipe import GPU_PARALLELISM

if TYPE_CHECKING:
    from edgenas.run.evaluator import Evaluator

MAX_DEFAULT_WORKERS = 8
# Each worker holds its own torch.
BYTES_PER_WORKER = 700_000_000
# A run that is shorter than this does not earn back the workers' start.
MIN_SECONDS, MIN_TRIALS = 20, 8


class Workers:
    def __init__(self, settings: Settings) -> None:
        import psutil
        from loky import cpu_count

        self._settings = settings
        self.cores: int = cpu_count(only_physical_cores=True)
        is_short = (settings.time or MIN_SECONDS) < MIN_SECONDS or (
            settings.trials or MIN_TRIALS
        ) < MIN_TRIALS
        max_count = max(1, psutil.virtual_memory().total // 2 // BYTES_PER_WORKER)
        default_count = 1 if is_short or settings.arch else min(self.cores, MAX_DEFAULT_WORKERS, max_count)
        self.count = 1 if settings.ray else settings.workers or default_count
        self.cores_per_worker = 1 if settings.ray else max(1, self.cores // self.count)
        self._processes: ProcessExecutor[Any, Any] | None = None
        if self.count > 1:
            self._processes = ProcessExecutor(self.count, 1, ["edgenas.run.evaluator"])
        self.executor: Executor[Any, Any]
        self.devices = ["cpu"]

    @property
    def on_gpu(self) -> bool:
        return self.devices != ["cpu"]

    @property
    def have_dedicated_cores(self) -> bool:
        """Whether each worker trains on its own cores of this machine, as fast as it would alone."""
        return not (self.on_gpu or self._settings.ray) and self.count <= self.cores

    @property
    def final_speedup(self) -> float:
        """How much faster the final training is, with every core, than one worker. An estimate."""
        return 1.0 if self.on_gpu else (min(self.cores, 8) / min(self.cores_per_worker, 8)) ** 0.7

    def get_parallelism(self, final: bool) -> int:
        return GPU_PARALLELISM if self.on_gpu else self.cores if final else self.cores_per_worker

    def select_devices(self, observer: Observer) -> None:
        from edgenas.run.device_selection import select_devices

        self.devices, faults = select_devices(self._settings.device)
        for fault in faults:
            observer.warn(fault)
        if self.on_gpu and self._processes and not self._settings.workers:
            self.count = min(self.count, WORKERS_PER_GPU * len(self.devices))
            self._processes.shrink_pool(self.count)

    def start(self, evaluator: "Evaluator") -> None:
        from edgenas.run.evaluator import estimate_dataset_bytes
        from edgenas.training.devices import get_gpu_uuid

        settings = self._settings
        if settings.ray:
            from edgenas.executors.ray_cluster import RayExecutor

            # The cache is a directory of this machine.
            remote = type(evaluator)(evaluator.dataset, evaluator.metric, None, evaluator.gpu_bytes)
            self.executor = RayExecutor(settings.ray, remote, self.on_gpu)
        elif self._processes:
            if self.on_gpu:
                # This process holds a context and a copy of the data too.
                own_bytes = CONTEXT_BYTES + estimate_dataset_bytes(evaluator.dataset)
                cap = round(settings.max_gpu_memory) - own_bytes if settings.max_gpu_memory else None
                self._processes.admission = AdmissionController(
                    self.devices, lambda gpu: nvml.read_free_bytes(get_gpu_uuid(gpu)), cap
                )
            self._processes.set_function(evaluator)
            self._processes.wait_until_ready()
            self.executor = self._processes
        else:
            self.executor = InProcessExecutor(evaluator)

    def close(self) -> None:
        for executor in (self._processes, self.__dict__.pop("executor", None)):
            if executor:
                executor.close()
        self._processes = None
