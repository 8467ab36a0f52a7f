"""Beeps over noise: as clips in class directories, and as one recording."""

import numpy as np
import soundfile

RATE, CLIP_SAMPLES = 8000, 4000
BEEPS = {"low": 500, "high": 1500}
EVENTS = [(1.0, "low"), (2.5, "high"), (3.3, "high"), (6.0, "low")]


def make_sound(seconds, events, random):
    sound = random.normal(0, 0.01, round(seconds * RATE))
    for time, label in events:
        beep = 0.3 * np.hanning(1600) * np.sin(2 * np.pi * BEEPS[label] * np.arange(1600) / RATE)
        sound[round(time * RATE) - 800 :][:1600] += beep
    return sound.astype(np.float32)


RECORDING = make_sound(8, EVENTS, np.random.default_rng(1))


def write_clips(directory):
    random = np.random.default_rng(0)
    for label in (*BEEPS, "noise"):
        (directory / label).mkdir(parents=True)
        for index in range(40):
            events = [(random.uniform(0.15, 0.35), label)] * (label in BEEPS)
            soundfile.write(directory / label / f"{index}.wav", make_sound(0.5, events, random), RATE)
    return directory
