"""Labelled directories of images, sound files or recordings."""

from pathlib import Path

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.directories.naming import LabelledFiles, label_by_path, match_file_names
from edgenas.data.directories.parts import split_into_parts
from edgenas.data.directories.reading import _list_label_tables as list_label_tables
from edgenas.data.directories.reading import read_tables as read_labelling
from edgenas.data.directories.reading import scan_data
from edgenas.data.directories.scanning import File
from edgenas.data.labelled.data import LabelledData
from edgenas.data.labelled.foreign_input import ForeignInput
from edgenas.data.labelled.reading import get_recording_options, to_labelled
from edgenas.data.options import DataOptions
from edgenas.data.sample_sources import SampleSources
from edgenas.data.samples import TEST, TRAIN, Samples
from edgenas.errors import InputError
from edgenas.specs import AudioSpec, ImageSpec, InputSpec
from edgenas.tasks.base import Task

_FORMS = {"image": "image", "audio": "audio", "sensor": "table", "foreign": None}
# A class whose files are this many times as long as the model's input is cut into clips.
_LONG_FACTOR, _PROBED_FILES = 4, 5


def read_files(
    path: Path, spec: InputSpec | ForeignInput, task: Task | None, options: DataOptions
) -> LabelledData:
    """`path` is a directory, or a table that names the files beside it."""
    if spec.kind not in _FORMS:
        raise InputError(f"The model takes one table, and {path} is a directory")
    is_table = not path.is_dir()
    found, notes = scan_data(path.parent if is_table else path, _FORMS[spec.kind])
    parts = {TRAIN: found.files} if is_table else split_into_parts(found.files, not options.single_label)[0]
    tables = [File(str(path), path.name, ())] if is_table else list_label_tables(found)
    labelling = read_labelling(tables, parts, options, not is_table)
    if is_table and not labelling:
        raise InputError(
            f"The model takes {found.form} files, and {path} does not list any with their labels"
        )
    if has_test := TEST in (labelling.parts if labelling else parts):
        notes.insert(0, InferredOption("part", "the test files"))
    files = parts.get(TEST, []) if has_test else [file for own in parts.values() for file in own]
    if labelling:
        notes += [note for note in labelling.notes if note.what != "label"]
        labelling.parts = {TRAIN: labelling.parts[TEST] if has_test else _join_parts(labelling.parts)}
    if found.form in ("table", "payload"):
        from edgenas.data.signals.recordings import read_recordings

        options = get_recording_options(spec, task, options)
        data = to_labelled(read_recordings({TRAIN: files or found.files}, labelling, options))
    else:
        labelling = labelling or label_by_path({TRAIN: files}, options)
        data = _list_media(found.form, labelling.parts[TRAIN], spec, options)
        notes += [note for note in labelling.notes if note.what != "label" and note not in notes]
    data.notes = [note for note in dict.fromkeys([*notes, *data.notes]) if "not data" not in note.value]
    return data


def _join_parts(parts: dict[str, LabelledFiles]) -> LabelledFiles:
    from edgenas.data.directories.label_tables import _concatenate_files as concatenate_files

    return concatenate_files(list(parts.values()))


def _list_media(
    form: str, own: LabelledFiles, spec: InputSpec | ForeignInput, options: DataOptions
) -> LabelledData:
    paths = [file.path for file in own.files]
    if isinstance(spec, ForeignInput):
        spec = (
            spec.describe_images(options.input_size)
            if form == "image"
            else spec.describe_clips(paths, options)
        )
    assert isinstance(spec, ImageSpec | AudioSpec)
    groups = own.groups
    if options.group and groups is None:
        groups = match_file_names(own.files, options.group, "--group")
    rows, items = np.arange(len(paths)), list[str | tuple[str, float]](paths)
    if isinstance(spec, AudioSpec) and (long_classes := _find_long_classes(paths, own.labels, spec)):
        from edgenas.data.signals.audio import list_clips

        rows, items = list_clips(paths, own.labels, long_classes, spec, options.is_anomaly_task)
    samples = Samples(
        np.empty(0),
        own.labels[rows],
        None if groups is None else groups[rows],
        recordings=rows if len(rows) > len(paths) else None,
        sources=SampleSources.from_files([file.name for file in own.files], rows, items),
    )
    return LabelledData(samples, items=items, spec=spec)


def _find_long_classes(paths: list[str], labels: np.ndarray, spec: AudioSpec) -> list[str]:
    from edgenas.data.signals.audio import _read_header as read_header

    def is_long(label: str) -> bool:
        rows = np.flatnonzero(labels == label)
        headers = (read_header(paths[row]) for row in rows[:: -(-len(rows) // _PROBED_FILES)])
        seconds = [header[1] for header in headers if header] or [0.0]
        return bool(np.median(seconds) > _LONG_FACTOR * spec.samples / spec.sample_rate)

    return list(filter(is_long, np.unique(labels).tolist())) if labels.dtype.kind == "U" else []
