"""Times every command and its Python twin on a small and a large made-up input."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from benchmark_resume import write_long_journal
from common import EDGENAS, print_header, print_row
from PIL import Image

import edgenas

ARCH = "conv(16,s=2) conv(32,pool=max) conv(32) gap"
BARE_IMAGES = """
import glob, sys, numpy, onnxruntime
from PIL import Image
session, files = onnxruntime.InferenceSession(sys.argv[1]), sorted(glob.glob(sys.argv[2] + "/*/*"))
size = session.get_inputs()[0].shape[2:0:-1]
for start in range(0, len(files), 64):
    batch = numpy.stack([Image.open(file).convert("RGB").resize(size) for file in files[start : start + 64]])
    for file, row in zip(files[start:], session.run(None, {"input": batch})[0]):
        print(file, row.argmax(), *row, sep=",")
"""
BARE_TABLE = """
import sys, pandas, onnxruntime
inputs = pandas.read_csv(sys.argv[2]).drop(columns="label").to_numpy("float32")
outputs = onnxruntime.InferenceSession(sys.argv[1]).run(None, {"input": inputs})[0]
pandas.DataFrame(outputs).assign(prediction=outputs.argmax(1)).to_csv(sys.stdout)
"""
BARE_IMAGE_SCORE = """
import glob, sys, numpy, onnxruntime
from PIL import Image
session, files = onnxruntime.InferenceSession(sys.argv[1]), sorted(glob.glob(sys.argv[2] + "/*/*"))
size, predicted = session.get_inputs()[0].shape[2:0:-1], []
for start in range(0, len(files), 64):
    batch = numpy.stack([Image.open(file).convert("RGB").resize(size) for file in files[start : start + 64]])
    predicted += session.run(None, {"input": batch})[0].argmax(1).tolist()
print(numpy.mean([int(file.split("/")[-2]) == label for file, label in zip(files, predicted)]))
"""
BARE_TABLE_SCORE = """
import sys, pandas, onnxruntime
table = pandas.read_csv(sys.argv[2])
labels, inputs = table.pop("label"), table.to_numpy("float32")
print((onnxruntime.InferenceSession(sys.argv[1]).run(None, {"input": inputs})[0].argmax(1) == labels).mean())
"""
IMAGE_SCRIPTS = {"predict": BARE_IMAGES, "evaluate": BARE_IMAGE_SCORE}
TABLE_SCRIPTS = {"predict": BARE_TABLE, "evaluate": BARE_TABLE_SCORE}


def seconds(action, repeats=1):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action() if callable(action) else subprocess.run(
            list(map(str, action)), check=True, capture_output=True
        )
        times.append(time.perf_counter() - started)
    return min(times)


def make_images(directory, count):
    rng = np.random.default_rng(count)
    for index in range(count):
        (directory / str(index % 4)).mkdir(parents=True, exist_ok=True)
        coarse = rng.integers(0, 150, (6, 8, 3), np.uint8) + np.uint8(30 * (index % 4))
        Image.fromarray(coarse).resize((160, 120)).save(directory / str(index % 4) / f"{index}.jpg")
    return directory


def make_table(path, count):
    values = np.random.default_rng(count).normal(size=(count, 12)).round(4)
    pd.DataFrame(values).add_prefix("x").assign(label=(values[:, 0] > values[:, 1]) * 1).to_csv(
        path, index=False
    )
    return path


def both(name, arguments, function, note=""):
    print_row(
        name, f"{seconds([*EDGENAS, *arguments]):.2f}", f"{seconds(function):.2f}" if function else "", note
    )


def time_input(name, source, arch, bare_scripts):
    run, twin = (source.with_name(f"{source.stem}-{kind}") for kind in ("run", "twin"))
    model, short = run / "model.onnx", {"epochs": 1, "trials": 3, "max_macs": "1M"}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in short.items()]
    both(
        f"`search --trials 3 --epochs 1`, {name}",
        ["search", source, *flags, "--out", run],
        lambda: edgenas.search(source, twin, **short),
    )
    for directory in (run, twin):
        shutil.rmtree(directory)
    both(
        f"`train --epochs 1`, {name}",
        ["train", source, "--arch", arch, "--epochs=1", "--out", run],
        lambda: edgenas.train(source, arch, twin, epochs=1),
    )
    for command, script in bare_scripts.items():
        compare_with_bare_script(command, name, model, source, script)
    return run


def compare_with_bare_script(command, name, model, source, script):
    starts = ([*EDGENAS, command], [sys.executable, "-c", script])
    # Interleaved, so that a busy moment slows both.
    ours, theirs = np.min([[seconds([*start, model, source]) for start in starts] for _ in range(2)], axis=0)
    in_python = seconds(lambda: getattr(edgenas, command)(model, source))
    print_row(
        f"`{command}`, {name}", f"{ours:.2f}", f"{in_python:.2f}", f"{ours / theirs:.2f}x a bare script"
    )


def main():
    print_header("Command", "Command line, s", "Python, s", "")
    for arguments in (["--help"], ["targets", "list"]):
        print_row(f"`{' '.join(arguments)}`", f"{seconds([*EDGENAS, *arguments], 3):.2f}", "", "")
    edgenas.doctor()  # The Python times leave out importing torch.
    both("`doctor`", ["doctor"], edgenas.doctor)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for count in (500, 300_000):
            time_input(
                f"{count:,} rows", make_table(directory / f"{count}.csv", count), "fc(32)", TABLE_SCRIPTS
            )
        for count in (100, 5000):
            run = time_input(
                f"{count:,} images", make_images(directory / f"images{count}", count), ARCH, IMAGE_SCRIPTS
            )
        for command in ("verify", "export", "resume", "profile", "report"):
            both(f"`{command}`", [command, run], lambda command=command: getattr(edgenas, command)(run))
        write_long_journal(run / "trials.jsonl", 10_000)
        size = edgenas.report(run).stat().st_size
        both("`report`, 10,000 trials", ["report", run], lambda: edgenas.report(run), f"{size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
