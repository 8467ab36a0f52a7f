from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from PIL import Image

from edgenas.data.images.files import decode_image
from edgenas.data.images.resizing import resize_images
from edgenas.data.signals.audio import decode_clip
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, ImageSpec
from tests.data.reading import assert_disjoint, assert_prediction_matches_test, describe_inferences, predicted


def write_images(root, layout="{label}/{at}.png", count=24, shape=(20, 20, 3), seed=0, labels=("cat", "dog")):
    random = np.random.default_rng(seed)
    for at in range(count):
        path = root / layout.format(label=labels[at % len(labels)], at=at, who=at // 4)
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 256, shape, np.uint8)
        pixels[0, 0] = at
        Image.fromarray(pixels).save(path)
    return root


def write_tone(path, rate=8000, seconds=0.5, hertz=440, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    wave = 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)
    soundfile.write(path, np.tile(wave[:, None], channels), rate)
    return str(path)


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("{label}/{at}.PNG", {}),
        ("export/images/{label}/{at}.bmp", {}),
        ("{label}/day{who}/{at}.tif", {"split": "random"}),
        ("Train/{label}/{at}.png", {}),
        ("{label}_{at}.png", {"label": "^([a-z]+)_"}),
    ],
)
def test_layouts_give_the_same_data(loaded, tmp_path, layout, options):
    plain = loaded(write_images(tmp_path / "plain"))
    data = loaded(write_images(tmp_path / "other", layout), **options)
    assert data.dataset.model_spec.task.labels == ("cat", "dog")
    assert data.fingerprint == plain.fingerprint


@pytest.mark.parametrize(
    "layout", ["PART/{label}/{at}.png", "{label}/PART/{at}.png", "set/PART/{label}/{at}.png"]
)
def test_split_directories_are_followed(loaded, tmp_path, layout):
    for seed, (part, count) in enumerate((("train", 20), ("valid", 6), ("Test", 4))):
        write_images(tmp_path, layout.replace("PART", part), count, seed=seed)
    assert "20 train, 6 validation (given), 4 test (given)" in describe_inferences(loaded(tmp_path))


def test_train_can_be_a_class(loaded, tmp_path):
    data = loaded(write_images(tmp_path, labels=("bus", "train")))
    assert data.dataset.model_spec.task.labels == ("bus", "train")


def test_non_data_files_are_skipped_and_named(loaded, tmp_path):
    write_images(tmp_path)
    write_images(tmp_path, "overview.png", 1)
    for name in ("cat/Thumbs.db", "labels.csv", "dog/._0.png"):
        (tmp_path / name).write_text("stray")
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    data = loaded(tmp_path)
    assert len(data.dataset.rows) + len(data.test) == 24
    assert "2 not data: cat/Thumbs.db, labels.csv" in describe_inferences(data)
    assert "overview.png" in describe_inferences(data)


