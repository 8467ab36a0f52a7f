"""Fits the C back end's cost model to the emulator, and tests it on unseen networks.

python tools/benchmark_mcu_costs.py fit      # after any change to a kernel
python tools/benchmark_mcu_costs.py test
"""

import math
import tomllib
from dataclasses import replace
from random import Random

import click
import numpy as np
import tomli_w
from scipy.optimize import nnls

from edgenas.architecture.costs import count_macs
from edgenas.architecture.frontend_blocks import list_frontends
from edgenas.architecture.network import make_untrained_network
from edgenas.architecture.space import BlockSpace
from edgenas.architecture.space_settings import space_settings
from edgenas.backends.c import cost_model
from edgenas.backends.c.emulator import Emulator
from edgenas.backends.c.lowering import lower_graph, lower_network
from edgenas.backends.c.processors import PROCESSORS
from edgenas.backends.c.project import make_test_inputs
from edgenas.backends.c.support import find_unsupported_operator
from edgenas.backends.c.toolchain import build_firmware
from edgenas.backends.c.writer import write_sources
from edgenas.backends.registry import remove_unsupported_blocks
from edgenas.hardware.target import load_target
from edgenas.specs import AudioSpec, Column, ImageSpec, ModelSpec, SensorSpec, TableSpec
from edgenas.tasks import TASKS

KINDS = ("image", "sensor", "image", "audio", "image", "sensor", "table")
EXTRA_OPERATORS = ("conv(6)", "conv(7,pool=max)", "avgpool", "pool(k=3)", "norm", "skip(1)")
# Trained weights and other inputs change no frame size, but may reach a deeper arithmetic routine.
STACK_MARGIN_BYTES = 32
FLASH_MARGIN_BYTES = 256

cpus_option = click.option(
    "--cpu", "cpus", type=click.Choice(list(PROCESSORS)), multiple=True, default=list(PROCESSORS)
)


