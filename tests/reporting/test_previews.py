import base64
import io
from dataclasses import replace

import numpy as np
import soundfile
from PIL import Image

from edgenas.reporting.previews import MAX_AUDIO_BYTES, SamplePreviews
from edgenas.specs import AudioSpec, SensorSpec
from tests.reporting import runs


def decode_data_url(url):
    return io.BytesIO(base64.b64decode(url.partition(",")[2]))


def test_a_dark_image_of_format_1_is_stretched_and_a_blank_one_is_kept():
    predictions = runs.make_predictions(10, channels=1)
    images = predictions.worst_images % 17
    images[1] = 9
    previews = SamplePreviews(replace(predictions, worst_images=images), None)
    dark, blank = (
        Image.open(decode_data_url(previews.encode_image(row))) for row in predictions.worst_rows[:2]
    )
    assert (dark.getextrema(), blank.getextrema()) == ((0, 255), (9, 9))
    assert previews.describe_source(7) == "Test sample 7"


def test_long_clips_are_playable_up_to_the_size_limit():
    spec = AudioSpec(160_000, 16_000, 512, 256, 40)
    predictions = runs.add_samples(runs.regression(), spec).predictions
    previews = SamplePreviews(predictions, spec)
    urls = [previews.encode_audio(row) for row in predictions.worst_rows]
    assert [url is not None for url in urls] == [index < MAX_AUDIO_BYTES // 320_000 for index in range(24)]
    clip, sample_rate = soundfile.read(decode_data_url(urls[1]))
    expected = predictions.worst_signals[1]
    np.testing.assert_allclose(clip, 0.9 * expected / np.abs(expected).max(), atol=1e-4)
    assert sample_rate == 16_000


def test_the_plot_of_a_long_window_keeps_a_spike_and_centers_a_constant_channel():
    spec = SensorSpec(2, 5000, (), ())
    predictions = runs.add_samples(runs.regression(), spec).predictions
    signals = np.zeros_like(predictions.worst_signals)
    signals[0, 0, 1234] = 3
    previews = SamplePreviews(replace(predictions, worst_signals=signals), spec)
    plots = previews.make_plots(predictions.worst_rows[0])
    assert [plot.value_range for plot in plots] == ["0 to 3", "0 to 0"]
    assert [{int(point.partition(",")[2]) for point in plot.points.split()} for plot in plots] == [
        {5, 95},
        {50},
    ]
