"""The entry point of a local worker, and the response format of local and Ray workers."""

import importlib
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

import cloudpickle


def encode_response(call: Callable[[], object]) -> bytes:
    """Invoke `call`, and pickle its result or exception."""
    try:
        return cloudpickle.dumps((call(), None))
    except Exception as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        with suppress(Exception):
            # Many exception classes can be pickled but not unpickled.
            pickle.loads(response := cloudpickle.dumps((None, error)))
            return response
        return pickle.dumps((None, RuntimeError(error.__notes__[-1])))


def decode_response(response: bytes) -> Any:
    result, error = pickle.loads(response)
    if error is not None:
        raise error
    return result


def send_message(pipe: IO[bytes], message: bytes) -> None:
    # Concatenating the header would copy the message, which may hold a checkpoint.
    pipe.writelines((len(message).to_bytes(8), message))
    pipe.flush()


def receive_message(pipe: IO[bytes]) -> bytes | None:
    """Return the next message, or None at end of file."""
    size = int.from_bytes(pipe.read(8))
    message = pipe.read(size)
    return message if 0 < size == len(message) else None


class _WorkerServer:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._offset: int | None = None

    def initialize(self, preload: Sequence[str], offset: int | None) -> None:
        # A late import, so that the parent's exit is detected while numpy loads.
        from edgenas.executors.shared_arrays import map_object

        for module in preload:
            importlib.import_module(module)
        if offset is not None and offset != self._offset:
            self._function = map_object(self._descriptor, offset)
            self._offset = offset

    def run(self, job: object) -> object:
        return self._function(job)

    def handle_request(self, request: bytes) -> bytes:
        def call() -> object:
            method, *arguments = pickle.loads(request)
            return getattr(self, method)(*arguments)

        return encode_response(call)


def _read_requests(pipe: IO[bytes], requests: SimpleQueue[bytes]) -> None:
    """Drain `pipe` on its own thread, so that the parent never blocks on a large request."""
    while request := receive_message(pipe):
        requests.put(request)
    # The pipe closes however the parent exits, kill -9 included.
    os._exit(0)


def main(shared_file: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Redirect stdin and stdout, so that the function's own I/O cannot corrupt the pipes.
    request_pipe, response_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(request_pipe, requests), daemon=True).start()
    if sys.platform == "win32":
        server = _WorkerServer(os.open(shared_file, os.O_RDONLY | os.O_BINARY | os.O_TEMPORARY))
    else:
        server = _WorkerServer(int(shared_file))
    try:
        while True:
            send_message(response_pipe, server.handle_request(requests.get()))
    finally:
        # The parent exited, or the function called exit(). A normal shutdown would wait for its threads.
        os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1])
