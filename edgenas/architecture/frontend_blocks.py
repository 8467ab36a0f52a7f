"""The blocks that choose a model's front end, and the choices that a search has among them."""

from dataclasses import astuple, replace
from typing import Any

from edgenas.architecture.blocks import register_block
from edgenas.architecture.primitives import Graph, Node, ShapeError
from edgenas.architecture.spectrum import MAX_FRAME, MIN_FRAME
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, ImageSpec, InputSpec, SensorSpec, SignalSpec, Spectrum

FRONTEND_BLOCKS = ("input", "spectrum", "waveform")
# A shorter sensor window has too few frames for a spectrum.
MIN_SPECTRUM_LENGTH = 256
_MIN_FRAME_COUNT, _MAX_FEATURE_CHANNELS, _MAX_HOPS_PER_FRAME = 8, 512, 16


def _require_first(graph: Graph, x: Node) -> Node:
    if graph.block > 0:
        raise ShapeError("it must come first")
    return x


@register_block("spectrum")
def spectrum(graph: Graph, x: Node, frame: int, hop: int, bands: int) -> Node:
    """Log band powers of each channel, from `frame` samples every `hop` samples."""
    return _require_first(graph, x)


@register_block("waveform")
def waveform(graph: Graph, x: Node) -> Node:
    """The standardized samples, with no spectrum."""
    return _require_first(graph, x)


def apply_frontend_block(name: str, options: dict[str, Any], dataset_spec: InputSpec) -> InputSpec:
    """Return `dataset_spec` as the block `name`, one of FRONTEND_BLOCKS, changes it."""
    if name == "input":
        if not isinstance(dataset_spec, ImageSpec):
            raise InputError("input(size) applies to images only")
        return dataset_spec.resize_longer_side(options["size"])
    if not isinstance(dataset_spec, SignalSpec):
        raise InputError(f"{name} applies to audio and sensor windows only, not to {dataset_spec.kind} data")
    chosen = Spectrum(**options) if name == "spectrum" else None
    if chosen and (problem := _find_problem(chosen, dataset_spec.shape[-1])):
        raise InputError(f"spectrum({','.join(map(str, astuple(chosen)))}): {problem}")
    if isinstance(dataset_spec, SensorSpec):
        return replace(dataset_spec, spectrum=chosen)
    if not chosen:
        return replace(dataset_spec, is_waveform=True)
    return replace(dataset_spec, window=chosen.frame, hop=chosen.hop, mels=chosen.bands, is_waveform=False)


def list_frontends(dataset_spec: InputSpec) -> list[Spectrum | None]:
    """Return the front ends that a search chooses among, the most dependable first. None is the waveform.

    The starting points take turns at the first three, and go down the list under a tight budget.
    """
    choices: list[Spectrum | None] = []
    if isinstance(dataset_spec, AudioSpec) and dataset_spec.level:
        frame, bands = dataset_spec.window, dataset_spec.mels
        half = max(MIN_FRAME, frame // 2)
        choices = [
            Spectrum(frame, frame * 5 // 8, min(bands, 32)),
            Spectrum(half, half, min(half // 4, 32)),
            Spectrum(frame, frame // 2, bands),
            Spectrum(half, half, min(half // 4, 16)),
            Spectrum(frame, frame, min(bands, 24)),
            Spectrum(2 * frame, frame, min(frame // 2, 64)),
            Spectrum(half // 2, half, min(half // 8, 12)),
            None,
        ]
    elif isinstance(dataset_spec, SensorSpec) and dataset_spec.length >= MIN_SPECTRUM_LENGTH:
        # Short frames keep the rhythm of impacts, and long ones resolve tones.
        sizes = ((32, 16, 4), (256, 128, 32), (32, 32, 8), (64, 32, 16), (128, 128, 16), (1024, 512, 128))
        spectra = [
            Spectrum(*each) for each in sizes if each[2] * dataset_spec.channels <= _MAX_FEATURE_CHANNELS
        ]
        choices = [None, *spectra]
    length = dataset_spec.shape[-1]
    return [
        each
        for each in dict.fromkeys(choices)
        if not each or (not _find_problem(each, length) and each.count_frames(length) >= _MIN_FRAME_COUNT)
    ]


def _find_problem(chosen: Spectrum, length: int) -> str | None:
    if chosen.frame.bit_count() != 1 or not MIN_FRAME <= chosen.frame <= min(length, MAX_FRAME):
        return f"frame must be a power of two from {MIN_FRAME} to the input's {length} samples"
    if chosen.hop * _MAX_HOPS_PER_FRAME < chosen.frame:
        return f"hop must be at least {chosen.frame // _MAX_HOPS_PER_FRAME}"
    return f"bands must be at most {chosen.frame // 2}" if chosen.bands > chosen.frame // 2 else None