def sample_model_spec(kind, rng):
    if kind == "image":
        height, width = rng.randint(8, 40), rng.randint(8, 40)
        input_spec = ImageSpec(height, width, rng.choice((1, 3)), (128,), (60,), (height, width))
    elif kind == "sensor":
        input_spec = SensorSpec(rng.randint(1, 9), rng.randint(32, 400), (0,), (1,))
        if rng.random() < 0.3:
            input_spec = replace(input_spec, channels=rng.randint(1, 3), length=rng.randint(512, 2048))
            input_spec = replace(input_spec, spectrum=rng.choice(list_frontends(input_spec)[1:]))
    elif kind == "audio":
        window = rng.choice((128, 256, 512, 1024))
        hop, bands = rng.choice((window // 2, window)), rng.choice((16, 32, 40))
        input_spec = AudioSpec(window * rng.randint(8, 30), 32 * window, window, hop, bands, level=0.1)
    else:
        numbers = [Column(f"x{index}", has_missing=rng.random() < 0.2) for index in range(rng.randint(2, 40))]
        categories = [
            Column(f"c{index}", tuple("abcdefghij"[: rng.randint(2, 10)]))
            for index in range(rng.randint(0, 8))
        ]
        input_spec = TableSpec((*numbers, *categories))
    labels = tuple(map(str, range(rng.choice((0, 2, 5, 12, 30)))))
    return ModelSpec(
        input_spec,
        TASKS["classification"]("accuracy", labels=labels) if labels else TASKS["regression"]("mse"),
    )


def sample_networks(count, seed, max_macs, extra_operators=()):
    rng = Random(seed)
    for index in range(count):
        kind = KINDS[index % len(KINDS)]
        model_spec = sample_model_spec(kind, rng)
        settings = remove_unsupported_blocks(space_settings("auto", kind), load_target("cortex-m4"))
        operators = settings.operators + (() if kind == "table" else extra_operators)
        space = BlockSpace(settings.model_copy(update={"operators": operators, "max_depth": 8}), model_spec)
        while True:
            graph = space.sample(rng).lower(model_spec)
            if count_macs(graph) <= max_macs and not find_unsupported_operator(graph):
                yield make_untrained_network(graph, model_spec, is_int8=True)
                break


def emulate_network(network, cpu, compiler="clang"):
    model_spec = network.model_spec
    emulator = Emulator(build_firmware(write_sources(lower_network(network), model_spec), cpu, compiler), cpu)
    return emulator, emulator.profile(make_test_inputs(model_spec.input)[0], model_spec.task)


def fit_coefficients(features, targets, weights):
    names = sorted({name for row in features for name in row})
    matrix = np.array([[row.get(name, 0) for name in names] for row in features], float) * weights[:, None]
    norms = np.linalg.norm(matrix, axis=0) + 1e-12
    solution = nnls(matrix / norms, targets * weights, maxiter=100_000)[0] / norms
    return {name: float(f"{value:.4g}") for name, value in zip(names, solution, strict=True) if value > 1e-6}


@click.group()
def main():
    pass


@main.command()
@cpus_option
@click.option("--networks", "network_count", default=70)
def fit(cpus, network_count):
    for cpu in cpus:
        call_features, cycles, code_features, code_bytes, stack_bytes = [], [], [], [], 0
        max_macs = 4e5 if cpu == "cortex-m0plus" else 2e6
        for network in sample_networks(network_count, 0, max_macs, EXTRA_OPERATORS):
            program, model_spec = lower_graph(network.graph), network.model_spec
            emulator, profile = emulate_network(network, cpu)
            for (_, features), call in zip(
                cost_model.list_call_features(program, model_spec.input), profile.calls, strict=True
            ):
                call_features.append(features)
                cycles.append(call.cycle_count)
            code_features.append(cost_model.count_code_features(program, model_spec))
            code_bytes.append(emulator.flash_bytes - cost_model.count_constant_bytes(program, model_spec))
            stack_bytes = max(stack_bytes, profile.stack_bytes)
        code = fit_coefficients(code_features, np.array(code_bytes), np.ones(network_count))
        residuals = np.subtract(
            code_bytes, [cost_model.apply_coefficients(code, row) for row in code_features]
        )
        path = cost_model.COEFFICIENTS_FILE
        stored = tomllib.loads(path.read_text()) if path.exists() else {}
        stored[cpu] = cost_model.Coefficients(
            fit_coefficients(call_features, np.array(cycles), 1 / np.array(cycles)),
            code,
            math.ceil(2 * residuals.max()) + FLASH_MARGIN_BYTES,
            stack_bytes + STACK_MARGIN_BYTES,
        )._asdict()
        path.write_text("# Written by tools/benchmark_mcu_costs.py fit.\n" + tomli_w.dumps(stored))
        print(f"{cpu}: fitted to {len(cycles)} kernel calls of {network_count} networks", flush=True)


@main.command()
@cpus_option
@click.option("--networks", "network_count", default=42)
@click.option("--compiler", type=click.Choice(["clang", "gcc"]), default="clang")
def test(cpus, network_count, compiler):
    for cpu in cpus:
        errors, excess_bytes = [], []
        for network in sample_networks(network_count, 1, 1.5e6 if cpu == "cortex-m0plus" else 8e6):
            emulator, profile = emulate_network(network, cpu, compiler)
            predicted = 1e3 * cost_model.CycleModel(cpu, 1).predict(network.graph, network.model_spec.input)
            errors.append(abs(predicted / profile.cycle_count - 1))
            measured = (emulator.flash_bytes, emulator.static_ram_bytes + profile.stack_bytes)
            excess_bytes.append(
                np.subtract(cost_model.estimate_memory(network.graph, network.model_spec, cpu), measured)
            )
        (min_flash, min_ram), (max_flash, max_ram) = (
            np.min(excess_bytes, axis=0),
            np.max(excess_bytes, axis=0),
        )
        print(
            f"{cpu}: cycles within 10% for {sum(error <= 0.1 for error in errors)} of {network_count}, "
            f"median error {np.median(errors):.1%}, largest {max(errors):.1%}; "
            f"flash estimate {min_flash:+} to {max_flash:+} B, RAM estimate {min_ram:+} to {max_ram:+} B",
            flush=True,
        )


if __name__ == "__main__":
    main()