def test_groups_come_from_file_names(loaded, tmp_path):
    data = loaded(write_images(tmp_path, "{label}/{at}_by{who}.png"), group=r"_by(\d+)")
    assert_disjoint(data, lambda images: images[:, 0, 0, 0] // 4)


@pytest.mark.parametrize(
    ("native", "options", "shape", "sizes"),
    [
        ((32, 32), {}, (32, 32, 1), ()),
        ((30, 40, 3), {}, (30, 40, 3), (24, 32, 40)),
        ((150, 200, 3), {}, (96, 128, 3), (32, 48, 64, 96, 128)),
        ((150, 200, 3), {"input_size": 160}, (120, 160, 3), ()),
    ],
)
def test_sizes_follow_the_files(loaded, tmp_path, native, options, shape, sizes):
    data = loaded(write_images(tmp_path, "{label}/{at}.jpg", 12, native), **options)
    assert (data.dataset.rows.inputs.shape[1:], data.dataset.input_sizes) == (shape, sizes)


def test_every_pixel_format_decodes_to_what_a_viewer_shows(tmp_path):
    grey = np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8)
    grey[0, 0] = 255
    plain = Image.fromarray(grey)
    clear = np.array(plain.convert("RGBA"))
    clear[0, 0] = 0
    turn = Image.Exif()
    turn[274] = 6
    plain.convert("RGB").save(tmp_path / "rgb.bmp")
    plain.convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(clear).save(tmp_path / "alpha.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    plain.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=turn)
    for path in tmp_path.iterdir():
        for channels in (1, 3):
            decoded = decode_image(str(path), ImageSpec(6, 8, channels, (), (), (6, 8)))
            assert np.array_equal(decoded, np.stack([grey] * channels, axis=2)), path.name


def test_the_cache_is_reused_until_a_file_changes(loaded, tmp_path, cache):
    first = loaded(write_images(tmp_path))
    assert isinstance(first.dataset.rows.inputs, np.memmap)
    stored = {path: path.stat().st_mtime_ns for path in cache.glob("*.npy")}
    assert loaded(tmp_path).fingerprint == first.fingerprint
    assert stored == {path: path.stat().st_mtime_ns for path in cache.glob("*.npy")}
    write_images(tmp_path, count=1, shape=(9, 9))
    assert loaded(tmp_path).fingerprint != first.fingerprint


def test_prediction_equals_the_resized_test_images(loaded, tmp_path, cache):
    test = write_images(tmp_path / "new", "{label}/{at}.jpg", 6, (170, 130), seed=1)
    data = loaded(write_images(tmp_path / "old", shape=(40, 60, 3)), test=test)
    assert_prediction_matches_test(test, data)
    decoded = data.dataset.model_spec.input
    assert resize_images(data.test.inputs, decoded, cache) is data.test.inputs
    small = decoded.resize_longer_side(24)
    with ThreadPoolExecutor(4) as pool:
        copies = list(pool.map(lambda _: resize_images(data.test.inputs, small, cache), range(4)))
    names, inputs = predicted([test], replace(data.dataset.model_spec, input=small))
    assert (names[0], inputs.shape) == (str(test / "cat/0.jpg"), (6, 16, 24, 3))
    assert len({copy.filename for copy in copies}) == 1
    assert all(np.array_equal(copy, inputs) for copy in copies)
    for view in (slice(0, 3), slice(3, 6)):
        assert np.array_equal(resize_images(data.test.inputs[view], small, cache), inputs[view])


def test_bad_directories_are_named(loaded, tmp_path):
    good = write_images(tmp_path / "good")
    cut = write_images(tmp_path / "cut")
    (cut / "dog/5.png").write_bytes((cut / "dog/5.png").read_bytes()[:400])
    (tmp_path / "empty").mkdir()
    for source, options, message in (
        (cut, {}, "5.png"),
        (tmp_path / "empty", {}, "holds no images"),
        (good / "cat", {}, "in no class directory"),
        (good / "cat/0.png", {}, "single file"),
        (good, {"group": "speaker"}, "finds nothing in cat/0.png"),
        (good, {"group": "("}, "not a regular expression"),
        (good, {"weight": "w"}, "does not apply"),
        (good, {"test": write_images(tmp_path / "fox", count=2, seed=1, labels=("fox",))}, "lacks: 'fox'"),
    ):
        with pytest.raises(InputError, match=message):
            loaded(source, **options)


def test_any_rate_and_channel_count_gives_the_same_clip(tmp_path):
    to = AudioSpec(4000, 8000, 256, 128, 32)
    plain = decode_clip(write_tone(tmp_path / "plain.wav"), to)
    other = decode_clip(write_tone(tmp_path / "other.flac", rate=44100, channels=2), to)
    assert np.abs(plain - other)[100:-100].max() < 1e-3


def test_clips_are_padded_and_cropped_about_their_middle(tmp_path):
    path = write_tone(tmp_path / "tone.wav", hertz=437)
    whole, padded, cropped = (
        decode_clip(path, AudioSpec(size, 8000, 256, 128, 32)) for size in (4000, 6000, 1000)
    )
    assert np.array_equal(padded, np.pad(whole, 1000))
    assert np.array_equal(cropped, whole[1500:2500])


def test_a_directory_of_sounds(loaded, tmp_path):
    for at in range(44):
        part = "train" if at < 40 else "test"
        seconds = 3 if at == 0 else 0.25
        write_tone(tmp_path / part / "ab"[at % 2] / f"{at}.WAV", 22050, seconds, hertz=200 + at)
    data = loaded(tmp_path)
    assert data.dataset.model_spec.input == AudioSpec(
        pytest.approx(4000, abs=1), 16000, 512, 256, 40, level=0.35
    )
    assert_prediction_matches_test(tmp_path / "test", data)
    assert_prediction_matches_test(np.array(data.test.inputs), data)
    (tmp_path / "train/a/bad.wav").write_text("not a sound")
    with pytest.raises(InputError, match=r"bad\.wav"):
        loaded(tmp_path)
