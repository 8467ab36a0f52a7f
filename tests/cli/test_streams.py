"""`predict --hop` and `predict --events` on recordings whose content is known."""

import gzip
import io
import json
import tracemalloc
from itertools import chain

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

import edgenas
from edgenas.cli.main import cli
from edgenas.data.signals import log_streams, stream_sources
from edgenas.data.signals.detection import EventDetector
from edgenas.specs import AudioSpec, ModelSpec
from edgenas.tasks.classification import Classification
from tests.recordings import BEEPS, CLIP_SAMPLES, EVENTS, RATE, RECORDING, write_clips
from tests.samples import blobs


def make_log(row_count=6000):
    """Rows 1000 to 2000 of every 3000 shake, at 50 rows a second."""
    steps, random = np.arange(row_count), np.random.default_rng(0)
    is_shaking = steps // 1000 % 3 == 1
    values = random.normal(0, 0.1, (row_count, 2)) + (is_shaking * np.sin(steps / 2))[:, None] + [0, 9.8]
    log = pd.DataFrame({"time_ms": 5000 + 20 * steps, "x": values[:, 0], "y": values[:, 1]}).round(4)
    return log.assign(label=np.where(is_shaking, "shake", "idle"))


@pytest.fixture(scope="module")
def audio_model(tmp_path_factory):
    root = tmp_path_factory.mktemp("audio")
    write_clips(root / "clips")
    return edgenas.train(root / "clips", "conv(8) gmp", root / "run", epochs=25, split="random").model_path


@pytest.fixture(scope="module")
def sensor_model(tmp_path_factory):
    run = tmp_path_factory.mktemp("sensor") / "run"
    return edgenas.train(make_log(18_000), "conv(8) gap", run, window=40, epochs=3).model_path


def run_command(capsys, *arguments):
    cli(["predict", *map(str, arguments)], standalone_mode=False)
    return capsys.readouterr().out


def assert_events(found, expected, tolerance):
    assert found.predictions.tolist() == [label for _, label in expected]
    np.testing.assert_allclose(found.times, [time for time, _ in expected], atol=tolerance)


@pytest.mark.parametrize("hop", [800, 5000])
def test_each_window_is_predicted_as_its_clip_is(audio_model, hop, monkeypatch):
    monkeypatch.setattr(stream_sources, "BLOCK_VALUES", 2777)
    starts = np.arange(0, len(RECORDING) - CLIP_SAMPLES + 1, hop)
    expected = edgenas.predict(audio_model, np.stack([RECORDING[each:][:CLIP_SAMPLES] for each in starts]))
    found = edgenas.predict(audio_model, RECORDING, hop=hop / RATE)
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-6)
    np.testing.assert_allclose(found.times, (starts + CLIP_SAMPLES / 2) / RATE)


@pytest.mark.parametrize("rate", [RATE, 22_050])
def test_each_event_of_a_sound_file_is_printed_once(audio_model, rate, tmp_path, capsys):
    soundfile.write(tmp_path / "long.flac", soxr.resample(RECORDING, RATE, rate)[:, None].repeat(2, 1), rate)
    rows = pd.read_csv(io.StringIO(run_command(capsys, audio_model, tmp_path / "long.flac", "--events")))
    assert list(rows)[:3] == ["input", "time", "prediction"] and set(rows["input"]) == {
        f"{tmp_path}/long.flac"
    }
    assert rows["prediction"].tolist() == [label for _, label in EVENTS]
    np.testing.assert_allclose(rows["time"], [time for time, _ in EVENTS], atol=0.1)
    lines = run_command(
        capsys, audio_model, tmp_path, "--events", "--json", "--background", "noise"
    ).splitlines()
    assert [json.loads(line)["time"] for line in lines] == rows["time"].tolist()


def test_a_recording_without_events_prints_the_header(audio_model, tmp_path, capsys):
    soundfile.write(tmp_path / "quiet.wav", RECORDING[:3000], RATE)
    printed = run_command(capsys, audio_model, tmp_path / "quiet.wav", "--events")
    assert printed == "input,time,prediction,duration,p(high),p(low),p(noise)\n"
    assert len(edgenas.predict(audio_model, tmp_path / "quiet.wav", hop="0.1s").times) == 1


def test_events_of_an_endless_source_arrive_in_constant_memory(audio_model):
    def repeat_recording():
        while True:
            yield from np.split(RECORDING, 4)

    batches, peaks = edgenas.predict_batches(audio_model, repeat_recording(), events=True), []
    times = next(batches).times.tolist()
    tracemalloc.start()
    for seconds in (16, 160):
        while times[-1] < seconds:
            times += next(batches).times.tolist()
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0] and sum(time < 160 for time in times) == 20 * len(EVENTS)


