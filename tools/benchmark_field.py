"""Keyword spotting under unseen noise and in long recordings, and vibration from unseen faults.

    python tools/benchmark_field.py DATA_DIRECTORY --only keywords bearings --seeds 3

docs/benchmarks.md says what the directory holds. Finished runs are kept in --out.
"""

import io
import os
import shutil
import subprocess
import time

import numpy as np
import pandas as pd
import soundfile
from common import EDGENAS, arguments_for, print_header, print_row, result_of
from sklearn.cluster import KMeans

import edgenas
from edgenas.data.signals.audio import fit_to_length

RATE, NOISE_CLASS, OTHER_CLASS = 16_000, "_silence_", "_unknown_"
# The noise clips were cut from six recordings, which their names do not identify.
RECORDING_COUNT, TEST_RECORDING_COUNT, TEST_SPEAKER_FRACTION = 6, 2, 0.2
SNRS_DB = (10, 5)
WORD_COUNT, OTHER_WORD_COUNT, RECORDING_SECONDS, RECORDING_SNR_DB = 30, 15, 300, 10
MAX_TIME_ERROR_SECONDS = 0.75


def read_clips(paths):
    return np.stack([fit_to_length(soundfile.read(path, dtype="float32")[0], RATE) for path in paths])


def split_keywords(source, directory, random):
    """Hold out speakers, and noise recordings, which are recovered by clustering the clips' spectra."""
    noise_paths = sorted((source / NOISE_CLASS).glob("*.wav"))
    frames = read_clips(noise_paths).reshape(len(noise_paths), -1, 250) * np.hanning(250)
    spectra = np.log((np.abs(np.fft.rfft(frames)) ** 2).mean(axis=1) + 1e-14)
    recordings = KMeans(RECORDING_COUNT, n_init=10, random_state=0).fit_predict(
        spectra - spectra.mean(axis=1, keepdims=True)
    )
    is_held_out = np.isin(recordings, random.permutation(RECORDING_COUNT)[:TEST_RECORDING_COUNT])
    parts = dict.fromkeys(np.array(noise_paths)[~is_held_out], "train")
    test_count = round(TEST_SPEAKER_FRACTION * len(noise_paths))
    parts |= dict.fromkeys(random.permutation(np.array(noise_paths)[is_held_out])[:test_count], "test")
    speakers = {
        path: path.name.partition("_nohash")[0][-8:]
        for path in sorted(source.glob("*/*.wav"))
        if path.parent.name != NOISE_CLASS
    }
    names = random.permutation(sorted(set(speakers.values())))
    test_speakers = set(names[: round(TEST_SPEAKER_FRACTION * len(names))])
    parts |= {path: "test" if speaker in test_speakers else "train" for path, speaker in speakers.items()}
    for path, part in parts.items():
        (destination := directory / part / path.parent.name).mkdir(parents=True, exist_ok=True)
        if not (destination / path.name).exists():
            shutil.copy(path, destination)


def make_recording(clips, labels, noise, random):
    """Return words and other words at random times over continuous noise, and the words' times and labels."""
    rows = np.concatenate(
        [
            random.permutation(np.flatnonzero(~np.isin(labels, (NOISE_CLASS, OTHER_CLASS))))[:WORD_COUNT],
            random.permutation(np.flatnonzero(labels == OTHER_CLASS))[:OTHER_WORD_COUNT],
        ]
    )
    slot = RECORDING_SECONDS * RATE // len(rows)
    starts = random.permutation(len(rows)) * slot + random.integers(
        RATE // 2, slot - 3 * RATE // 2, len(rows)
    )
    level = np.median(clips[rows].std(axis=1)) * 10 ** (-RECORDING_SNR_DB / 20)
    sound = level * noise[random.integers(len(noise), size=RECORDING_SECONDS)].ravel()
    for row, start in zip(rows, starts, strict=True):
        sound[start : start + RATE] += clips[row]
    return sound.clip(-1, 1), starts[:WORD_COUNT] / RATE + 0.5, labels[rows[:WORD_COUNT]]


