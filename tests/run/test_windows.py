"""Windows' rules for files and commands, emulated."""

import errno
import os
import sys
from pathlib import Path

import psutil
import pytest

import edgenas
from edgenas.cli.progress import Progress
from edgenas.run.finalization import training as final_training
from edgenas.shell import quote_argument
from edgenas.storage.command import format_repeat_command
from tests.run.test_resume import StopsAt
from tests.samples import stripes

OPTIONS = {"trials": 2, "epochs": 3, "max_params": "2k", "device": "cpu"}


@pytest.fixture
def windows_files(monkeypatch):
    """A file that this process has open or mapped cannot be deleted or replaced."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    process = psutil.Process()

    def guard(function):
        def guarded(*paths, **options):
            in_use = {each.path for each in (*process.memory_maps(), *process.open_files())}
            directory = options.get("dir_fd") and Path(f"/proc/self/fd/{options['dir_fd']}").readlink()
            for path in (Path(directory or "", path).resolve() for path in paths):
                if str(path) in in_use:
                    raise PermissionError(errno.EACCES, "The file is in use", str(path))
            return function(*paths, **options)

        return guarded

    for name in ("unlink", "replace"):
        monkeypatch.setattr(os, name, guard(getattr(os, name)))


def test_a_resumed_run_leaves_no_cache_or_checkpoint(windows_files, tmp_path, monkeypatch):
    monkeypatch.setattr(final_training, "CHECKPOINT_SECONDS", 0)
    images, run = stripes(tmp_path / "images", count=12), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        edgenas.search(images, run, observer=StopsAt("half way"), **OPTIONS)
    assert list(run.glob(".edgenas-cache/*.npy")) and (run / "checkpoint.safetensors").exists()
    with Progress() as progress:
        edgenas.resume(run, observer=progress)
    assert not (run / ".edgenas-cache").exists() and not (run / "checkpoint.safetensors").exists()


def test_a_rejected_run_leaves_no_directory(windows_files, tmp_path):
    with pytest.raises(edgenas.CheckFailed, match="Nothing fits"):
        edgenas.search(stripes(tmp_path / "images", count=12), tmp_path / "run", max_params=3, trials=1)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"C:\data\parts.csv", r"C:\data\parts.csv"),
        (r"C:\My data\Bob's", '"C:\\My data\\Bob\'s"'),
        ("R&D", '"R&D"'),
        (r"^(\d)_", r'"^(\d)_"'),
        ("", '""'),
        ("$(calc)'s", "'$(calc)''s'"),
        ("%PATH%’", "'%PATH%’’'"),
        ("my data\\", "'my data\\'"),
    ],
)
def test_arguments_are_quoted_for_windows(argument, expected, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert quote_argument(argument) == expected


def test_the_repeat_command_suits_the_platform(monkeypatch):
    commands = []
    for platform in ("win32", "darwin"):
        monkeypatch.setattr(sys, "platform", platform)
        commands.append(format_repeat_command(r"D:\a.csv", {"label": "unit price"}))
    assert commands == [
        r'edgenas search D:\a.csv --label "unit price"',
        r"edgenas search 'D:\a.csv' --label 'unit price'",
    ]
