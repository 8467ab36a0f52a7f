"""Finding the data files in a directory."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from edgenas.data.sources import SUFFIXES, get_suffix
from edgenas.data.text import make_natural_sort_key
from edgenas.errors import InputError

MAX_FILES = 5_000_000
_FORM_BY_SUFFIX = {suffix: form for form, suffixes in SUFFIXES.items() for suffix in suffixes}


class File(NamedTuple):
    path: str
    # The path inside the scanned directory, with forward slashes.
    name: str
    # The directories above the file that are not yet explained.
    directories: tuple[str, ...]


class Scan(NamedTuple):
    form: str
    files: list[File]
    other_files: list[File]


def scan_directory(root: Path, form: str | None = None) -> Scan:
    """Return the files of `form`, by default the most frequent, in natural order. Skip hidden files."""
    found: list[tuple[str | None, File]] = []
    _walk(str(root), (), frozenset(), found)
    counts = Counter(own for own, _ in found if own)
    # Recordings come as tables or as Edge Impulse's payloads, whichever are more.
    form = "payload" if form == "table" and counts["payload"] > counts["table"] else form
    form = form or max(counts, key=lambda own: (counts[own], own not in ("table", "payload")), default=None)
    if form is None or not counts[form]:
        raise InputError(f"{root} holds no {f'{form} files' if form else 'images, sound files or tables'}")
    return Scan(
        form, [file for own, file in found if own == form], [file for own, file in found if own != form]
    )


def find_class_depth(files: list[File]) -> int:
    """Return the number of directory levels above the class directories."""
    directories = {file.directories for file in files}
    depth = 0
    while (
        len({own[depth] for own in directories if len(own) > depth}) == 1
        and max(map(len, directories)) > depth + 1
    ):
        depth += 1
    return depth


def _walk(
    path: str, directories: tuple[str, ...], ancestors: frozenset[str], found: list[tuple[str | None, File]]
) -> None:
    real = os.path.realpath(path)
    if real in ancestors:
        return
    try:
        with os.scandir(path) as listing:
            entries = [entry for entry in listing if not entry.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from error
    if len(found) + len(entries) > MAX_FILES:
        raise InputError(f"{path} takes the directory past the limit of {MAX_FILES:,} files")
    # A NAS keeps thumbnails under a name with @, or in a directory that is named as the image is.
    has_thumbnails = any(
        name.startswith("@") or get_suffix(name) in SUFFIXES["image"] for name in directories
    )
    for entry in sorted(entries, key=lambda entry: make_natural_sort_key(entry.name)):
        if entry.is_dir():
            _walk(entry.path, (*directories, entry.name), ancestors | {real}, found)
        else:
            form = None if has_thumbnails else _FORM_BY_SUFFIX.get(get_suffix(entry.name))
            found.append((form, File(entry.path, "/".join((*directories, entry.name)), directories)))
