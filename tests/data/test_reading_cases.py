"""Data as it really comes: each form is read for training, and again for prediction."""

import gzip
import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile

import cbor2
import numpy as np
import pandas as pd
import pytest
import soundfile
import tifffile
from PIL import Image

import edgenas
from edgenas.errors import InputError
from tests.data.reading import describe_inferences, predicted

CLASSES = ("level", "upright")
AXES = ["ax", "ay", "az"]


def make_path(root, *parts):
    path = root.joinpath(*parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_stripes(root, layout, count=60):
    """`layout` is a format string, or a function of the image's number that returns one."""
    random = np.random.default_rng(0)
    for number in range(count):
        pixels = random.normal(128, 25, (24, 24, 3))
        pixels += 50 * np.sin(np.arange(24) * random.uniform(0.8, 1.6) + random.uniform(0, 6))[:, None, None]
        pixels = pixels.swapaxes(0, 1) if number % 2 else pixels
        name = (layout(number) if callable(layout) else layout).format(label=CLASSES[number % 2], n=number)
        Image.fromarray(pixels.clip(0, 255).astype("u1")).save(make_path(root, name))
    return root


def make_noise(row_count, columns, seed=0):
    return pd.DataFrame(
        np.random.default_rng(seed).normal(size=(row_count, len(columns))), columns=[*columns]
    )


def get_labels(data):
    return data.dataset.model_spec.task.labels


def count_rows(data):
    return len(data.dataset.rows.inputs) + len(data.test.inputs)


def assert_prediction_reads_test_rows(source, data):
    """Prediction turns `source` into inputs among which is every test input, bit for bit."""
    inputs = {row.tobytes() for row in predicted([str(source)], data.dataset.model_spec)[1]}
    assert all(row.tobytes() in inputs for row in data.test.inputs)


@pytest.mark.parametrize("extension", [".jpg", ""])
@pytest.mark.parametrize("given", ["", "labels.csv"])
@pytest.mark.parametrize("directory", ["", "images/"])
def test_label_table_names_the_classes(loaded, tmp_path, extension, given, directory):
    plain = loaded(write_stripes(tmp_path / "plain", "{label}/{n:03}.jpg"))
    root = write_stripes(tmp_path / "data", directory + "{n:03}.jpg")
    rows = [(f"{n:03}{extension}", 900 + 7 * n, CLASSES[n % 2]) for n in range(60)]
    pd.DataFrame(rows, columns=["file", "bytes", "label"]).to_csv(root / "labels.csv", index=False)
    data = loaded(root / given)
    assert get_labels(data) == CLASSES
    pairs = [
        {
            (x.tobytes(), y)
            for part in (each.dataset.rows, each.test)
            for x, y in zip(part.inputs, part.targets, strict=True)
        }
        for each in (plain, data)
    ]
    assert pairs[0] == pairs[1]
    assert_prediction_reads_test_rows(root, data)


@pytest.mark.parametrize(
    "names", [("seg_train", "seg_test"), ("Training", "Testing"), ("TRAIN set", "test set")]
)
@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_split_directories_and_their_archives(loaded, tmp_path, names, archive):
    root = write_stripes(tmp_path / "data", lambda n: names[n >= 44] + "/{label}/{n}.jpg")
    source = shutil.make_archive(str(tmp_path / "packed"), archive, root) if archive else root
    data = loaded(source)
    assert (get_labels(data), len(data.test.inputs)) == (CLASSES, 16)
    assert_prediction_reads_test_rows(source, data)


def test_test_directory_without_classes_is_no_class(loaded, tmp_path):
    data = loaded(write_stripes(tmp_path / "data", lambda n: "{label}/{n}.jpg" if n < 44 else "test/{n}.jpg"))
    assert (get_labels(data), count_rows(data)) == (CLASSES, 44)
    assert "test/44.jpg" in describe_inferences(data)


def test_test_directory_with_one_unknown_subdirectory_is_skipped(loaded, tmp_path):
    layouts = ("train/{label}/{n}.jpg", "test/unknown/{n}.jpg")
    data = loaded(write_stripes(tmp_path / "data", lambda n: layouts[n >= 44]))
    assert (get_labels(data), count_rows(data)) == (CLASSES, 44)


def test_masks_and_thumbnails_are_left_out_and_named(loaded, tmp_path):
    root = write_stripes(tmp_path / "data", "{label}/{n:03}.jpg")
    for n in range(60):
        mask = np.pad(np.full((4, 1 + n % 20), 255, "u1"), ((10, 10), (2, 21 - n % 20)))
        Image.fromarray(mask).save(root / CLASSES[n % 2] / f"{n:03}.png")
    write_stripes(root, "level/@eaDir/006.jpg/THUMB.jpg", 1)
    data = loaded(root)
    assert (get_labels(data), count_rows(data)) == (CLASSES, 60)
    assert "60 masks: level/000.png" in describe_inferences(data)
    assert "@eaDir" in describe_inferences(data)


def test_all_damaged_files_are_named_at_once(loaded, tmp_path):
    root = write_stripes(tmp_path / "data", "{label}/{n:03}.jpg")
    for name in ("level/000.jpg", "level/030.jpg", "upright/059.jpg"):
        (root / name).write_bytes(b"")
    with pytest.raises(InputError, match=r"000\.jpg.*030\.jpg.*059\.jpg"):
        loaded(root)


@pytest.mark.parametrize(("form", "band_count"), [("pages", 5), ("planes", 6), ("npz", 4), ("npz", 6)])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_every_band_is_used(loaded, tmp_path, form, band_count, dtype):
    cubes = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (40, 24, 24, band_count), dtype)
    source = tmp_path / ("data.npz" if form == "npz" else "data")
    if form == "npz":
        np.savez(source, x=cubes, y=CLASSES * 20)
    for number, cube in enumerate(cubes if form != "npz" else ()):
        path = make_path(source, CLASSES[number % 2], f"{number}.tif")
        if form == "pages":
            first, *others = (Image.fromarray(cube[..., band]) for band in range(band_count))
            first.save(path, save_all=True, append_images=others)
        else:
            tifffile.imwrite(path, cube, photometric="minisblack", planarconfig="contig")
    data = loaded(source)
    assert all((cubes == row).all(axis=(1, 2, 3)).any() for row in data.test.inputs)
    assert_prediction_reads_test_rows(source, data)


