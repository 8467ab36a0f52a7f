"""Times each reader on generated data, at a usual size and at ten times that.

    python tools/benchmark_readers.py [--scale 0.1] [--baseline CHECKOUT] [--scratch DIRECTORY]

--baseline also times the readers of another checkout, in turns with this one's, and gives the ratio.
Each reading runs in a fresh process, and the best of three counts.
The time covers reading, splitting and statistics, without imports.
Memory is the growth of that process's peak resident set, which counts the mapped pages of the cache.
"""

import argparse
import importlib
import os
import pkgutil
import resource
import subprocess
import sys
import tempfile
import time
from ast import literal_eval
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

_CLASSES = 10
_REPEATS = 3
_LIBRARIES = ("pandas", "clevercsv", "filelock", "soxr", "scipy.sparse.csgraph")


def write_csv(path: Path, columns: dict[str, np.ndarray]) -> Path:
    import pyarrow as pa
    import pyarrow.csv

    pa.csv.write_csv(pa.table(columns), path)
    return path


def table(directory: Path, rows: int, random: np.random.Generator) -> Path:
    numbers = {f"x{at}": random.normal(size=rows).round(4) for at in range(10)}
    site = random.choice(["north", "south", "east", "west"], rows)
    return write_csv(directory / "table.csv", numbers | {"site": site, "label": random.integers(0, 2, rows)})


def recording(directory: Path, rows: int, random: np.random.Generator) -> Path:
    channels = {f"axis{at}": random.normal(size=rows).round(4) for at in range(6)}
    return write_csv(directory / "recording.csv", channels | {"label": np.arange(rows) // 1000 % 4})


def npz(directory: Path, count: int, random: np.random.Generator) -> Path:
    images = random.integers(0, 256, (count, 32, 32, 3), np.uint8)
    np.savez(directory / "images.npz", x=images, y=np.arange(count) % _CLASSES)
    return directory / "images.npz"


def class_files(root: Path, count: int, suffix: str) -> list[Path]:
    for label in range(_CLASSES):
        (root / str(label)).mkdir(parents=True)
    return [root / str(at % _CLASSES) / f"{at}{suffix}" for at in range(count)]


def write_image_directory(directory: Path, count: int, random: np.random.Generator) -> Path:
    from PIL import Image

    for path in class_files(directory / "images", count, ".jpg"):
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).resize((64, 64), 0).save(path)
    return directory / "images"


def write_audio_directory(directory: Path, count: int, random: np.random.Generator) -> Path:
    import soundfile

    for path in class_files(directory / "sounds", count, ".wav"):
        soundfile.write(path, random.integers(-9000, 9000, random.integers(2000, 6000), np.int16), 8000)
    return directory / "sounds"


CASES: dict[str, tuple[Callable[[Path, int, np.random.Generator], Path], int, dict[str, Any]]] = {
    "CSV table, rows of 12 columns": (table, 100_000, {}),
    "CSV recording, rows of 6 channels": (recording, 100_000, {"window": 128}),
    "npz, 32 x 32 images": (npz, 5000, {}),
    "Folder, 64 x 64 JPEG files": (write_image_directory, 5000, {}),
    "Folder, WAV files of 0.5 s": (write_audio_directory, 1500, {}),
}


def measure_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def measure(source: str, options: dict[str, Any] | None) -> tuple[float, float]:
    """Return the seconds and megabytes of `load`, or without `options` of pandas.read_csv."""
    import edgenas.data
    from edgenas.data.loading import load
    from edgenas.data.options import DataOptions

    modules = [module.name for module in pkgutil.walk_packages(edgenas.data.__path__, "edgenas.data.")]
    pandas, *_ = map(importlib.import_module, (*_LIBRARIES, *modules))
    with tempfile.TemporaryDirectory(dir=Path(source).parent) as cache:
        memory, start = measure_peak_megabytes(), time.perf_counter()
        _ = pandas.read_csv(source) if options is None else load(source, DataOptions(**options), Path(cache))
        return time.perf_counter() - start, measure_peak_megabytes() - memory


def measure_in_checkout(checkout: Path, source: Path, options: dict[str, Any] | None) -> tuple[float, float]:
    code = f"from benchmark_readers import measure; print(measure({str(source)!r}, {options!r}))"
    path = os.pathsep.join(str(each.resolve()) for each in (checkout, Path(__file__).parent))
    environment = os.environ | {"PYTHONPATH": path}
    return literal_eval(
        subprocess.check_output([sys.executable, "-P", "-c", code], env=environment, text=True)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--baseline", type=Path, help="another checkout of edgenas")
    parser.add_argument("--scratch", type=Path, help="where to generate the data (about 2 GB)")
    parser.add_argument("--only", default="", help="only the cases whose name holds this text")
    arguments = parser.parse_args()
    checkouts = [Path(__file__).parents[1], *filter(None, [arguments.baseline])]
    print("| Data | Size | Time | Memory | Ten times the size | Memory |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, (generate, usual, options) in CASES.items():
        if arguments.only not in name:
            continue
        size = round(usual * arguments.scale)
        readers = {name: options} | (
            {"The same by `pandas.read_csv` alone": None} if generate is table else {}
        )
        cells: dict[str, list[str]] = {reader: [] for reader in readers}
        for count in (size, 10 * size):
            # A child starts from its parent's peak memory, so the data is generated in a child as well.
            with (
                tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch,
                ProcessPoolExecutor(1, get_context("spawn")) as pool,
            ):
                source = pool.submit(generate, Path(scratch), count, np.random.default_rng(0)).result()
                for reader, own in readers.items():
                    compared = checkouts[: 1 if own is None else None]
                    runs = [
                        [measure_in_checkout(each, source, own) for each in compared] for _ in range(_REPEATS)
                    ]
                    (seconds, megabytes), *baseline = np.min(runs, axis=0)
                    ratio = "".join(f" ({seconds / other:.2f}x)" for other, _ in baseline)
                    cells[reader] += [f"{seconds:.2f} s{ratio}", f"{megabytes:.0f} MB"]
        for reader, figures in cells.items():
            print(f"| {reader} | {size:,} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
