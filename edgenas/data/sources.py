"""Telling what a source is, without importing a reader."""

from pathlib import Path, PurePath

from edgenas.data.options import Source
from edgenas.errors import InputError, make_unknown_name_error

BUILT_IN = ("digits", "breast-cancer", "california-housing", "mnist", "fashion-mnist", "cifar10", "cifar100")

SPREADSHEETS = frozenset({".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"})
PARQUET = frozenset({".parquet", ".pq"})
# What counts as data inside a directory. A .txt there is more often a note or a licence.
SUFFIXES = {
    "image": frozenset(
        {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"}
    ),
    "audio": frozenset({".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff"}),
    "table": SPREADSHEETS | PARQUET | {".csv", ".tsv"},
    "payload": frozenset({".json", ".cbor"}),
}
_ALSO_TABLES = frozenset({".txt", ".data", ".dat", ".tab", ".log", ""})
LABEL_TABLE_SUFFIXES = SUFFIXES["table"] | {".txt", ".labels"}
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_ARCHIVES = (".zip", ".tar", ".tgz", ".tbz2", ".txz")


def get_suffix(name: str) -> str:
    """Return the extension in lower case, as it would be without compression."""
    stem, dot, suffix = name.lower().rpartition(".")
    return get_suffix(stem) if dot + suffix in COMPRESSED else dot and dot + suffix


def get_form(source: Source) -> str:
    """Return one of built-in, arrays, table, directory, archive, and for single files image or audio."""
    if not isinstance(source, str | PurePath):
        return "table" if hasattr(source, "columns") else "arrays"
    if source in BUILT_IN:
        return "built-in"
    path = get_path(source)
    if path.is_dir() and source != "":
        return "directory"
    if not path.exists() or source == "":
        if isinstance(source, str) and path.stem == source:
            raise make_unknown_name_error("file, directory or built-in data set", source, BUILT_IN)
        raise InputError(f"No such file or directory: {path}")
    suffix = get_suffix(path.name)
    if suffix in _ARCHIVES:
        return "archive"
    if suffix in (".npz", ".npy"):
        return "arrays"
    for form, suffixes in SUFFIXES.items():
        if suffix in suffixes or (form == "table" and suffix in _ALSO_TABLES):
            return "table" if form == "payload" else form
    raise InputError(
        f"Cannot read {suffix} files such as {path}: give an .npz, a table (CSV, TSV, Parquet, xlsx), "
        "or a directory or archive of images, sound files or recordings"
    )


def resolve_source(source: Source, output_directory: Path) -> Source:
    """Return the directory of an archive, which is extracted into `scratch`, or of a plain ImageFolder."""
    if (
        type(source).__name__ == "ImageFolder"
        and source.transform is None
        and source.target_transform is None
    ):
        return Path(source.root)
    if source is None or get_form(source) != "archive":
        return source
    from edgenas.data.directories.archives import extract_archive

    return extract_archive(get_path(source), output_directory)


def get_path(source: str | PurePath) -> Path:
    return Path(source).expanduser()


def get_source_name(source: Source) -> str:
    if isinstance(source, str | PurePath):
        return str(source) if source in BUILT_IN else get_path(source).resolve().name
    return "arrays" if isinstance(source, tuple | list | dict) else type(source).__name__
