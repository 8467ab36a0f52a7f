"""Random networks for all four kinds of input, on which a device is calibrated and tested."""

from collections.abc import Iterator
from functools import cache
from itertools import cycle
from random import Random
from typing import NamedTuple

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_macs, count_params
from edgenas.architecture.primitives import Graph
from edgenas.architecture.space import BlockSpace
from edgenas.architecture.space_settings import space_settings
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, Column, ImageSpec, InputSpec, ModelSpec, SensorSpec, Shape, TableSpec
from edgenas.tasks.classification import Classification
from edgenas.tasks.regression import Regression

# Larger networks would exhaust the time limit on a slow board, and their cost can be extrapolated.
MAX_MACS, MAX_PARAMS = 150_000_000, 2_000_000
# Images are sampled twice as often, because their networks vary the most.
_KINDS = ("image", "sensor", "audio", "table", "image")
_SPACES = {"auto": 18, "paper": 1, "hivenas": 1}
_TASKS = (
    Regression("mse"),
    *(Classification("accuracy", labels=tuple(map(str, range(count)))) for count in (2, 10, 35)),
)


class Sample(NamedTuple):
    architecture: Architecture
    model_spec: ModelSpec
    graph: Graph


def sample_networks(seed: int) -> Iterator[Sample]:
    """Yield distinct networks indefinitely, cycling through the kinds of input."""
    rng = Random(seed)
    seen = set()
    for kind in cycle(_KINDS):
        while True:
            space = rng.choices(list(_SPACES), list(_SPACES.values()))[0]
            input_spec = rng.choice(_list_input_specs()[kind])
            architecture = _get_space(space if kind == "image" else "auto", input_spec).sample(rng)
            model_spec = ModelSpec(input_spec, rng.choice(_TASKS))
            graph = architecture.lower(model_spec)
            is_within_limits = count_macs(graph) <= MAX_MACS and count_params(graph) <= MAX_PARAMS
            if is_within_limits and (architecture, input_spec) not in seen:
                break
        seen.add((architecture, input_spec))
        yield Sample(architecture, model_spec, graph)


def rebuild_sample(text: str, input_shape: Shape, output_count: int) -> Sample:
    """Return the sample of `sample_networks` that has this architecture, input shape and output count."""
    input_specs = {spec.shape: spec for specs in _list_input_specs().values() for spec in specs}
    tasks = {task.outputs: task for task in _TASKS}
    if input_shape not in input_specs or output_count not in tasks:
        raise InputError(f"no calibration network has input shape {input_shape} and {output_count} outputs")
    architecture, model_spec = (
        Architecture.parse(text),
        ModelSpec(input_specs[input_shape], tasks[output_count]),
    )
    return Sample(architecture, model_spec, architecture.lower(model_spec))


@cache
def _get_space(name: str, input_spec: InputSpec) -> BlockSpace:
    return BlockSpace(space_settings(name, input_spec.kind), ModelSpec(input_spec, _TASKS[0]))


@cache
def _list_input_specs() -> dict[str, list[InputSpec]]:
    images = ((8, 8, 1), (16, 16, 3), (28, 28, 1), (32, 32, 3), (48, 48, 1), (48, 64, 3), (96, 96, 3))
    windows = ((1, 187), (3, 50), (3, 512), (6, 100), (9, 128), (24, 64))
    clips = ((4000, 8000, 256, 128, 32), (8000, 8000, 256, 128, 40), (16000, 16000, 512, 256, 40))
    tables = ((4, 0), (8, 1), (30, 0), (6, 8), (54, 2), (300, 0))
    return {
        "image": [ImageSpec(h, w, c, (120.0,) * c, (60.0,) * c, (h, w)) for h, w, c in images],
        "sensor": [SensorSpec(c, length, (0.5,) * c, (0.3,) * c) for c, length in windows],
        "audio": [AudioSpec(*clip, level=0.1) for clip in clips],
        "table": [_make_table_spec(*counts) for counts in tables],
    }


def _make_table_spec(numeric_count: int, categorical_count: int) -> TableSpec:
    columns = [
        Column(f"n{i}", (), 0.5, 0.3, has_missing=bool(categorical_count) and i < 2)
        for i in range(numeric_count)
    ]
    return TableSpec((*columns, *(Column(f"c{i}", tuple("abcdefgh")) for i in range(categorical_count))))