def make_gestures():
    """Yield recordings of 60 to 115 rows whose class shows in their last fifth."""
    for number in range(80):
        row_count = 60 + number * 37 % 56
        table = make_noise(row_count, AXES, number) / 5
        table.loc[row_count - row_count // 5 :, "az"] += 2 if number % 2 else -2
        yield number, ("down", "up")[number % 2], table.round(3)


def assert_gestures_are_whole(data):
    assert (get_labels(data), count_rows(data)) == (("down", "up"), 80)
    assert ((data.test.inputs[:, 2, -1] > 0) == data.test.targets).all()


def test_files_of_unequal_length_are_used_whole(loaded, tmp_path):
    for number, label, table in make_gestures():
        table.to_csv(make_path(tmp_path, "data", label, f"{number}.csv"), index=False)
    data = loaded(tmp_path / "data")
    assert_gestures_are_whole(data)
    assert_prediction_reads_test_rows(tmp_path / "data", data)


@pytest.mark.parametrize("extension", ["json", "cbor"])
@pytest.mark.parametrize("has_index", [False, True])
def test_edge_impulse_export(loaded, tmp_path, extension, has_index):
    index = {"training": [], "testing": []}
    for number, label, table in make_gestures():
        sensors = [{"name": axis, "units": "m/s2"} for axis in AXES]
        payload = {"interval_ms": 16, "sensors": sensors, "values": table.to_numpy().tolist()}
        content = {"protected": {"ver": "v1", "alg": "none"}, "signature": "0" * 64, "payload": payload}
        part = "training" if number < 60 else "testing"
        name = f"{'sample' if has_index else label}.{number:08x}.{extension}"
        encoded = cbor2.dumps(content) if extension == "cbor" else json.dumps(content).encode()
        make_path(tmp_path, "data", part, name).write_bytes(encoded)
        index[part].append({"path": name, "category": part, "label": {"type": "label", "label": label}})
    for part, files in index.items() if has_index else ():
        (tmp_path / "data" / part / "info.labels").write_text(json.dumps({"version": 1, "files": files}))
    data = loaded(tmp_path / "data")
    assert_gestures_are_whole(data)
    assert len(data.test.inputs) == 20
    assert "leak" not in describe_inferences(data)
    assert_prediction_reads_test_rows(tmp_path / "data/testing", data)


def test_no_window_spans_a_gap(loaded, tmp_path):
    seconds = np.arange(100) / 50
    bursts = [
        (make_noise(100, AXES, n) / 20)
        .add(np.sin(2 * np.pi * (1.5, 3)[n % 2] * seconds), axis=0)
        .assign(timestamp=3_600_000 * n + 1000 * seconds, label=("walk", "run")[n % 2])
        for n in range(40)
    ]
    pd.concat(bursts).to_csv(tmp_path / "bursts.csv", index=False)
    data = loaded(tmp_path / "bursts.csv", window=64)
    assert count_rows(data) == 80
    assert_prediction_reads_test_rows(tmp_path / "bursts.csv", data)


def test_long_backgrounds_are_cut_into_clips(loaded, tmp_path):
    random, seconds = np.random.default_rng(0), np.arange(4000) / 8000
    for number in range(40):
        tone = 0.3 * np.sin(2 * np.pi * (600, 900)[number % 2] * random.uniform(0.9, 1.1) * seconds)
        path = make_path(tmp_path, "data", ("low", "high")[number % 2], f"{number}.wav")
        soundfile.write(path, tone + random.normal(0, 0.02, 4000), 8000)
    for number in range(4):
        path = make_path(tmp_path, "data/background", f"{number}.wav")
        soundfile.write(path, random.normal(0, 0.05, 80_000), 8000)
    data = loaded(tmp_path / "data")
    assert (data.dataset.model_spec.input.shape, count_rows(data)) == ((4000,), 80)


COMMENTS = "# logger v2\n# rate: 50 Hz, range: 2 g, unit: g, gain: 1\n"
TABLE_FORMS = {
    "packed.csv.gz": lambda table, path: table.to_csv(path, index=False),
    "packed.csv.xz": lambda table, path: table.to_csv(path, index=False),
    "packed.csv.zip": lambda table, path: table.to_csv(path, index=False),
    "spaces.txt": lambda table, path: table.to_csv(path, index=False, sep=" "),
    "aligned.dat": lambda table, path: path.write_text(table.to_string(index=False)),
    "numpy.csv": lambda table, path: np.savetxt(path, table, delimiter=",", header="label,a,b,c"),
    "numpy.txt": lambda table, path: np.savetxt(path, table, header="label a b c"),
    "units.csv": lambda table, path: path.write_text(
        table.to_csv(index=False).replace("c\n", "c\n-,-,-,-\n")
    ),
    "comments.csv": lambda table, path: path.write_text(
        f"{COMMENTS}{table[:50].to_csv(index=False)}# battery\n"
        f"{table[50:].to_csv(index=False, header=False)}# end"
    ),
}


@pytest.mark.parametrize("name", TABLE_FORMS)
def test_table_forms_give_the_same_data(loaded, tmp_path, name):
    table = make_noise(100, "abc").round(3)
    table.insert(0, "label", (table.a > 0).astype(int))
    table.to_csv(tmp_path / "clean.csv", index=False)
    TABLE_FORMS[name](table, tmp_path / name)
    data, clean = loaded(tmp_path / name), loaded(tmp_path / "clean.csv")
    assert (get_labels(data), data.fingerprint) == (("0", "1"), clean.fingerprint)
    assert_prediction_reads_test_rows(tmp_path / name, clean)


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        (["CO", "Co", "NO", "No"], "utf-8"),
        (["007", "07", "7"], "utf-8"),
        (["(1)", "(2)", "(3)"], "utf-8"),
        (["NA", "EU", "AS"], "utf-8"),
        (["#1", "#2", "#3"], "utf-8"),
        (["良品", "不良品", "保留"], "utf-16"),
        (["größer", "übrig", "weiß"], "cp1252"),
    ],
)
def test_class_names_stay_as_written(loaded, tmp_path, labels, encoding):
    table = make_noise(120, "ab")
    table.insert(0, "label", np.resize(labels, 120))
    table.to_csv(tmp_path / "data.csv", index=False, encoding=encoding)
    assert sorted(get_labels(loaded(tmp_path / "data.csv"))) == sorted(labels)


