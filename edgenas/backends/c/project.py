"""The files around model.c: its self-test, a CMake example and an Arduino library."""

from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np

from edgenas import __version__
from edgenas.backends.base import Files
from edgenas.backends.c.rendering import render_template
from edgenas.specs import AudioSpec, InputSpec, TableSpec

ARDUINO_FILE = "arduino/EdgenasModel.zip"
# The stored inputs take flash, so a large input is stored once.
_MAX_VECTOR_COUNT, _VECTOR_BYTES = 4, 4096


def make_test_inputs(input_spec: InputSpec) -> np.ndarray:
    """Return seeded noise with the scale of the training data. No sample of that data is stored."""
    count = np.clip(
        _VECTOR_BYTES // np.empty(input_spec.shape, input_spec.dtype).nbytes, 1, _MAX_VECTOR_COUNT
    )
    # Unlike Generator's, RandomState's stream is the same in every version of numpy.
    noise = np.random.RandomState(0).standard_normal((count, *input_spec.shape))
    if isinstance(input_spec, AudioSpec):
        values = 0.1 * noise * np.linspace(0, 1, input_spec.samples) ** 2
    elif isinstance(input_spec, TableSpec):
        columns = [
            np.floor(100 * each) % len(column.categories)
            if column.categories
            else column.offset + column.center + column.scale * each
            for column, each in zip(input_spec.columns, noise.T, strict=True)
        ]
        values = np.stack(columns, axis=1)
    else:
        shape = (-1, 1) if input_spec.kind == "sensor" else (-1,)
        values = np.reshape(input_spec.mean, shape) + np.reshape(input_spec.std, shape) * noise
    return (values.clip(0, 255) if input_spec.dtype == "uint8" else values).astype(input_spec.dtype)


def write_project(sources: Files, inputs: np.ndarray, outputs: np.ndarray) -> dict[str, bytes]:
    """`outputs` are the first outputs of `sources` for `inputs`."""

    def render(name: str) -> bytes:
        values = {"version": __version__, "inputs": inputs.reshape(len(inputs), -1), "outputs": outputs}
        return render_template(f"project/{name}", **values).encode()

    files = {f"c/{name}": render(name) for name in ("model_self_test.c", "example.c", "CMakeLists.txt")}
    library = {f"src/{path.removeprefix('c/')}": content for path, content in sources.items()} | {
        "src/model_self_test.c": files["c/model_self_test.c"],
        "src/EdgenasModel.h": b'#include "model.h"\n',
        "library.properties": render("library.properties"),
        "examples/SelfTest/SelfTest.ino": render("SelfTest.ino"),
    }
    with ZipFile(archive := BytesIO(), "w") as zip_file:
        for path, content in library.items():
            zip_file.writestr(ZipInfo(f"EdgenasModel/{path}"), content, ZIP_DEFLATED)
    return files | {ARDUINO_FILE: archive.getvalue()}
