"""Groups, time order and near-duplicates are detected without any option, and ordinary data is left alone."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image, ImageEnhance

from edgenas.data.splits import neighbors
from edgenas.errors import InputError
from tests.data.reading import describe_inferences


def make_noise(rows, columns="abcd", seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, len(columns))), columns=list(columns))


def get_columns(data):
    return [column.name for column in data.dataset.model_spec.input.columns]


def list_sides(data, sources):
    """Return the sources of each fold's training, validation and test rows. Weights carry the row numbers."""
    rows, test = (
        np.asarray(sources)[each.weights.astype(int) - 1] for each in (data.dataset.rows, data.test)
    )
    folds = [*data.dataset.folds, *filter(None, [data.dataset.final_fold])]
    return [(rows[train], rows[validation], test) for train, validation in folds]


def assert_sources_disjoint(data, sources, max_leak=0.0):
    for train, validation, test in list_sides(data, sources):
        for one, other in ((validation, train), (test, train), (test, validation)):
            assert np.isin(one, other).mean() <= max_leak


@pytest.fixture
def load_numbered(loaded):
    def load(source, **options):
        if isinstance(source, pd.DataFrame):
            return loaded(source.assign(w=np.arange(len(source)) + 1), weight="w", label="label", **options)
        return loaded({"x": source[0], "y": source[1], "weights": np.arange(len(source[0])) + 1}, **options)

    return load


def make_visits(subjects, rows_each, spread, seed=0):
    random = np.random.default_rng(seed)
    subject = random.permutation(np.repeat(np.arange(subjects), rows_each))
    frame = make_noise(len(subject), "abcdef", seed) * spread + random.normal(size=(subjects, 6))[subject]
    return frame.assign(label=(np.arange(subjects) % 2)[subject]), subject


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("patient_id", lambda n: 1000 + n),
        ("wer", lambda n: n),
        ("unit", "M-{:03}".format),
        ("who", lambda n: f"{n:b}".replace("0", "a").replace("1", "b")),
    ],
)
@pytest.mark.parametrize(("subjects", "rows_each"), [(150, 10), (12, 80), (400, 2), (90, 100)])
def test_a_group_column_is_found_by_its_structure(load_numbered, name, spell, subjects, rows_each):
    frame, subject = make_visits(subjects, rows_each, spread=0.8)
    data = load_numbered(frame.assign(**{name: list(map(spell, subject))}))
    assert_sources_disjoint(data, subject)
    assert f"{subjects} groups by {name}" in data.test_set.grouping
    assert len(np.unique(data.test_set.groups)) == len(np.unique(list_sides(data, subject)[0][2])) >= 3
    assert name not in get_columns(data) or name == "wer"


def test_detection_can_be_turned_off(load_numbered):
    frame, subject = make_visits(150, 10, spread=0.1)
    data = load_numbered(frame.assign(patient_id=subject), split="random")
    assert np.isin(*list_sides(data, subject)[0][::-2]).mean() > 0.9


def test_ordinary_features_are_neither_groups_nor_clocks(load_numbered):
    random, frame = np.random.default_rng(0), make_noise(3000)
    age, job = random.integers(18, 90, 3000), random.integers(12, size=3000)
    frame = frame.assign(
        age=age, income=frame.a + age / 10, job=np.array(list("abcdefghijkl"))[job], hour=np.arange(3000) % 24
    )
    frame = frame.assign(
        city=[f"{chr(97 + n // 6)}{chr(97 + n % 6)}ton" for n in random.integers(40, size=3000)]
    )
    frame["label"] = ((job % 2 == 0) & (age > 40)) | frame.city.str.startswith("a")
    for ordered in (frame, frame.sort_values("age"), frame.sort_values("a"), frame.sort_values("label")):
        data = load_numbered(ordered)
        assert get_columns(data) == list(frame.columns[:-1]) and data.test_set.grouping.startswith("none")


CLOCKS = {
    "dates": lambda n: pd.date_range("2024-01-01", periods=n, freq="h"),
    "unix": lambda n: 1_700_000_000 + np.arange(n) // 10,
    "elapsed": lambda n: np.arange(n) // 50,
    "fractions": lambda n: np.arange(n) / 50,
    "events": lambda n: np.random.default_rng(0).exponential(size=n).cumsum(),
    "counter": np.arange,
}