@pytest.mark.parametrize(
    ("labels", "encoding"), [(["良品", "不良品"], "shift_jis"), (["норма", "брак"], "cp1251")]
)
def test_other_code_pages_are_rejected(loaded, tmp_path, labels, encoding):
    make_noise(120, "ab").assign(label=labels * 60).to_csv(
        tmp_path / "data.csv", index=False, encoding=encoding
    )
    with pytest.raises(InputError, match="UTF-8"):
        loaded(tmp_path / "data.csv")


def test_letter_codes_are_classes_and_a_countdown_is_a_regression(loaded, tmp_path):
    random = np.random.default_rng(0)
    letters, left = random.choice(np.delete(np.arange(25), 9), 2400), np.tile(np.arange(200), 10)
    table = make_noise(2400, "abcdefgh") / 3 + random.normal(size=(25, 8))[letters]
    table.assign(label=letters).to_csv(tmp_path / "letters.csv", index=False)
    table = (make_noise(2000, "abcd") / 10).add(left / 100, axis=0)
    table.assign(label=left).to_csv(tmp_path / "countdown.csv", index=False)
    assert len(get_labels(loaded(tmp_path / "letters.csv"))) == 24
    assert loaded(tmp_path / "countdown.csv").dataset.model_spec.task.kind == "regression"


