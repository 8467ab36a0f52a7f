"""Directories of images, sound files or recordings."""

from pathlib import Path

from edgenas.data.dataset import InferredOption
from edgenas.data.directories.media import read_media
from edgenas.data.directories.naming import (
    Labelling,
    describe_skipped,
    label_by_path,
    match_file_names,
    split_by_class_directory,
)
from edgenas.data.directories.parts import split_into_parts
from edgenas.data.directories.scanning import File, Scan, scan_directory
from edgenas.data.options import DataOptions, Source
from edgenas.data.samples import TEST, TRAIN, Reading
from edgenas.data.sources import LABEL_TABLE_SUFFIXES, get_form, get_path, get_source_name, get_suffix
from edgenas.errors import InputError


def read_directory(source: Source, options: DataOptions, cache: Path) -> Reading:
    found, notes = scan_data(get_path(source), None, options.is_format_1)
    parts, outside = split_into_parts(
        found.files, is_strict=not (options.single_label or options.is_format_1)
    )
    tables = _list_label_tables(found)
    if options.test is not None:
        if get_form(options.test) != "directory":
            raise InputError(
                "--test must be a directory like the training data, "
                f"and {get_source_name(options.test)} is not"
            )
        outside += parts.get(TEST, [])
        test, test_notes = scan_data(get_path(options.test), found.form, options.is_format_1)
        parts[TEST] = split_into_parts(test.files, is_strict=False)[0].get(TEST, test.files)
        notes, tables = notes + test_notes, tables + _list_label_tables(test)
    notes += describe_skipped([file.name for file in outside], "in no class or split in use")
    labelling = read_tables(tables, parts, options)
    if found.form in ("table", "payload"):
        from edgenas.data.signals.recordings import read_recordings

        reading = read_recordings(parts, labelling, options)
    else:
        reading = _read_labelled(found.form, labelling or label_by_path(parts, options), options, cache)
    reading.notes += notes
    return reading


def read_listed_files(table: Path, options: DataOptions, cache: Path) -> Reading | None:
    """Read the images or sound files beside `table` if it names them. Otherwise it is the data itself."""
    try:
        found, notes = scan_data(table.parent, None, False)
    except InputError:
        return None
    source = File(str(table), table.name, ())
    labelling = found.form in ("image", "audio") and read_tables(
        [source], {TRAIN: found.files}, options, False
    )
    if not labelling:
        return None
    reading = _read_labelled(found.form, labelling, options, cache)
    reading.notes += notes
    return reading


def scan_data(root: Path, form: str | None, is_format_1: bool = False) -> tuple[Scan, list[InferredOption]]:
    """Return the data files under `root`, without masks and thumbnails, and notes on what is left out."""
    found = scan_directory(root, form)
    notes = describe_skipped([file.name for file in found.other_files], "not data")
    if found.form == "image" and not is_format_1:
        from edgenas.data.images.derived import find_derived_images

        derived = find_derived_images(found.files)
        for reason in dict.fromkeys(derived.values()):
            notes += describe_skipped([name for name in derived if derived[name] == reason], reason)
        found = found._replace(files=[file for file in found.files if file.name not in derived])
    return found, notes


def _list_label_tables(found: Scan) -> list[File]:
    return [file for file in found.other_files if get_suffix(file.name) in LABEL_TABLE_SUFFIXES]


def read_tables(
    tables: list[File], parts: dict[str, list[File]], options: DataOptions, trusts_directories: bool = True
) -> Labelling | None:
    if not tables or options.is_format_1:
        return None
    from edgenas.data.directories.label_tables import read_label_tables

    has_classes = (
        trusts_directories
        and len({file.directories[0] for file in split_by_class_directory(parts[TRAIN])[0]}) > 1
    )
    labelling = read_label_tables(tables, parts, options, has_classes)
    if labelling and TRAIN not in labelling.parts:
        # One table alone is the training data, whatever it is called.
        return (
            None
            if trusts_directories
            else Labelling({TRAIN: next(iter(labelling.parts.values()))}, labelling.notes, None)
        )
    if labelling and options.test is not None and TEST not in labelling.parts and TEST in parts:
        labelling.parts[TEST] = label_by_path({TRAIN: parts[TEST]}, DataOptions()).parts[TRAIN]
    return labelling


def _read_labelled(form: str, labelling: Labelling, options: DataOptions, cache: Path) -> Reading:
    form_option = "input_size" if form == "image" else "sample_rate"
    options.allow_only("label", "group", form_option, kind=f"a directory of {form} files")
    for each in labelling.parts.values():
        if options.group and each.groups is None:
            each.groups = match_file_names(each.files, options.group, "--group")
    reading = read_media(form, labelling.parts, options, cache)
    reading.notes[:0], reading.label_type = labelling.notes, labelling.label_type
    return reading
