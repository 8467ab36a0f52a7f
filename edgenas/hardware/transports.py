"""Transports to the probe: in this process, in another Python, or on another machine over ssh."""

import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any, Protocol, cast

from edgenas.errors import DeviceLost, InputError
from edgenas.hardware import probe

Fields = dict[str, Any]

RETRY_DELAYS = (0.0, 2.0, 5.0, 15.0)
# With these, a lost connection is detected in 30 s instead of at the TCP timeout.
SSH_OPTIONS = ("ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=6", "RemoteCommand=none")
SSH_FAILED = 255
_URL = re.compile(
    r"(?i:ssh://)?(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9a-fA-F:][\w:.%]*)\])"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<python>/.*)?"
)


class Transport(Protocol):
    def send_request(self, request: Fields, model: bytes, payload: bytes) -> tuple[Fields, bytes]: ...

    def close(self) -> None: ...


class InProcessTransport:
    def send_request(self, request: Fields, model: bytes, payload: bytes) -> tuple[Fields, bytes]:
        return probe.handle_request(request, model, payload)

    def close(self) -> None:
        pass


class ProbeExited(Exception):
    """The probe's process ended. The message is the last line of its standard error."""

    def __init__(self, last_error: str, status: int) -> None:
        super().__init__(last_error or f"exit status {status}")
        self.status = status


class ProcessTransport:
    """The probe in a child process. The command must end in a Python given `get_python_arguments()`."""

    def __init__(self, command: Sequence[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        with suppress(OSError):
            self._requests.write(probe.read_source())
            self._requests.flush()
        # A login shell may print a greeting first.
        if not any(line.endswith(probe.READY) for line in self._replies):
            raise self._make_exit_error()

    def send_request(self, request: Fields, model: bytes, payload: bytes) -> tuple[Fields, bytes]:
        try:
            probe.send_message(self._requests, request, model, payload)
            reply, _, output = probe.receive_message(self._replies)
        except (OSError, EOFError):
            raise self._make_exit_error() from None
        return reply, output

    def close(self) -> None:
        self._stop_process()
        self._errors.close()

    def _stop_process(self) -> int:
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=2)
        self._process.kill()
        return self._process.wait()

    def _make_exit_error(self) -> ProbeExited:
        status = self._stop_process()
        with self._errors as errors:
            errors.seek(0)
            lines = errors.read().decode(errors="replace").strip().splitlines()
        return ProbeExited(lines[-1].rstrip(".") if lines else "", status)


class SshTransport:
    """One connection through the system's ssh, with automatic reconnection."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._arguments = build_ssh_arguments(url)
        try:
            self._connection: ProcessTransport | None = self._connect()
        except FileNotFoundError:
            raise InputError("--remote needs the ssh program (OpenSSH), which is not on the PATH") from None
        except ProbeExited as error:
            if error.status == SSH_FAILED:
                raise InputError(f"Cannot connect to {url}: {error}") from None
            raise InputError(
                f"Cannot measure on {url}: {error}. The device needs Python 3.8 or later with numpy and "
                "onnxruntime; name another Python in the URL, as in ssh://pi@device/~/venv/bin/python"
            ) from None

    def send_request(self, request: Fields, model: bytes, payload: bytes) -> tuple[Fields, bytes]:
        delays = iter(RETRY_DELAYS)
        while True:
            try:
                # A password prompt would block an unattended run.
                self._connection = self._connection or self._connect("BatchMode=yes")
                return self._connection.send_request(request, model, payload)
            except ProbeExited as error:
                self._connection = None
                delay = next(delays, None)
                if delay is None:
                    raise DeviceLost(f"Lost the connection to {self._url}: {error}") from None
                time.sleep(delay)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self, *options: str) -> ProcessTransport:
        flags = [f"-o{option}" for option in (*SSH_OPTIONS, *options)]
        return ProcessTransport(["ssh", "-T", *flags, *self._arguments])


def build_ssh_arguments(url: str) -> list[str]:
    """Return the arguments after ssh's options, for ssh://[user@]host[:port][/path/to/python]."""
    if re.match(r"(\w+://)?[^/@:]*:[^/].*@", url):
        raise InputError("--remote takes no password; use an ssh key, or let ssh ask for the password")
    parts = _URL.fullmatch(url.strip())
    if not parts or not 0 < int(parts["port"] or 22) < 65536:
        raise InputError(
            f"{url!r} is not a device's address; write ssh://[user@]host[:port][/path/to/python]"
        )
    path = (parts["python"] or "").rstrip("/") or "python3"
    python = f"~/{shlex.quote(path[3:])}" if path.startswith("/~/") else shlex.quote(path)
    return [
        *(["-l", parts["user"]] if parts["user"] else []),
        *(["-p", parts["port"]] if parts["port"] else []),
        "--",
        parts["host"] or parts["ipv6"],
        f"{python} {shlex.join(probe.get_python_arguments())}",
    ]
