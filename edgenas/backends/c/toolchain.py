"""Compiles generated C with the clang that the ziglang package contains, or with Arm's GCC."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from edgenas.backends.base import Files
from edgenas.backends.c.processors import PROCESSORS
from edgenas.backends.c.rendering import render_template
from edgenas.backends.c.writer import HEADER_FILE, SOURCE_FILE
from edgenas.errors import CheckFailed, InputError

Compiler = Literal["clang", "gcc"]
CLANG = (sys.executable, "-m", "ziglang", "cc")
GCC = "arm-none-eabi-gcc"
_FLAGS = ("-std=c99", "-O2", "-fno-stack-protector")
_PACKAGES = ("ziglang", "unicorn", "capstone", "elftools", "ai_edge_litert")


def require_tools() -> None:
    if missing := [name for name in _PACKAGES if not find_spec(name)]:
        raise InputError(
            f"Microcontroller targets need a compiler and an emulator ({missing[0]} is missing). "
            "Install them with: pip install 'edgenas[mcu]'"
        )


def build_host_library(files: Files, directory: Path) -> Path:
    """Return a shared library for this machine, with the functions of host.c."""
    (directory / "host.c").write_text(render_template("host.c"))
    # zig takes 20 s to build a C library on first use. Only Linux loads a shared library that has none.
    flags = ["-g0", "-shared", "-fPIC", *(["-nostdlib"] if sys.platform == "linux" else [])]
    return _compile(files, directory, [*CLANG, *_FLAGS, *flags, "host.c"], "model.dll")


def build_firmware(files: Files, cpu: str, compiler: Compiler = "clang") -> bytes:
    """Return an ELF file with model.c and the compiler's arithmetic routines that it calls."""
    processor = PROCESSORS[cpu]
    flags = [
        *_FLAGS,
        "-ffunction-sections",
        "-fdata-sections",
        "-Wl,--gc-sections",
        "-T",
        "firmware.ld",
        "model.c",
    ]
    if compiler == "gcc":
        float_flags = ["-mfloat-abi=hard", processor.gcc_flags] if processor.has_fpu else []
        command = [
            GCC,
            "-mthumb",
            f"-mcpu={cpu}",
            *float_flags,
            "-ffreestanding",
            "-nostdlib",
            *flags,
            "-lgcc",
        ]
    else:
        target = "thumb-freestanding-eabihf" if processor.has_fpu else "thumb-freestanding-eabi"
        command = [*CLANG, "-target", target, f"-mcpu={processor.clang_cpu}", "-fomit-frame-pointer", *flags]
        command += ["-Wl,--entry=model_run_inference"]
    with TemporaryDirectory() as directory:
        Path(directory, "firmware.ld").write_text(render_template("firmware.ld"))
        return _compile(files, Path(directory), command, "model.elf").read_bytes()


def _compile(files: Files, directory: Path, command: list[str], output_name: str) -> Path:
    for name in (SOURCE_FILE, HEADER_FILE):
        (directory / Path(name).name).write_bytes(files[name])
    environment = os.environ | {"ZIG_LOCAL_CACHE_DIR": str(directory / "cache")}
    process = subprocess.run(
        [*command, "-o", output_name],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if process.returncode:
        lines = process.stderr.splitlines()
        cause = next(
            (line for line in lines if "error" in line or "undefined" in line),
            f"exit status {process.returncode}",
        )
        raise CheckFailed(f"{SOURCE_FILE} does not compile: {cause}")
    return directory / output_name
