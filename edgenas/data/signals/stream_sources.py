"""Opens sound files, sensor logs, arrays and iterators of arrays as streams."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from edgenas.data.inputs import list_files
from edgenas.data.options import Source
from edgenas.data.signals.audio import open_sound
from edgenas.data.signals.streams import BLOCK_VALUES, Block, Stream
from edgenas.data.sources import get_form, get_path, get_source_name, resolve_source
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, SensorSpec, SignalSpec


def open_streams(
    sources: Sequence[Source], spec: SignalSpec, label_columns: Sequence[str], sample_rate: float | None
) -> Iterator[Stream]:
    """Yield one stream for each recording. `sample_rate` is that of arrays and of sensor logs."""
    file_form = "audio" if isinstance(spec, AudioSpec) else "table"
    for source in sources:
        form = get_form(source)
        if form == "archive":
            with TemporaryDirectory(prefix="edgenas-") as temporary_directory:
                extracted = resolve_source(source, Path(temporary_directory))
                root = str(extracted if extracted.is_dir() else extracted.parent)
                for stream in open_streams([extracted], spec, label_columns, sample_rate):
                    yield stream._replace(name=str(source) + stream.name.removeprefix(root))
        elif form == "directory":
            yield from open_streams(list_files(source, file_form), spec, label_columns, sample_rate)
        elif form == "arrays":
            yield _open_arrays(source, spec, sample_rate)
        elif form != file_form:
            raise InputError(f"This model takes {spec.kind} data, which {get_source_name(source)} is not")
        elif isinstance(spec, SensorSpec):
            from edgenas.data.signals.log_streams import open_sensor_log

            yield open_sensor_log(source, spec, label_columns, sample_rate)
        else:
            with open_sound(path := str(get_path(source))) as sound:
                rate = sound.samplerate
            yield Stream(path, _add_times(_read_sound(path), rate), rate, spec.sample_rate / rate)


def _read_sound(path: str) -> Iterator[np.ndarray]:
    with open_sound(path) as sound:
        while len(block := sound.read(BLOCK_VALUES // sound.channels, "float32", always_2d=True)):
            if not np.isfinite(block).all():
                raise InputError(f"{path} has samples that are not finite")
            yield block.mean(axis=1, keepdims=True)


def _add_times(blocks: Iterable[np.ndarray], sample_rate: float | None) -> Iterator[Block]:
    start = 0
    for values in blocks:
        yield Block(values, np.arange(start, start := start + len(values)) / (sample_rate or 1))


def _open_arrays(source: Source, spec: SignalSpec, sample_rate: float | None) -> Stream:
    from edgenas.data.arrays.bundles import Bundle

    arrays: Iterable[Any]
    if isinstance(source, Iterator):
        name, arrays = "stream", source
    elif isinstance(source, str | PurePath) and get_path(source).suffix.lower() == ".npy":
        name = str(get_path(source))
        try:
            arrays = [np.lib.format.open_memmap(name, "r")]
        except ValueError as error:
            raise InputError(f"{name} is damaged, or was not written by numpy.save") from error
    else:
        bundle = Bundle(source)
        name, arrays = bundle.name, [bundle.get("x", bundle.held_out_part)]
    blocks = (block for array in arrays for block in _split_array(np.asarray(array), spec, name))
    if isinstance(spec, SensorSpec):
        return Stream(name, _add_times(blocks, sample_rate), sample_rate)
    rate = sample_rate or spec.sample_rate
    return Stream(name, _add_times(blocks, rate), rate, spec.sample_rate / rate)


def _split_array(array: np.ndarray, spec: SignalSpec, name: str) -> Iterator[np.ndarray]:
    from edgenas.data.arrays.reading import check_numbers

    values, channel_count = array[:, None] if array.ndim == 1 else array, 1
    if isinstance(spec, SensorSpec):
        channel_count = spec.channels
    elif values.dtype.kind != "f":
        raise InputError(f"{name} must hold floats from -1 to 1, not {values.dtype}")
    if values.ndim != 2 or channel_count not in values.shape:
        raise InputError(
            f"{name} has the shape {array.shape}; a recording for this model is samples x {channel_count}"
        )
    values = values if values.shape[1] == channel_count else values.T
    step = max(1, BLOCK_VALUES // channel_count)
    for start in range(0, len(values), step):
        check_numbers(block := values[start : start + step], f"{name}, from sample {start},")
        yield block.astype(np.float32)
