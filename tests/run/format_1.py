"""Writes the runs in tests/run/stored/. Run it with the release that wrote format 1 on the path."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import edgenas

STORED = Path(__file__).with_name("stored")
OPTIONS = {
    "trials": 3,
    "epochs": 20,
    "max_params": 300,
    "device": "cpu",
    "workers": 1,
    "target": "raspberry-pi-4",
}


def make_table():
    """A rare class, a large offset, a clock and a group: all are treated otherwise in format 2."""
    random, rows = np.random.default_rng(0), np.arange(400)
    values = random.normal(size=(2, 400))
    frame = pd.DataFrame(
        {"time": rows / 8, "far": 1e9 + values[0], "b": values[1], "unit": [f"u{n:02}" for n in rows // 40]}
    )
    return frame.assign(label=(values[0] + random.normal(0, 0.5, 400) > 1.6).astype(int))


def make_images():
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    return (29_000 + random.normal(0, 30, (60, 8, 8)) + 60 * labels[:, None, None]).astype("u2"), labels


class StopsAtSecondTrial(edgenas.Observer):
    def trial(self, trial):
        if trial.trial == 2:
            raise KeyboardInterrupt


class StopsHalfWay(edgenas.Observer):
    def training(self, progress):
        if progress > 0.5:
            raise KeyboardInterrupt


def main():
    from edgenas.run import final_training

    shutil.rmtree(STORED, ignore_errors=True)
    for name, data, inputs in (
        ("table", make_table(), make_table()),
        ("images", make_images(), make_images()[0]),
    ):
        run = edgenas.search(data, STORED / name, **OPTIONS)
        (run.folder / "predictions.txt").write_text(
            "".join(edgenas.predict(run.model_path, inputs).predictions) + "\n"
        )
        (run.folder / "report.html").unlink()
    final_training.CHECKPOINT_SECONDS = 0
    for name, observer in (("stopped", StopsAtSecondTrial()), ("stopped-training", StopsHalfWay())):
        with suppress(KeyboardInterrupt):
            edgenas.search(make_table(), STORED / name, observer=observer, **OPTIONS)
    for lock in STORED.glob("*/.lock"):
        lock.unlink()


if __name__ == "__main__":
    main()
