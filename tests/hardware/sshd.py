"""A real sshd on loopback. Import the `sshd` fixture into a test module to use it."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


class Sshd:
    """`url` reaches this Python through the server. `home` is the device's home and temporary directory."""

    def __init__(self, directory):
        self.directory = directory
        self.home = directory / "home"
        self.home.mkdir()
        self.known_hosts = directory / "known_hosts"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.address = f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}"
        self.url = self.address + sys.executable
        for key in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key], check=True)
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {(directory / 'host_key.pub').read_text()}")
        self._write_configuration()

    def _write_configuration(self):
        directory = self.directory
        (directory / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {directory}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {directory}/user_key.pub\nAuthenticationMethods publickey\n"
            f"StrictModes no\nPermitUserRC no\nSetEnv HOME={self.home} TMPDIR={self.home}\n"
        )
        (directory / "ssh_config").write_text(
            f"Host Board\nHostName 127.0.0.1\nPort {self.port}\n"
            f"Host *\nIdentityFile {directory}/user_key\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"BatchMode yes\nUserKnownHostsFile {self.known_hosts}\nStrictHostKeyChecking yes\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        # ssh finds ~/.ssh through the password database, so only -F keeps it away from there.
        wrapper = directory / "bin" / "ssh"
        wrapper.parent.mkdir()
        ssh = shlex.join([shutil.which("ssh"), "-F", str(directory / "ssh_config")])
        wrapper.write_text(f'#!/bin/sh\nexec {ssh} "$@"\n')
        wrapper.chmod(0o755)

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        listening = self._read_log().count("Server listening")
        options = ["-D", "-f", self.directory / "sshd_config", "-E", self.directory / "log"]
        self._server = subprocess.Popen([SSHD, *options])
        while self._read_log().count("Server listening") == listening:
            assert self._server.poll() is None, self._read_log()
            time.sleep(0.01)

    def list_sessions(self):
        """The processes that the server has started for its connections."""
        return psutil.Process(self._server.pid).children(recursive=True)

    def drop_connections(self):
        for process in self.list_sessions():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def stop(self):
        if self._server.poll() is None:
            self.drop_connections()
            self._server.kill()
            self._server.wait()

    def count_logins(self):
        return self._read_log().count("Accepted publickey")

    def _read_log(self):
        log = self.directory / "log"
        return log.read_text() if log.exists() else ""


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch):
    if not SSHD:
        pytest.skip("needs openssh-server")
    server = Sshd(tmp_path_factory.mktemp("sshd"))
    monkeypatch.setenv("PATH", f"{server.directory / 'bin'}{os.pathsep}{os.environ['PATH']}")
    server.start()
    yield server
    server.stop()
