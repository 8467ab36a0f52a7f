"""Small made-up data of each kind, and a way to run the command line."""

import subprocess
import sys

import numpy as np
import pandas as pd
import soundfile
from PIL import Image

from edgenas.specs import AudioSpec, Column, ImageSpec, ModelSpec, SensorSpec, TableSpec
from edgenas.tasks.classification import Classification
from edgenas.tasks.regression import Regression

EDGENAS = [sys.executable, "-m", "edgenas"]
CLASSES = Classification("accuracy", labels=("a", "b", "c"))
VALUES = Regression("mse", center=5e4, scale=2e3)
_COLUMNS = (Column("n", (), 3, 2, True), Column("c", ("x", "y", "z")), Column("m", (), -1, 0.5))
DESCRIPTIONS = {
    "colour": ModelSpec(ImageSpec(15, 18, 3, (110, 120, 130), (50, 60, 70), (15, 18)), CLASSES),
    "grey": ModelSpec(ImageSpec(8, 8, 1, (100,), (60,), (8, 8)), VALUES),
    "sensor": ModelSpec(SensorSpec(3, 41, (0.1, 0.2, 9.8), (1, 2, 3)), CLASSES),
    "audio": ModelSpec(AudioSpec(2100, 8000, 256, 128, 32, level=0.3), CLASSES),
    "table": ModelSpec(TableSpec(_COLUMNS), VALUES),
}
EVERY_BLOCK = {
    "colour": "conv(8,pool=max,act=hswish) res(8,s=2,act=gelu) uib(8,16,pre=3,k=3) mb(8,act=relu6) "
    "dense(4) se branch(4,4) skip(2) norm gmp",
    "grey": "conv(8,pool=avg,act=silu) avgpool(k=3,s=1) pool(k=3,s=1) identity "
    "flatten fc(8,act=tanh) dropout(0.1)",
    "sensor": "conv(8,k=5,pool=max) sep(8,k=9,s=2) res(16) se conv(8,k=2,s=2) flatten",
    "audio": "spectrum(256,128,32) plane conv(8,s=2) sep(8) gap",
    "table": "ensemble(3) embed(4) fc(8) resfc(8) norm dropout(0.5)",
}


def command(*arguments, **options):
    return subprocess.run([*EDGENAS, *map(str, arguments)], capture_output=True, text=True, **options)


def random_inputs(source, count=24):
    rng = np.random.default_rng(0)
    if isinstance(source, ImageSpec):
        return rng.integers(0, 256, (count, *source.shape), np.uint8)
    inputs = (rng.normal(size=(count, *source.shape)) * 0.3).astype(np.float32)
    if isinstance(source, TableSpec):
        inputs[:, 1] = rng.integers(0, 3, count)
        inputs[::5, :2], inputs[1, 2] = np.nan, 1e30
    return inputs


def blobs(rows=240):
    """Two classes that a straight line separates, but for a little noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 4)).astype(np.float32)
    return x, (x[:, 0] + x[:, 1] + 0.2 * rng.normal(size=rows) > 0).astype(int)


def machines(rows=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": np.arange(rows),
            "heat": rng.normal(70, 9, rows).round(2),
            "model": rng.choice(["north", "south", "west"], rows),
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(1, 30, rows)),
        }
    )
    frame["failed"] = np.where(frame["heat"] + 12 * (frame["model"] == "west") > 76, "yes", "no")
    return frame


def stripes(directory, count=30, side=40):
    rng = np.random.default_rng(0)
    for name in ("across", "down"):
        (directory / name).mkdir(parents=True)
        for index in range(count):
            wave = np.sin(np.arange(side) * rng.uniform(0.5, 0.9) + rng.uniform(0, 6))
            pixels = 128 + 80 * wave[:, None, None] + rng.normal(0, 15, (side, side, 3))
            image = Image.fromarray(
                (pixels if name == "across" else pixels.swapaxes(0, 1)).clip(0, 255).astype("u1")
            )
            image.save(directory / name / f"{index}.{'png' if index % 2 else 'JPG'}")
    return directory


def tones(directory, count=25):
    rng = np.random.default_rng(0)
    for name, hertz in (("low", 400), ("high", 1500)):
        (directory / name).mkdir(parents=True)
        for index in range(count):
            times = np.arange(rng.integers(1800, 2400)) / 8000
            sound = np.sin(2 * np.pi * hertz * rng.uniform(0.9, 1.1) * times) * rng.uniform(0.05, 0.6)
            soundfile.write(directory / name / f"{index}.wav", sound + rng.normal(0, 0.005, len(times)), 8000)
    return directory


def vibrations(path, count=160):
    rng = np.random.default_rng(0)
    y = np.arange(count) % 2
    phase = np.arange(48) * (0.3 + 0.7 * y[:, None, None]) + rng.uniform(0, 6, (count, 3, 1))
    np.savez(path, x=(np.sin(phase) + rng.normal(0, 0.2, phase.shape)).astype(np.float32), y=y)
    return path
