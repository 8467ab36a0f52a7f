"""What users do with the exported files: compile them, combine two, and run the self-test."""

import shutil
import subprocess
from dataclasses import replace
from io import BytesIO
from zipfile import ZipFile

import pytest

from edgenas.backends.c.emulator import Emulator
from edgenas.backends.c.project import ARDUINO_FILE, make_test_inputs, write_project
from edgenas.backends.c.toolchain import CLANG, GCC, build_firmware
from edgenas.backends.c.writer import SOURCE_FILE, write_sources
from edgenas.storage.run_directory import RunDirectory
from tests.backends.c.cases import CASES, get_case

WARNINGS = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
LABELS = ('a "b" */ ??/', "café\n#include <x>", "\\7%s")


def require_program(name):
    return pytest.mark.skipif(not shutil.which(name), reason=f"requires {name}")


def run_command(directory, *command):
    process = subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8")
    assert process.returncode == 0 and not process.stderr, process.stderr or process.stdout
    return process.stdout


def write_case(directory, name, **task_fields):
    case = get_case(name)
    model_spec = case.predictor.model_spec
    sources = write_sources(case.program, replace(model_spec, task=replace(case.task, **task_fields)))
    inputs = make_test_inputs(model_spec.input)
    files = sources | write_project(sources, inputs, case.predictor.compute_first_output(inputs))
    RunDirectory(directory).write_files(files)
    return files


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(("cc",), marks=require_program("cc")),
        pytest.param((GCC, "-ffreestanding", "-mcpu=cortex-m4"), marks=require_program(GCC)),
        (*CLANG, "-target", "thumb-freestanding-eabi", "-mcpu=cortex_m4", "-fno-sanitize=undefined"),
    ],
    ids=["host", "gcc", "clang"],
)
def test_the_sources_compile_without_a_warning(tmp_path, compiler):
    for name in CASES:
        write_case(tmp_path / name, name)
        run_command(tmp_path / name, *compiler, *WARNINGS, "-O0", "-c", "c/model.c", "-o", "model.o")


@require_program(GCC)
@pytest.mark.parametrize(
    ("name", "cpu"), [("colour", "cortex-m4"), ("audio", "cortex-m4"), ("table", "cortex-m0plus")]
)
def test_a_build_by_gcc_gives_the_same_bits_and_links_without_a_c_library(name, cpu):
    case = get_case(name)
    emulator = Emulator(build_firmware(case.files, cpu, "gcc"), cpu)
    assert emulator.run(case.inputs[:6], case.task).tobytes() == case.host.first_output[:6].tobytes()


@require_program("cc")
def test_two_models_share_a_program_without_undefined_behavior_and_keep_their_labels(tmp_path):
    write_case(tmp_path / "first", "audio", labels=LABELS)
    write_case(tmp_path / "second", "colour")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "first/c/model.h"
        #define MODEL_PREFIX photo
        #include "second/c/model.h"
        int main(void) {
            for (int i = 0; i < model_output_size; i++) printf("%s|", model_labels[i]);
            printf("%d", photo_input_size);
            return model_run_self_test() + photo_run_self_test();
        }
    """)
    compiler = ("cc", *WARNINGS, "-fsanitize=undefined")
    run_command(
        tmp_path, *compiler, "-DMODEL_PREFIX=photo", "-c", "second/c/model.c", "second/c/model_self_test.c"
    )
    run_command(
        tmp_path,
        *compiler,
        "main.c",
        "first/c/model.c",
        "first/c/model_self_test.c",
        "model.o",
        "model_self_test.o",
    )
    assert run_command(tmp_path, "./a.out") == "|".join([*LABELS, "810"])


@require_program("cmake")
def test_the_cmake_example_runs_a_self_test_that_can_fail(tmp_path):
    files = write_case(tmp_path, "table")
    run_command(tmp_path, "cmake", "-S", "c", "-B", "build")
    run_command(tmp_path, "cmake", "--build", "build")
    assert run_command(tmp_path, "build/example").startswith("Self-test passed")
    (tmp_path / SOURCE_FILE).write_bytes(files[SOURCE_FILE].replace(b"(2 * zero + 1)", b"(2 * zero)"))
    run_command(tmp_path, "cmake", "--build", "build", "--clean-first")
    process = subprocess.run([tmp_path / "build/example"], capture_output=True, text=True)
    assert process.returncode and process.stdout.startswith("Self-test failed")


@require_program("c++")
def test_the_arduino_sketch_links_with_its_library_and_passes(tmp_path):
    ZipFile(BytesIO(write_case(tmp_path, "table")[ARDUINO_FILE])).extractall(tmp_path)
    library = tmp_path / "EdgenasModel"
    assert "name=EdgenasModel\n" in (library / "library.properties").read_text()
    (library / "main.cpp").write_text("""
        #include <stdio.h>
        struct {
            void begin(long) {}
            operator bool() { return true; }
            void print(const char *) {}
            void println(const char *text) { puts(text); }
            void println(unsigned long) {}
        } Serial;
        unsigned long micros() { return 0; }
        void delay(int) {}
        #include "examples/SelfTest/SelfTest.ino"
        int main() { setup(); loop(); }
    """)
    run_command(library, "c++", "-Isrc", "main.cpp", "-xc", *library.glob("src/*.c"))
    assert run_command(library, "./a.out") == "Self-test passed\n"