def test_guessed_label_column_is_called_a_guess(loaded, tmp_path):
    make_noise(100, ["price", "age"]).assign(area=["coast", "inland"] * 50).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert "area (a guess" in describe_inferences(loaded(tmp_path / "a.csv"))


def test_deciding_column_of_a_wide_table_is_found(tmp_path):
    table = make_noise(1000, [f"c{n}" for n in range(1000)]).round(3)
    table.assign(label=table.c700 > 0).to_csv(tmp_path / "wide.csv", index=False)
    result = edgenas.search(tmp_path / "wide.csv", tmp_path / "run", trials=2, epochs=15, device="cpu")
    assert result.test_score > 0.95
    predictions = edgenas.predict(result.model_path, tmp_path / "wide.csv").predictions
    assert (predictions == (table.c700 > 0)).mean() > 0.95


def test_data_loader_and_image_folder(loaded, tmp_path):
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import ToTensor

    root = write_stripes(tmp_path / "data", "{label}/{n}.png")
    for source in (
        ImageFolder(root),
        DataLoader(ImageFolder(root, ToTensor()), 16, shuffle=True, drop_last=True),
    ):
        data = loaded(source)
        assert (get_labels(data), count_rows(data)) == (CLASSES, 60)
        assert sorted(data.dataset.model_spec.input.shape) == [3, 24, 24]


def test_huge_input_size_is_rejected(loaded, tmp_path):
    with pytest.raises(InputError, match=r"input.size"):
        loaded(write_stripes(tmp_path / "data", "{label}/{n}.png", 400), input_size=4000)


def test_windows_beyond_memory_are_rejected(loaded, tmp_path):
    make_noise(600_000, "a").assign(label=np.arange(600_000) // 300_000).to_parquet(tmp_path / "long.parquet")
    with pytest.raises(InputError, match="--hop"):
        loaded(tmp_path / "long.parquet", window=250_000, hop=1)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_archive_cannot_write_outside_its_directory(loaded, tmp_path, kind):
    names = ["../" * 20 + str(tmp_path / "escaped.png").lstrip("/"), "level/1.png"]
    if kind == "zip":
        with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
            for name in names:
                archive.writestr(name, b"x")
    else:
        with tarfile.open(tmp_path / "data.tar", "w") as archive:
            for name in names:
                archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(InputError, match="outside"):
        loaded(tmp_path / f"data.{kind}")
    assert not (tmp_path / "escaped.png").exists()


def test_expansion_without_bound_is_rejected(loaded, tmp_path):
    (tmp_path / "data.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**22) * 40)
    with pytest.raises(InputError, match="expands"):
        loaded(tmp_path / "data.csv.gz")


def test_escape_codes_are_printed_as_text(tmp_path):
    make_noise(60, "ab").assign(label=["\x1b]0;title\x07", "\x1b[2Jplain"] * 30).to_csv(
        tmp_path / "a.csv", index=False
    )
    arguments = [
        "search",
        str(tmp_path / "a.csv"),
        "--out",
        str(tmp_path / "run"),
        "--trials=1",
        "--epochs=1",
    ]
    for each in (arguments, ["predict", str(tmp_path / "run/model.onnx"), str(tmp_path / "a.csv")]):
        output = subprocess.check_output(
            [sys.executable, "-m", "edgenas", *each], stderr=subprocess.STDOUT
        ).decode()
        assert "x1b[2Jplain" in output or "x1b]0;title" in output
        assert "\x07" not in output
