"""A monotonic clock that stands still while the process is suspended, by SIGSTOP or a laptop's lid."""

import threading
import time

_HEARTBEAT_SECONDS = 0.25
# A longer silence between heartbeats, in which the process used no CPU either, was a suspension.
_MAX_SILENCE_SECONDS = 1.0


class ActiveClock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heartbeat: threading.Thread | None = None
        self._last_seconds = self._last_cpu_seconds = self._suspended_seconds = 0.0

    def __call__(self) -> float:
        with self._lock:
            seconds, cpu_seconds = time.monotonic(), time.process_time()
            if self._heartbeat and self._heartbeat.is_alive():
                # A library call that holds the interpreter lock also silences the heartbeat, but uses CPU.
                silence = seconds - self._last_seconds - (cpu_seconds - self._last_cpu_seconds)
                self._suspended_seconds += silence if silence > _MAX_SILENCE_SECONDS else 0
            else:
                self._heartbeat = threading.Thread(target=self._beat, name="edgenas-clock", daemon=True)
                self._heartbeat.start()
            self._last_seconds, self._last_cpu_seconds = seconds, cpu_seconds
            return seconds - self._suspended_seconds

    def _beat(self) -> None:
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            self()


get_active_seconds = ActiveClock()
