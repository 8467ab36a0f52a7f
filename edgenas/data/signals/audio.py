"""Sound files."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
import soundfile

from edgenas.data.dataset import InferredOption
from edgenas.data.options import DataOptions
from edgenas.data.signals.bandwidth import DEFAULT_RATE, choose_sample_rate
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError
from edgenas.specs import AudioSpec

_LONG_FACTOR = 4
_COMMON_BANDWIDTH = 0.85
_MAX_PROBED_SECONDS = 2
_MIN_CLIPS = 40
MAX_CLIP_SECONDS = 10
_LENGTH_QUANTILE = 0.97
_FRAME_SECONDS = 0.028
_MIN_FRAMES = 8
# For anomalies, longer files are cut into clips, of which each class gets up to this many.
_MAX_WHOLE_ANOMALY_SECONDS, _ANOMALY_CLIP_SECONDS, _MAX_ANOMALY_CLIPS = 12, 1.0, 4000


def describe_sound_files(
    paths: Sequence[str], labels: np.ndarray, options: DataOptions
) -> tuple[AudioSpec, list[str], list[InferredOption]]:
    """Also return the classes whose files are long recordings, which `list_clips` cuts."""
    # Damaged files are named together, when all are decoded.
    headers = {row: header for row, path in enumerate(paths) if (header := _read_header(path))}
    if not headers:
        return _describe_clips(DEFAULT_RATE, [1.0]), [], []
    rates, seconds = [rate for rate, _ in headers.values()], [length for _, length in headers.values()]
    if options.is_format_1:
        return _describe_clips(min(DEFAULT_RATE, sorted(rates)[len(rates) // 2]), seconds), [], []
    paths, labels, lengths = [paths[row] for row in headers], labels[list(headers)], np.array(seconds)
    medians = {label: np.median(lengths[labels == label]) for label in np.unique(labels).tolist()}
    # The usual length is that of most files or, where long recordings are the most, of the shortest class.
    usual = np.median(lengths) if np.median(lengths) <= MAX_CLIP_SECONDS else min(medians.values())
    long_classes = [
        label for label, median in medians.items() if median > _LONG_FACTOR * usual and isinstance(label, str)
    ]
    seconds = lengths[lengths <= _LONG_FACTOR * usual].tolist()
    rate, lowest, notes = options.sample_rate or min(rates), min(rates), []
    if options.is_anomaly_task:
        # Labelled anomalies are test data, and must not choose the rate.
        rate = options.sample_rate or min(rate, DEFAULT_RATE)
        if np.median(lengths) > _MAX_WHOLE_ANOMALY_SECONDS:
            seconds, long_classes = [_ANOMALY_CLIP_SECONDS], list(medians)
    if rate > DEFAULT_RATE and not options.sample_rate:
        probed = _describe_clips(rate, np.minimum(seconds, _MAX_PROBED_SECONDS).tolist())
        with suppress(InputError):
            rate = choose_sample_rate([decode_clip(path, probed) for path in paths], rate, labels)
        why = (
            "the lowest that keeps where the labels differ"
            if rate > DEFAULT_RATE
            else "higher ones add little"
        )
        notes.append(InferredOption("sample rate", f"{rate} Hz of {lowest}: {why}", "--sample-rate"))
    audio = _describe_clips(rate, seconds)
    if len(set(rates)) > 1 and rate >= _COMMON_BANDWIDTH * lowest:
        # The resampler's roll-off would tell the rates apart too, so the bands end below it.
        audio = replace(audio, max_hertz=_COMMON_BANDWIDTH * min(lowest, rate) / 2)
    if len(set(rates)) > 1:
        listed = format_truncated_list(sorted(set(rates)))
        mixed = f"{listed} Hz; all are limited to {audio.max_hertz or rate / 2:g} Hz"
        notes.append(InferredOption("mixed sample rates", mixed, "--sample-rate"))
    if long_classes:
        notes.append(
            InferredOption("cut into clips", f"the long recordings of {format_truncated_list(long_classes)}")
        )
    return audio, long_classes, notes


def _describe_clips(rate: int, seconds: Sequence[float]) -> AudioSpec:
    window = max(32, 2 ** round(math.log2(_FRAME_SECONDS * rate)))
    length = round(min(float(np.quantile(seconds, _LENGTH_QUANTILE)), MAX_CLIP_SECONDS) * rate)
    samples = max(length, window * (_MIN_FRAMES + 1) // 2)
    mels = 40 if window >= 512 else min(32, window // 4)
    return AudioSpec(samples, rate, window, window // 2, mels)


def list_clips(
    paths: list[str], labels: np.ndarray, long_classes: list[str], audio: AudioSpec, is_anomaly_task: bool
) -> tuple[np.ndarray, list[str | tuple[str, float]]]:
    """Return each clip's file index, and its path with its start. No class gets more than the largest has."""
    sizes, clip_seconds = Counter(labels.tolist()), audio.samples / audio.sample_rate
    max_count = max(_MAX_ANOMALY_CLIPS if is_anomaly_task else _MIN_CLIPS, *sizes.values())
    rows, items = [], list[str | tuple[str, float]]()
    for row, (path, label) in enumerate(zip(paths, labels.tolist(), strict=True)):
        header = _read_header(path) if label in long_classes else None
        count = min(int(header[1] / clip_seconds), -(-max_count // sizes[label])) if header else 1
        starts = np.linspace(0, header[1] - clip_seconds, count).tolist() if header and count > 1 else []
        items += [(path, start) for start in starts] or [path]
        rows += [row] * max(1, len(starts))
    return np.array(rows), items


def decode_clip(path: str, spec: AudioSpec, start_seconds: float | None = None) -> np.ndarray:
    """Return the middle of the file, or its clip from `start_seconds`, in one channel at the model's rate."""
    with open_sound(path) as sound:
        rate = sound.samplerate
        expected = math.ceil(spec.samples * rate / spec.sample_rate)
        if sound.frames > expected:
            sound.seek((sound.frames - expected) // 2 if start_seconds is None else int(start_seconds * rate))
        wave = sound.read(expected, "float32", always_2d=True).mean(axis=1)
    if not np.isfinite(wave).all():
        raise InputError(f"{path} (samples that are not finite)")
    if rate != spec.sample_rate:
        import soxr

        wave = soxr.resample(wave, rate, spec.sample_rate)
    return fit_to_length(wave.clip(-1, 1), spec.samples)


def fit_to_length(waves: np.ndarray, samples: int) -> np.ndarray:
    """Cropped, or padded with silence, equally at both ends of the last axis."""
    kept = min(samples, waves.shape[-1])
    start, padding = (waves.shape[-1] - kept) // 2, (samples - kept) // 2
    clips = np.zeros((*waves.shape[:-1], samples), np.float32)
    clips[..., padding : padding + kept] = waves[..., start : start + kept]
    return clips


def _read_header(path: str) -> tuple[int, float] | None:
    """Return the sample rate and the seconds."""
    with suppress(InputError), open_sound(path) as sound:
        return sound.samplerate, sound.frames / sound.samplerate
    return None


@contextmanager
def open_sound(path: str) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(path) as sound:
            if not sound.frames:
                raise InputError(f"{path} (no sound)")
            yield sound
    except soundfile.LibsndfileError as error:
        raise InputError(f"{path} ({error.error_string})") from error
