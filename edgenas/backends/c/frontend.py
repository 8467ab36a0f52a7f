"""The constants of the C front ends, which turn one raw input into the network's quantized features."""

import numpy as np

from edgenas.architecture import frontend, spectrum
from edgenas.backends.c.program import Tensor
from edgenas.specs import AudioSpec, ImageSpec, InputSpec, SensorSpec, SignalSpec, TableSpec

# The peak of each frame is scaled to this, which keeps every complex value of the FFT within int16.
_FRAME_PEAK = 23000
# Logarithms are to base 2, with this many steps to the octave.
_LOG_STEPS = 128


def get_frontend_name(input_spec: InputSpec) -> str:
    """Return the name of the template, and of the cost model's features. Any spectrum is "audio"."""
    if isinstance(input_spec, TableSpec):
        return "table"
    return (
        "audio"
        if frontend.get_spectrum(input_spec)
        else "pixels"
        if input_spec.dtype == "uint8"
        else "floats"
    )


def count_scratch_bytes(input_spec: InputSpec) -> int:
    """For the FFT's values, the bins' powers, the logarithms, and a sensor's standardized frame."""
    if not (sizes := frontend.get_spectrum(input_spec)):
        return 0
    held_frame_count = frontend.count_frames(input_spec) if frontend.is_clip_normalized(input_spec) else 1
    return 4 * sizes.frame * (1 + isinstance(input_spec, SensorSpec)) + 2 * (
        sizes.bands * held_frame_count + 1
    )


def describe_frontend(input_spec: InputSpec, features: Tensor) -> dict[str, object]:
    match input_spec:
        case TableSpec():
            return _describe_table(input_spec, features)
        case ImageSpec():
            return _describe_standardization(input_spec, features)
    if not input_spec.spectrum:
        return _describe_standardization(frontend.to_sensor_spec(input_spec), features)
    if frontend.is_clip_normalized(input_spec):
        return _describe_spectrum(input_spec) | _describe_normalization(features)
    return _describe_spectrum(input_spec) | _describe_frame_features(input_spec, features)


def _quantize(values: np.ndarray | float, features: Tensor) -> np.ndarray:
    return np.clip(np.round(np.divide(values, features.scale)) + features.zero, 0, 255).astype(np.int64)


def _describe_standardization(input_spec: ImageSpec | SensorSpec, features: Tensor) -> dict[str, object]:
    mean, std = (
        np.broadcast_to(each, features.channels).astype(float) for each in (input_spec.mean, input_spec.std)
    )
    limit = input_spec.limit or np.inf
    if input_spec.dtype == "uint8":
        standardized = (np.arange(256) - mean[:, None]) / std[:, None]
        return {"levels": _quantize(standardized.clip(-limit, limit), features)}
    lowest, highest = _quantize(np.array([-limit, limit]), features)
    is_planar = isinstance(input_spec, SensorSpec)
    return {
        "means": mean.astype(np.float32),
        "gains": (1 / (std * features.scale)).astype(np.float32),
        "lowest": lowest,
        "highest": highest,
        "channel_step": features.pixel_count if is_planar else 1,
        "pixel_step": 1 if is_planar else features.channels,
    }


def _describe_table(table: TableSpec, features: Tensor) -> dict[str, object]:
    layout = frontend.get_table_layout(table)
    numbers = [
        (index, *np.float32([table.columns[index].center, 1 / scale, limit**-2]))
        for index, scale, limit in zip(layout.numbers, layout.scales, layout.limits, strict=True)
    ]
    return {
        "offsets": [column.offset for column in table.columns] if table.dtype == "float64" else None,
        "numbers": numbers,
        "flagged": layout.flagged,
        "categories": [
            (index, len(table.columns[index].categories)) for index in dict.fromkeys(layout.category_columns)
        ],
        "hard_limit": np.float32(frontend.HARD_LIMIT),
        "gain": np.float32(1 / features.scale),
        "one": _quantize(1.0, features),
    }


def _describe_spectrum(signal: SignalSpec) -> dict[str, object]:
    assert signal.spectrum
    frame, edges = signal.spectrum.frame, spectrum.compute_band_edges(signal).astype(float)
    size = frame // 2
    bins = np.arange(size)
    # Between two edges, one band rises as the band before it falls.
    rising = np.interp(bins, edges, np.arange(len(edges))) % 1
    angles = 2 * np.pi * np.arange(3 * frame // 4) / frame
    bit_count, power_gain = size.bit_length() - 1, 1.0
    if not frontend.is_clip_normalized(signal):
        level = signal.level if isinstance(signal, AudioSpec) and signal.level else 1
        power_gain = (spectrum.compute_window(frame).max() / level) ** 2
    return {
        "size": size,
        "hann": np.float32(0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size + 1) / frame)),
        "peak": np.float32(_FRAME_PEAK),
        "twiddles": np.round(32767 * np.stack([np.cos(angles), np.sin(angles)], axis=1)).astype(int).ravel(),
        "reversed": [int(f"{index:0{bit_count}b}"[::-1], 2) for index in bins],
        "stage_sizes": [size >> bits for bits in range(0, bit_count - 1, 2)],
        "has_radix_2": bit_count % 2,
        "edges": np.ceil(edges).astype(int).clip(max=size),
        "rising": np.round(rising * 256).astype(int).clip(max=255),
        "log_table": np.round(_LOG_STEPS * np.log2(1 + (np.arange(128) + 0.5) / 128)).astype(int),
        # The spectrum is scaled by peak / window and the filters by 256. A float's exponent is biased by 127.
        "log_offset": round(_LOG_STEPS * (np.log2(power_gain * (frame / _FRAME_PEAK) ** 2) - 8 - 2 * 127)),
        "log_sums": np.round(_LOG_STEPS * np.log2(1 + 2 ** -((np.arange(64) + 0.5) / 8))).astype(int),
        "is_clip_normalized": frontend.is_clip_normalized(signal),
    }


def _describe_frame_features(signal: SignalSpec, features: Tensor) -> dict[str, object]:
    sensor = frontend.to_sensor_spec(signal)
    levels_per_step = spectrum.LOG_SCALE * np.log(2) / _LOG_STEPS / features.scale
    # Logarithms have 16 bits, so the product of one and this multiplier fits 31.
    shift = int(np.clip(14 - np.ceil(np.log2(levels_per_step)), 1, 20))
    return {
        "means": np.broadcast_to(np.float32(sensor.mean), sensor.channels),
        "gains": np.broadcast_to(1 / np.float32(sensor.std), sensor.channels),
        "limit": sensor.limit and np.float32(sensor.limit),
        "relative_floor": round(_LOG_STEPS * np.log2(spectrum.RELATIVE_FLOOR)),
        "absolute_floor": round(_LOG_STEPS * np.log2(spectrum.ABSOLUTE_FLOOR)),
        "level_multiplier": min(round(levels_per_step * 2**shift), 2**14),
        "level_shift": shift,
    }


def _describe_normalization(features: Tensor) -> dict[str, object]:
    """The table has 32 entries to the octave, from the loudest cell down to where the floor hides a cell."""
    octaves = (np.arange(32 * round(6 - np.log2(frontend.MEL_FLOOR))) + 0.375) / 32
    values = np.log(2**-octaves + frontend.MEL_FLOOR) * frontend.MEL_SCALE + frontend.MEL_SHIFT
    return {
        "levels": _quantize(values, features),
        "silence": round(_LOG_STEPS * np.log2(frontend.SILENCE)),
    }
