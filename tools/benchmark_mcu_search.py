"""Searches CIFAR-10 and the keywords for a Cortex-M4, then builds each model with Arm's GCC and emulates it.

python tools/benchmark_mcu_search.py DATA_DIRECTORY OUTPUT_DIRECTORY

The machine should be idle: the accuracy depends on how much training fits the time.
"""

from pathlib import Path

import click

import edgenas
from edgenas.backends.c.emulator import Emulator
from edgenas.backends.c.toolchain import build_firmware
from edgenas.backends.c.writer import HEADER_FILE, SOURCE_FILE
from edgenas.storage.run_directory import RunDirectory, read_arrays

# A cycle budget stands in for the keywords' budget of 3M instructions.
MAX_LATENCIES = {"cifar10.npz": "60ms", "keywords": "38ms"}


@click.command()
@click.argument("data_directory", type=click.Path(exists=True, path_type=Path))
@click.argument("output_directory", type=click.Path(path_type=Path))
@click.option(
    "--data", "names", type=click.Choice(list(MAX_LATENCIES)), multiple=True, default=list(MAX_LATENCIES)
)
@click.option("--time", default="10m")
@click.option("--workers", type=int)
def main(data_directory, output_directory, names, time, workers):
    for name in names:
        run = edgenas.search(
            data_directory / name,
            output_directory / Path(name).stem,
            target="cortex-m4",
            max_latency=MAX_LATENCIES[name],
            max_ram="24KB",
            max_flash="128KB",
            time=time,
            workers=workers,
        )
        directory = RunDirectory(run.folder)
        firmware = build_firmware(directory.read_files([SOURCE_FILE, HEADER_FILE]), "cortex-m4", "gcc")
        emulator, row = Emulator(firmware, "cortex-m4"), read_arrays(directory.test_vectors)["input"][0]
        profile = emulator.profile(row, run.network.model_spec.task)
        print(
            f"{name}: {run.test_score:.1%} in {run.seconds:.0f} s, {run.architecture}\n"
            f"  gcc: {profile.instruction_count:,} instructions, "
            f"{emulator.static_ram_bytes + profile.stack_bytes:,} B RAM, {emulator.flash_bytes:,} B flash\n"
            f"  clang: {run.instruction_count:,} instructions, {run.ram_bytes:,} B RAM, "
            f"{run.flash_bytes:,} B flash, {run.latency_ms:.1f} ms (estimated)",
            flush=True,
        )


if __name__ == "__main__":
    main()
