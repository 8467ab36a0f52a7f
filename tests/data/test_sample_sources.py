"""Each test sample's source must lead back to that sample in the user's data."""

import re

import numpy as np
import soundfile
from PIL import Image

from edgenas.data.sample_sources import SampleSources
from edgenas.storage.run_directory import read_arrays, write_arrays


def describe_test_samples(data, directory):
    """Return each test sample's source after a round trip through a file, with its input."""
    write_arrays(directory / "sources.npz", data.test_set.sources.to_arrays())
    sources = SampleSources.from_arrays(read_arrays(directory / "sources.npz"))
    return [(sources.describe_sample(row), values) for row, values in enumerate(data.test.inputs)]


def test_a_table_row_has_its_line_number_despite_a_title_and_blank_lines(loaded, tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{rng.normal():.4f},{rng.normal():.4f},{rng.choice(['a', 'b'])}" for _ in range(100)]
    lines = ["Sales of March", "x,z,label", *rows[:30], "", *rows[30:]]
    (tmp_path / "sales.csv").write_text("\n".join(lines))
    for source, values in describe_test_samples(loaded(tmp_path / "sales.csv"), tmp_path):
        line_number = int(re.fullmatch(r"sales\.csv, row (\d+)", source)[1])
        assert lines[line_number - 1].startswith(f"{values[0]:.4f},{values[1]:.4f}")


def test_an_array_sample_has_its_array_and_index(loaded, tmp_path):
    inputs, labels = np.random.default_rng(0).normal(size=(90, 2, 20)).astype(np.float32), np.arange(90) % 2
    path = tmp_path / "motion.npz"
    np.savez(path, x_train=inputs[:60], y_train=labels[:60], x_test=inputs[60:], y_test=labels[60:])
    samples = describe_test_samples(loaded(path), tmp_path)
    assert [source for source, _ in samples] == [f"x_test in motion.npz, index {row}" for row in range(30)]


def test_an_image_has_its_path_inside_the_directory(loaded, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(40):
        (directory := tmp_path / "pets" / ("cat", "dog")[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(directory / f"{index}.png")
    for source, pixels in describe_test_samples(loaded(tmp_path / "pets"), tmp_path):
        np.testing.assert_array_equal(Image.open(tmp_path / "pets" / source), pixels)


def test_a_window_has_its_recording_row_and_time(loaded, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(12):
        (directory := tmp_path / "motion" / ("run", "walk")[index % 2]).mkdir(parents=True, exist_ok=True)
        # The first file is shorter than a window, and must not shift the names of the others.
        rows = [f"{step / 50},{rng.normal():.4f}" for step in range(100 if index else 10)]
        (directory / f"{index}.csv").write_text("\n".join(["time,x", *rows]))
    for source, window in describe_test_samples(loaded(tmp_path / "motion", window=20), tmp_path):
        file, row_number, time = re.fullmatch(r"(.+), row (\d+), time (.+)", source).groups()
        line = (tmp_path / "motion" / file).read_text().splitlines()[int(row_number) - 1]
        np.testing.assert_allclose([float(cell) for cell in line.split(",")], [float(time), window[0, 0]])


def test_a_clip_of_a_long_recording_has_its_start(loaded, tmp_path):
    rng = np.random.default_rng(0)
    for label, file_count, seconds in (("word", 30, 0.25), ("noise", 6, 3)):
        (directory := tmp_path / "sounds" / label).mkdir(parents=True)
        for index in range(file_count):
            soundfile.write(directory / f"{index}.wav", rng.uniform(-0.5, 0.5, int(8000 * seconds)), 8000)
    samples = describe_test_samples(loaded(tmp_path / "sounds"), tmp_path)
    assert {source.endswith(" s") for source, _ in samples} == {True, False}
    for source, clip in samples:
        file, seconds = re.fullmatch(r"([^,]+)(?:, (.+) s)?", source).groups()
        wave = soundfile.read(tmp_path / "sounds" / file, dtype="float32")[0]
        first_sample = np.correlate(wave, clip).argmax()
        assert abs(first_sample / 8000 - float(seconds or 0)) <= 0.006