@pytest.mark.parametrize("form", ["csv", "gzip", "utf-16", "parquet", "headerless", "falling", "frame"])
def test_a_log_in_chunks_gives_the_windows_of_the_whole_log(sensor_model, form, tmp_path, monkeypatch):
    monkeypatch.setattr(log_streams, "CHUNK_BYTES", 30_000)
    monkeypatch.setattr(log_streams, "BLOCK_VALUES", 4000)
    log = make_log().drop(range(2500, 2613))
    text, path = log[:: -1 if form == "falling" else 1].to_csv(index=False, header=form != "headerless"), None
    if form == "parquet":
        log.to_parquet(path := tmp_path / "log.parquet", index=False)
    elif form == "gzip":
        (path := tmp_path / "log.csv.gz").write_bytes(gzip.compress(f"Logger 7\n\n{text}".encode()))
    elif form != "frame":
        (path := tmp_path / "log.csv").write_text(
            text, "utf-16" if form == "utf-16" else None, newline="\r\n"
        )
    expected, found = (
        edgenas.predict(sensor_model, log),
        edgenas.predict(sensor_model, path or log, hop="0.4s"),
    )
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-6)
    assert found.times[[0, 124]].tolist() == pytest.approx([0.4, 0.02 * (2613 + 20)])


def test_events_of_a_log_are_timed_in_seconds(sensor_model, caplog):
    log, expected = make_log(), [(30, "shake"), (90, "shake")]
    assert_events(found := edgenas.predict(sensor_model, log, events=True), expected, 0.3)
    np.testing.assert_allclose(found.durations, 20, atol=0.8)
    doubled = log.loc[log.index.repeat(2)].assign(time_ms=np.arange(12_000) * 10)
    assert_events(edgenas.predict(sensor_model, doubled, events=True), expected, 0.3)
    values = log[["x", "y"]].to_numpy()
    assert_events(edgenas.predict(sensor_model, values.T, events=True, sample_rate=50), expected, 0.3)
    assert not caplog.text
    assert_events(edgenas.predict(sensor_model, values, events=True), [(1500, "shake"), (4500, "shake")], 15)
    assert "`time` counts rows" in caplog.text
    assert edgenas.predict(sensor_model, log, events=True, background=[]).predictions.tolist() == [
        *("idle", "shake", "idle", "shake", "idle")
    ]


@pytest.mark.parametrize(("cell", "message"), [("oops", "row 4002, column 'x'"), ('"', "row 4002:")])
def test_an_error_in_a_later_chunk_names_its_row(sensor_model, cell, message, tmp_path, monkeypatch):
    monkeypatch.setattr(log_streams, "CHUNK_BYTES", 30_000)
    lines = make_log().to_csv(index=False).splitlines()
    lines[4001] = f"85000,{cell},9.8,shake"
    (tmp_path / "log.csv").write_text("\n".join(lines))
    with pytest.raises(edgenas.InputError, match=message):
        edgenas.predict(sensor_model, tmp_path / "log.csv", events=True)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (RECORDING, {"hop": "soon"}, "is not a hop"),
        (RECORDING, {"hop": 1600}, "as in 200ms"),
        (RECORDING, {"threshold": 0.5}, "only with --events"),
        (RECORDING, {"events": True, "threshold": 2}, "must be a probability"),
        (RECORDING, {"events": True, "background": "nois"}, "noise"),
        (RECORDING, {"events": True, "background": ["noise", *BEEPS]}, "leaves no event"),
        (RECORDING.astype(int), {"events": True}, "floats from -1 to 1"),
        (RECORDING.reshape(4, -1), {"events": True}, "samples x 1"),
        (np.append(RECORDING, np.float32("nan")), {"events": True}, "nan at index 64000"),
        (make_log(100), {"events": True}, "takes audio data"),
    ],
)
def test_bad_input_is_refused(audio_model, source, options, message):
    with pytest.raises(edgenas.InputError, match=message):
        edgenas.predict(audio_model, source, **options)


def test_a_table_model_has_no_windows(tmp_path):
    run = edgenas.train(blobs(), "linear", tmp_path / "run", epochs=1)
    with pytest.raises(edgenas.InputError, match="audio or sensor"):
        edgenas.predict(run.model_path, blobs()[0], events=True)


@pytest.mark.parametrize(
    ("windows", "expected"),
    [
        ("....a....", []),
        ("..aaaa.aa........aaa", [("a", 5), ("a", 18)]),
        ("..bbaaaaaa....", [("a", 6.5)]),
        ("aaaaaaaaabbaaaaaaaaa", [("a", 9.5)]),
        ("aaaaaaaaaabbbbbbbbbb", [("a", 4.5), ("b", 14.5)]),
    ],
)
@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_events_are_smoothed_merged_and_suppressed(windows, expected, batch_size):
    spec = ModelSpec(AudioSpec(800, 8000, 256, 128, 32), Classification("accuracy", labels=tuple(".ab")))
    outputs, times = np.eye(3)[[".ab".index(each) for each in windows]], np.arange(len(windows))
    batches = [(times[each:][:batch_size], outputs[each:][:batch_size]) for each in times[::batch_size]]
    events = chain(*EventDetector(spec, 100, (".",), 0.6).detect_events(batches))
    assert [(".ab"[event.label_index], event.time) for event in events] == expected
