"""Log band powers in plain ONNX operators. Every table is stored, and none is computed on loading.

Frames are the last axis throughout, so that each step is one long product or one long loop.
"""

import numpy as np

from edgenas.architecture import spectrum
from edgenas.architecture.frontend import to_sensor_spec
from edgenas.backends.onnx.builder import Builder
from edgenas.specs import SignalSpec, Spectrum


def write_spectrum(op: Builder, x: str, signal: SignalSpec, gain: float = 1.0) -> str:
    """`x` times `gain` is the standardized signal, with the samples on its last axis."""
    assert signal.spectrum
    plan, (channel_count, length) = spectrum.plan_spectrum(signal), to_sensor_spec(signal).shape
    frame_count = signal.spectrum.count_frames(length)

    def reshape(x: str, *shape: int) -> str:
        """Channels, and the outputs of earlier stages, are folded into the batch."""
        return op("Reshape", x, op.add_integers([-1, *shape]))

    def multiply_left(matrix: np.ndarray, x: str, column_count: int) -> str:
        return op("MatMul", op.add_constant(matrix), reshape(x, matrix.shape[1], column_count))

    x = _write_frames(op, x if signal.kind == "audio" else reshape(x, length), signal.spectrum, frame_count)
    x = op("Transpose", op("Mul", x, op.add_constant(gain * plan.window)), perm=[0, 2, 1])
    remaining = signal.spectrum.frame
    for stage in plan.stages:
        remaining //= stage.radix
        x = multiply_left(stage.matrix, x, remaining * frame_count)
        if stage.cosines is not None and stage.sines is not None:
            swapped = multiply_left(np.array([[0, 1], [-1, 0]]), x, remaining * frame_count)
            terms = [
                op("Mul", reshape(values, len(factors), 2, remaining, frame_count), op.add_constant(factors))
                for values, factors in ((x, stage.cosines), (swapped, stage.sines))
            ]
            x = op("Add", *terms)
    powers = multiply_left(np.ones((1, 2)), op("Mul", x, x), plan.stages[-1].radix * frame_count)
    powers = reshape(powers, plan.value_count // 2, 1, frame_count)
    groups = [
        op(
            "Conv",
            op("Gather", powers, op.add_constant(group.indices.ravel(), np.int32), axis=1),
            op.add_constant(group.weights[:, :, None, None]),
            group=len(group.weights),
            kernel_shape=[1, 1],
        )
        for group in plan.groups
    ]
    bands = op("Concat", *groups, axis=1) if len(groups) > 1 else groups[0]
    # The floors are negated and subtracted: OpenCV 5 fuses a Conv with an Add, and then cannot broadcast.
    floor_weights = op.add_constant(np.full((1, signal.spectrum.bands, 1, 1), -spectrum.RELATIVE_FLOOR))
    floors = op(
        "Conv", bands, floor_weights, op.add_constant([-spectrum.ABSOLUTE_FLOOR]), kernel_shape=[1, 1]
    )
    logs = op("Mul", op("Log", op("Sub", bands, floors)), op.add_constant(spectrum.LOG_SCALE))
    return reshape(logs, channel_count * signal.spectrum.bands, 1, frame_count) if channel_count > 1 else logs


def _write_frames(op: Builder, x: str, sizes: Spectrum, frame_count: int) -> str:
    """Return N x frames x frame from shifted views of N x samples, since Gather is slow."""

    def write_slice(x: str, start: int, end: int, axis: int) -> str:
        return op("Slice", x, *map(op.add_integers, ([start], [end], [axis])))

    frame, hop = sizes.frame, sizes.hop
    if hop > frame:
        # The samples between the frames are skipped, and the last frame has none after it.
        last = op.reshape(
            write_slice(x, (frame_count - 1) * hop, (frame_count - 1) * hop + frame, 1), 1, frame
        )
        if frame_count == 1:
            return last
        rows = op.reshape(write_slice(x, 0, (frame_count - 1) * hop, 1), frame_count - 1, hop)
        return op("Concat", write_slice(rows, 0, frame, 2), last, axis=1)
    pieces = []
    for offset in range(0, frame, hop):
        # A piece that is narrower than a hop is the end of a view that starts earlier.
        excess = max(0, offset + hop - frame)
        rows = op.reshape(
            write_slice(x, offset - excess, offset - excess + frame_count * hop, 1), frame_count, hop
        )
        pieces.append(write_slice(rows, excess, hop, 2) if excess else rows)
    return op("Concat", *pieces, axis=2) if len(pieces) > 1 else pieces[0]