def detect_events(model, path):
    """Return the rows that `predict --events` prints, its wall time and its CPU time."""
    started, cpu_before = time.perf_counter(), sum(os.times()[2:4])
    printed = subprocess.check_output([*EDGENAS, "predict", model, path, "--events"], text=True)
    return pd.read_csv(io.StringIO(printed)), time.perf_counter() - started, sum(os.times()[2:4]) - cpu_before


def measure_keywords(data, out, seed, time_options):
    random, directory, run = (
        np.random.default_rng(seed),
        out / f"keywords-data-{seed}",
        out / f"keywords-{seed}",
    )
    split_keywords(data / "keywords", directory, random)
    options = ["--max-size", "50KB", "--int8", "--seed", seed, *(time_options or ["--time", "3m"])]
    result = result_of(run, "search", directory, *options)
    paths = sorted(directory.glob("test/*/*.wav"))
    clips, labels = read_clips(paths), np.array([path.parent.name for path in paths])
    noise = clips[(labels == NOISE_CLASS) & clips.any(axis=1)]
    noise /= noise.std(axis=1, keepdims=True)
    scaled_noise = noise[random.integers(len(noise), size=len(clips))] * clips.std(axis=1, keepdims=True)
    noisy_scores = [
        np.mean(edgenas.predict(run, clips + scaled_noise * 10 ** (-snr_db / 20)).predictions == labels)
        for snr_db in SNRS_DB
    ]

    sound, times, words = make_recording(clips, labels, noise, random)
    soundfile.write(path := out / "recording.wav", sound, RATE)
    events = detect_events(run, path)[0]
    is_match = (np.abs(events["time"].to_numpy()[:, None] - times) <= MAX_TIME_ERROR_SECONDS) & (
        events["prediction"].to_numpy()[:, None] == words
    )
    found_count = is_match.any(axis=0).sum()
    soundfile.write(path, np.tile(sound, 3600 // RECORDING_SECONDS), RATE)
    _, seconds, cpu_seconds = detect_events(run, path)
    path.unlink()
    print_row(
        seed,
        *(f"{score:.1%}" for score in (result["test_score"], *noisy_scores)),
        f"{result['macs'] / 1e6:.2f}M",
        f"{found_count} of {WORD_COUNT}",
        len(events) - found_count,
        f"{3600 / seconds:.0f}x ({3600 / cpu_seconds:.0f}x)",
        f"`{result['architecture']}`",
    )


def measure_bearings(data, out, seed, time_options):
    options = ["--window", 2048, "--seed", seed, *time_options]
    result = result_of(out / f"bearings-{seed}", "search", data / "bearings", *options)
    scores = (f"{result[name]:.1%}" for name in ("validation_score", "test_score"))
    print_row(seed, *scores, f"{result['macs']:,}", f"{result['seconds']:.0f}", f"`{result['architecture']}`")


def main():
    parser = arguments_for(__doc__, out="field")
    parser.add_argument(
        "--only", nargs="+", choices=("keywords", "bearings"), default=("keywords", "bearings")
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--time", help="of each search. Default: 3m for keywords, and the default for bearings"
    )
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    time_options = ["--time", arguments.time] if arguments.time else []
    if "keywords" in arguments.only:
        snrs = (f"{snr_db} dB" for snr_db in SNRS_DB)
        speed = "An hour, times real time (by CPU time)"
        print_header("Seed", "Clean", *snrs, "MACs", "Words found", "False events", speed, "Network")
        for seed in seeds:
            measure_keywords(arguments.data, arguments.out, seed, time_options)
    if "bearings" in arguments.only:
        print_header("Seed", "Validation", "Test", "MACs", "Seconds", "Network")
        for seed in seeds:
            measure_bearings(arguments.data, arguments.out, seed, time_options)


if __name__ == "__main__":
    main()
