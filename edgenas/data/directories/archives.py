"""Extracts a zip or tar file, within limits and only into its own directory."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from edgenas.data.directories.scanning import MAX_FILES
from edgenas.data.limits import check_disk, get_expansion_limit
from edgenas.data.storage import digest
from edgenas.data.text import summarize_error
from edgenas.errors import InputError


def extract_archive(path: Path, cache: Path) -> Path:
    """Return the directory of the archive's files or, if it holds only one, that file."""
    status = path.stat()
    directory = cache / digest(path.resolve(), status.st_size, status.st_mtime_ns)[:12] / path.name
    if not directory.exists():
        partial = directory.with_name(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        try:
            _extract_files(path, partial)
        except (
            zipfile.BadZipFile,
            tarfile.TarError,
            EOFError,
            RuntimeError,
            zlib.error,
            lzma.LZMAError,
        ) as error:
            raise InputError(f"Cannot extract {path}: {summarize_error(error)}") from None
        partial.replace(directory)
    entries = [entry for entry in directory.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    return entries[0] if len(entries) == 1 and entries[0].is_file() else directory


def _extract_files(path: Path, directory: Path) -> None:
    limit, total = get_expansion_limit(path), 0
    for count, (name, size, content) in enumerate(_iterate_files(path)):
        # Windows' rules are the stricter: both kinds of slash, and drives.
        member, total = PureWindowsPath(name), total + size
        if member.anchor or ".." in member.parts or content is None:
            raise InputError(f"{path} holds {name!r}, a link or a path outside its own directory")
        if total > limit or count >= MAX_FILES:
            raise InputError(f"{path} expands past the limit of {limit / 1e9:.1f} GB or {MAX_FILES:,} files")
        if size > 1e7:
            check_disk(size, directory)
        destination = directory.joinpath(*member.parts)
        destination.parent.mkdir(parents=True, exist_ok=True)
        with content, destination.open("wb") as file:
            shutil.copyfileobj(content, file)


def _iterate_files(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Yield each file's name, size and content. Neither library reads past the declared size."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                if not entry.filename.endswith(("/", "\\")):
                    yield entry.filename, entry.file_size, zipped.open(entry)
    else:
        with tarfile.open(path) as tarred:
            for member in tarred:
                if not member.isdir():
                    yield member.name, member.size, tarred.extractfile(member) if member.isfile() else None
