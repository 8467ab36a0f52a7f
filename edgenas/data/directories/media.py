"""Decodes labelled image and sound files into the cache, on every core."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.directories.naming import LabelledFiles
from edgenas.data.fixed_input import require_kind
from edgenas.data.options import DataOptions, Source
from edgenas.data.sample_sources import SampleSources
from edgenas.data.samples import TRAIN, Reading, Samples
from edgenas.data.storage import cached, digest
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, ImageSpec

_PROBED_FILES, _PROBED_FILES_PER_CLASS = 500, 2
_BATCH_FILES, _MAX_BATCH_VALUES = 32, 4_000_000
# Threads share the interpreter lock, which parsing holds. From this many files, processes repay their start.
_MIN_FILES_FOR_PROCESSES = 8000
_MAX_NAMED_FILES = 100

# A file, or the clip of a long sound file that starts at a time in seconds.
type Item = str | tuple[str, float]


def read_media(form: str, parts: dict[str, LabelledFiles], options: DataOptions, cache: Path) -> Reading:
    training = parts[TRAIN]
    probed = np.arange(0, len(training.files), -(-len(training.files) // _PROBED_FILES))
    draft: ImageSpec | AudioSpec
    sizes, notes, long_classes = tuple[int, ...](), list[InferredOption](), list[str]()
    if form == "image":
        from edgenas.data.images.files import infer_spec_from_files

        paths = [training.files[row].path for row in probed]
        draft, sizes = infer_spec_from_files(
            paths, len(training.files), options.input_size, options.is_format_1
        )
    else:
        from edgenas.data.signals.audio import describe_sound_files

        probed = probed if options.is_format_1 else _cover_classes(probed, training.labels)
        paths = [training.files[row].path for row in probed]
        draft, long_classes, notes = describe_sound_files(paths, training.labels[probed], options)

    if options.input_spec:
        draft, sizes, notes = require_kind(options.input_spec, type(draft)), (), []

    samples, errors = {}, list[str]()
    for part, own in parts.items():
        rows, items = np.arange(len(own.files)), list[Item](file.path for file in own.files)
        if long_classes and isinstance(draft, AudioSpec):
            from edgenas.data.signals.audio import list_clips

            rows, items = list_clips(
                [file.path for file in own.files], own.labels, long_classes, draft, options.is_anomaly_task
            )
        key = digest(draft, items, _read_stamps([file.path for file in own.files]))
        try:
            inputs = cached(cache, key, decode_files(items, draft), (len(items), *draft.shape), draft.dtype)
        except DamagedFiles as error:
            errors += error.messages
            continue
        samples[part] = Samples(
            inputs,
            own.labels[rows],
            None if own.groups is None else own.groups[rows],
            recordings=rows if len(rows) > len(own.files) else None,
            names=[own.files[row].name for row in rows],
            attributes={name: values[rows] for name, values in own.attributes.items()},
            get_raw_rows=partial(_get_raw_rows, items),
            sources=SampleSources.from_files([file.name for file in own.files], rows, items),
        )
    if errors:
        raise DamagedFiles(errors)
    return Reading(draft, samples, notes, input_sizes=sizes)


class DamagedFiles(InputError):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(
            f"Replace or remove what cannot be read ({len(messages):,}): "
            f"{format_truncated_list(messages, _MAX_NAMED_FILES)}"
        )
        self.messages = messages


def decode_files(items: Sequence[Item], spec: ImageSpec | AudioSpec) -> Iterator[np.ndarray]:
    """Yield batches of clips, or of images at their decoded size. Damaged files are named all at once."""
    from loky import ProcessPoolExecutor, cpu_count

    size = int(np.clip(_MAX_BATCH_VALUES // np.prod(spec.shape), 1, _BATCH_FILES))
    worker_count = min(cpu_count(), -(-len(items) // size))
    uses_processes = len(items) >= _MIN_FILES_FOR_PROCESSES and worker_count > 1
    pool: Executor = (ProcessPoolExecutor if uses_processes else ThreadPoolExecutor)(max(1, worker_count))
    pending: deque[Future[tuple[np.ndarray | None, list[str]]]] = deque()
    errors: list[str] = []
    with pool:
        for start in range(0, len(items), size):
            pending.append(pool.submit(_decode_batch, items[start : start + size], spec))
            # A few batches at a time, so that finished ones do not pile up in memory.
            while len(pending) > (4 * worker_count if start + size < len(items) else 0):
                batch, messages = pending.popleft().result()
                errors += messages
                if batch is not None and not errors:
                    yield batch
    if errors:
        raise DamagedFiles(errors)


def _decode_batch(items: Sequence[Item], spec: ImageSpec | AudioSpec) -> tuple[np.ndarray | None, list[str]]:
    decode: Callable[..., np.ndarray]
    if isinstance(spec, ImageSpec):
        from edgenas.data.images.files import decode_image as decode
    else:
        from edgenas.data.signals.audio import decode_clip as decode
    decoded, errors = [], []
    for item in items:
        try:
            decoded.append(decode(item, spec) if isinstance(item, str) else decode(item[0], spec, item[1]))
        except InputError as error:
            errors.append(str(error))
    return None if errors else np.stack(decoded), errors


def _cover_classes(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Add files of the classes that `rows` miss, such as one of a few long background recordings."""
    missed: np.ndarray | list[str] = (
        np.setdiff1d(labels, labels[rows])[:_PROBED_FILES] if labels.dtype.kind == "U" else []
    )
    return np.concatenate(
        [rows, *(np.flatnonzero(labels == label)[:_PROBED_FILES_PER_CLASS] for label in missed)]
    )


def _get_raw_rows(items: Sequence[Item], rows: np.ndarray) -> tuple[np.ndarray, list[Source]]:
    whole = rows[[isinstance(items[row], str) for row in rows]]
    return whole, [items[row] for row in whole]


def _read_stamps(paths: list[str]) -> list[tuple[int, int]]:
    try:
        return [((status := Path(path).stat()).st_size, status.st_mtime_ns) for path in paths]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}") from error