@pytest.mark.parametrize("clock", [*CLOCKS, None])
@pytest.mark.parametrize("step", [1, -1])
def test_a_series_is_split_by_time_with_a_gap(load_numbered, clock, step):
    frame = make_noise(3000).cumsum()
    frame["label"] = frame.a.shift(-24, fill_value=0) > frame.a
    if clock:
        frame.insert(0, "zq", CLOCKS[clock](3000))
    data = load_numbered(frame[::step])
    assert get_columns(data) == list("abcd") and data.test_set.grouping.startswith("by time")
    # Without timestamps, the last rows are taken as the latest.
    times = np.arange(3000)[:: 1 if clock in (None, "counter") else step]
    for train, validation, test in list_sides(data, times):
        assert np.abs(train[:, None] - validation[::7]).min() > 16
        assert test.min() - max(train.max(), validation.max()) > 16 or clock == "elapsed"
        assert np.median(test) > 2500
    assert 3 <= len(np.unique(data.test_set.groups)) <= 20


def test_shuffled_timestamps_order_the_rows(load_numbered):
    order = np.random.default_rng(0).permutation(2000)
    frame = make_noise(2000).assign(at=1.7e12 + 60_000 * np.arange(2000), label=np.arange(2000) // 100 % 2)
    data = load_numbered(frame.iloc[order])
    assert get_columns(data) == list("abcd") and list_sides(data, order)[0][2].min() == 1600


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("step", [1, -1])
def test_a_clock_is_never_a_channel(loaded, clock, step):
    frame = make_noise(8000, "abc").assign(zq=CLOCKS[clock](8000), label=np.arange(8000) // 2000)
    data, ascending = loaded(frame[::step], window=50), loaded(frame, window=50)
    assert data.dataset.model_spec.input.columns == ("a", "b", "c")
    assert data.fingerprint == ascending.fingerprint and set(data.test.targets) == {0, 1, 2, 3}


def test_a_subject_column_of_a_recording_is_found(loaded):
    subject = np.arange(12_000) // 1000
    frame = (
        (make_noise(12_000, "ab") / 10)
        .add(subject, axis=0)
        .assign(person=subject * 7 % 12, label=np.arange(12_000) // 250 % 2)
    )
    data = loaded(frame, window=50)
    assert data.dataset.model_spec.input.columns == (
        "a",
        "b",
    ) and "12 groups by person" in describe_inferences(data)
    assert not np.isin(
        *(np.round(each.inputs.mean(axis=(1, 2))) for each in (data.test, data.dataset.rows))
    ).any()


def make_scene(random, side=48):
    return Image.fromarray(random.integers(30, 220, (12, 12, 3), np.uint8)).resize(
        (side, side), Image.BICUBIC
    )


def reshoot(image, random):
    left, top = random.integers(0, 3, 2).tolist()
    return ImageEnhance.Brightness(image.crop((left, top, left + 46, top + 46))).enhance(
        random.uniform(0.6, 1.2)
    )


CHANGES = {
    "exposure and crop": reshoot,
    "noise": lambda image, random: (image + random.normal(0, 15, (48, 48, 3))).clip(0, 255).astype("u1"),
    "mirrors and turns": lambda image, random: reshoot(image.transpose(int(random.integers(7))), random),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("scenes", "copies"), [(60, 4), (300, 3), (30, 30)])
def test_near_duplicate_images_stay_on_one_side(load_numbered, change, scenes, copies):
    random = np.random.default_rng(0)
    originals = [make_scene(random) for _ in range(scenes)]
    source = random.permutation(np.repeat(np.arange(scenes), copies))
    data = load_numbered(
        (np.stack([CHANGES[change](originals[index], random) for index in source]), source % 2)
    )
    assert_sources_disjoint(data, source, max_leak=0.02)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_frames_of_a_video_stay_on_one_side(load_numbered, is_shuffled):
    random = np.random.default_rng(0)
    panoramas = [np.asarray(make_scene(random, 160)) for _ in range(16)]
    frames = np.stack([panorama[40:104, x : x + 64] for panorama in panoramas for x in range(90)])
    order = random.permutation(len(frames)) if is_shuffled else np.arange(len(frames))
    assert_sources_disjoint(load_numbered((frames[order], order // 90 % 2)), order // 90)


@pytest.mark.parametrize("shape", [(8,), (3, 64)])
@pytest.mark.parametrize("is_approximate", [False, True])
def test_jittered_rows_and_windows_stay_on_one_side(load_numbered, shape, is_approximate, monkeypatch):
    if is_approximate:
        monkeypatch.setattr(neighbors, "_MAX_EXACT_PAIRS", 0)
        monkeypatch.setattr(neighbors, "_CELL_ROWS", 200)
    random = np.random.default_rng(0)
    source = random.permutation(np.repeat(np.arange(700), 3))
    inputs = random.normal(size=(700, *shape))[source] + random.normal(0, 0.02, (2100, *shape))
    assert_sources_disjoint(load_numbered((inputs, source % 2)), source, max_leak=0.02)


def test_an_augmented_rare_class_is_noticed(load_numbered):
    random = np.random.default_rng(0)
    source = np.concatenate([np.arange(8000), np.repeat(8000 + np.arange(30), 5)])
    inputs = random.normal(size=(8030, 8))[source] + random.normal(0, 0.02, (len(source), 8))
    order = random.permutation(len(source))
    assert_sources_disjoint(load_numbered((inputs[order], source[order] >= 8000)), source[order])


def write_voices(root, layout, speakers, takes, copies=1):
    """The speaker is a resonance, and the peak amplitude encodes the file's source."""
    random = np.random.default_rng(0)
    for speaker in range(speakers):
        resonance = np.exp(np.interp(np.arange(1001), np.linspace(0, 1000, 12), random.normal(size=12)))
        for take in range(takes):
            wave = np.fft.irfft(np.fft.rfft(random.normal(size=2000)) * resonance)
            for copy in range(copies):
                changed = np.roll(wave, 40 * copy) / np.abs(wave).max() * 0.2 + random.normal(0, 0.005, 2000)
                changed[0] = (speaker * takes + take) / 1024
                name = layout.format(
                    word="ab"[take % 2], speaker=speaker, take=take // 2, serial=random.integers(10**9)
                )
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                soundfile.write(root / name, changed, 8000)
    return root


def get_sources(rows):
    return np.round(rows.inputs[:, 0] * 1024).astype(int)


@pytest.mark.parametrize(
    "layout",
    [
        "{word}/{speaker:x}c_nohash_{take}.wav",
        "{word}/T{take}S{speaker}.wav",
        "{word}/{speaker}/{serial}.wav",
        "{word}/{serial}-{speaker}.wav",
    ],
)
def test_speakers_are_found_in_the_paths(loaded, tmp_path, layout):
    data = loaded(write_voices(tmp_path, layout, speakers=20, takes=10))
    assert not np.isin(get_sources(data.test) // 10, get_sources(data.dataset.rows) // 10).any()


def test_too_few_speakers_are_named_and_not_split_by(loaded, tmp_path):
    data = loaded(write_voices(tmp_path, "{word}/{word}_s{speaker}_{take}.wav", speakers=4, takes=40))
    assert data.test_set.grouping.startswith("the score is for the 4 values of part 2 of the file name")


def test_shifted_noisy_copies_of_a_clip_stay_on_one_side(loaded, tmp_path):
    data = loaded(write_voices(tmp_path, "{word}/{serial}.wav", speakers=1, takes=80, copies=3))
    assert not np.isin(get_sources(data.test), get_sources(data.dataset.rows)).any()


def test_training_rows_that_leak_into_a_given_test_set_are_dropped(loaded):
    frame, subject = make_visits(100, 10, spread=0.8)
    frame["patient"] = [f"P{number:03}" for number in subject]
    is_test = (subject >= 80) | ((subject >= 75) & (np.arange(1000) % 2 == 0))
    data = loaded(frame[~is_test], test=frame[is_test])
    leak = (subject[is_test] < 80).mean()
    assert (
        len(data.dataset.rows) == 750
        and f"{leak:.1%} of the test rows share a group" in data.test_set.grouping
    )
    with pytest.raises(InputError, match=r"\(patient\).*--split random"):
        loaded(frame[:500].pipe(lambda half: pd.concat([half, frame[500:600]])), test=frame[600:])

    random = np.random.default_rng(0)
    scenes = [make_scene(random) for _ in range(140)]
    train, test = (
        np.stack([reshoot(scene, random) for scene in part]) for part in (scenes[:110], scenes[100:])
    )
    data = loaded((train, np.arange(110) % 2), test=(test, np.arange(40) % 2))
    assert len(data.dataset.rows) == 100 and "25.0% of the test rows share a copy" in describe_inferences(
        data
    )


def test_a_given_test_period_inside_the_training_period_gets_a_gap(loaded):
    frame = make_noise(3000).cumsum().assign(date=CLOCKS["dates"](3000), label=np.arange(3000) // 40 % 2)
    data = loaded(frame.drop(range(1000, 1500)), test=frame[1000:1500])
    assert 2400 < len(data.dataset.rows) < 2480 and "a neighbour in time" in describe_inferences(data)


def test_a_row_that_recurs_with_both_labels_is_split_like_the_others(loaded):
    frame = make_noise(3000).assign(label=np.arange(3000) % 50 == 0)
    frame.loc[:999, list("abcd")] = 0.0
    data = loaded(frame.sample(frac=1, random_state=0))
    assert 150 < np.count_nonzero(~data.test.inputs.any(axis=1)) < 250 and data.test.targets.sum() == 12
