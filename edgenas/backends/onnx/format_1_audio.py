"""The audio front end of format 1. An int8 model of that format verifies only against these operators."""

import numpy as np

from edgenas.architecture import frontend
from edgenas.architecture.spectrum import compute_band_edges
from edgenas.backends.onnx.builder import Builder
from edgenas.specs import AudioSpec


def write_clip_normalized_log_mel(op: Builder, x: str, audio: AudioSpec) -> str:
    bins, frames = audio.window // 2, frontend.get_feature_shape(audio)[1]
    if audio.window == 2 * audio.hop:
        # Two shifted views make the frames without gathering one sample at a time.
        halves = [
            op.reshape(
                op("Slice", x, *map(op.add_integers, ([start], [start + frames * audio.hop], [1]))),
                frames,
                audio.hop,
            )
            for start in (0, audio.hop)
        ]
        framed = op("Concat", *halves, axis=2)
    else:
        starts = op(
            "Range", op.add_integers(0), op.add_integers(frames * audio.hop), op.add_integers(audio.hop)
        )
        offsets = op("Range", op.add_integers(0), op.add_integers(audio.window), op.add_integers(1))
        framed = op("Gather", x, op("Add", op("Unsqueeze", starts, op.add_integers([1])), offsets), axis=1)
    real, imaginary = (op("MatMul", framed, basis) for basis in _write_dft_bases(op, audio.window))
    power = op("Add", op("Mul", real, real), op("Mul", imaginary, imaginary))
    mel = op(
        "Transpose",
        op("MatMul", power, _write_mel_filters(op, compute_band_edges(audio), bins)),
        perm=[0, 2, 1],
    )
    mel = op.reshape(mel, audio.mels, 1, frames)
    max_power = op("GlobalMaxPool", op.reshape(mel, 1, audio.mels, frames))
    relative = op("Div", mel, op("Add", max_power, op.add_constant(frontend.SILENCE)))
    logarithm = op("Log", op("Add", relative, op.add_constant(frontend.MEL_FLOOR)))
    return op(
        "Add", op("Mul", logarithm, op.add_constant(frontend.MEL_SCALE)), op.add_constant(frontend.MEL_SHIFT)
    )


def _write_range(op: Builder, count: int) -> str:
    return op("Range", op.add_constant(0), op.add_constant(count), op.add_constant(1))


def _write_dft_bases(op: Builder, window: int) -> list[str]:
    """Hann-windowed cosines and sines. The runtime computes them on loading, which keeps the file small."""
    angular_step = op.add_constant(2 * np.pi / window)
    times = op("Unsqueeze", _write_range(op, window), op.add_integers([1]))
    half = op.add_constant(0.5)
    hann = op("Sub", half, op("Mul", half, op("Cos", op("Mul", times, angular_step))))
    phase = op("Mod", op("Mul", times, _write_range(op, window // 2)), op.add_constant(window), fmod=1)
    angle = op("Mul", phase, angular_step)
    return [op("Mul", hann, op(wave, angle)) for wave in ("Cos", "Sin")]


def _write_mel_filters(op: Builder, edges: np.ndarray, bins: int) -> str:
    position = op("Unsqueeze", _write_range(op, bins), op.add_integers([1]))
    lower_slope, upper_slope = (
        op("Div", op("Sub", position, op.add_constant(edge)), op.add_constant(edges[1:-1] - edge))
        for edge in (edges[:-2], edges[2:])
    )
    return op("Relu", op("Min", lower_slope, upper_slope))
