"""Detects segmentation masks and thumbnails among image files, from file names and pixel statistics."""

import re
from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from edgenas.data.directories.scanning import File
from edgenas.data.images.files import open_image
from edgenas.errors import InputError

_SAMPLE_SIZE, _MAX_COMPARISONS = 6, 2
_AFFIX_PATTERNS = (
    re.compile(r"(?P<base>.+)[\W_](?P<affix>[^\W\d_]+)"),
    re.compile(r"(?P<affix>[^\W\d_]+)[\W_](?P<base>.+)"),
)
# A mask has this fraction of its pixels at this many levels, which allows for JPEG artifacts.
_MASK_FRACTION, _MASK_LEVELS = 0.9, 6
_THUMBNAIL_CORRELATION = 0.9


class _ImageStats(NamedTuple):
    size: tuple[int, int]
    # The fraction of the pixels that have one of the most frequent levels.
    flatness: float
    thumbnail: np.ndarray


def find_derived_images(files: list[File]) -> dict[str, str]:
    """Return "masks" or "thumbnails" by file name.

    A group is the files with one directory, extension and affix. It is derived if its files are masks or
    smaller copies of the files with the same stem in another group.
    """
    names = [file.name.rpartition("/")[2].lower().rpartition(".") for file in files]
    stems = {stem for stem, _, _ in names}
    file_groups, files_by_stem = defaultdict(list), defaultdict(list)
    for file, (stem, _, extension) in zip(files, names, strict=True):
        matches = (pattern.fullmatch(stem) for pattern in _AFFIX_PATTERNS if not stem.isdecimal())
        base, affix = next(
            ((match["base"], match["affix"]) for match in matches if match and match["base"] in stems),
            (stem, ""),
        )
        file_groups[file.directories, extension, affix].append((base, file))
        files_by_stem[base].append(file)
    get_stats, derived = cache(_compute_image_stats), dict[str, str]()

    def classify_file(base: str, file: File) -> str | None:
        others = [other for other in files_by_stem[base][:200] if other is not file]
        others.sort(key=lambda other: -len(set(other.directories) & set(file.directories)))
        kinds = (
            _classify_pair(get_stats(file.path), get_stats(other.path)) for other in others[:_MAX_COMPARISONS]
        )
        return next(filter(None, kinds), None)

    for members in file_groups.values():
        sample = members[:: -(-len(members) // _SAMPLE_SIZE)]
        with suppress(InputError):  # Corrupt files are reported when they are decoded.
            if (kind := classify_file(*sample[0]) or classify_file(*sample[-1])) and sum(
                classify_file(*member) == kind for member in sample
            ) > 0.7 * len(sample):
                is_blank = kind == "masks" and not any(
                    get_stats(file.path).thumbnail.std() for _, file in sample
                )
                # Blank images in a directory of their own may be a class.
                if not is_blank or sum(key[0] == sample[0][1].directories for key in file_groups) > 1:
                    derived |= {file.name: kind for _, file in members}
    return derived


def _compute_image_stats(path: str) -> _ImageStats:
    with open_image(path) as image:
        size = image.size
        image.draft(None, (128, 128))
        grayscale = image.convert("F") if image.mode.startswith(("I", "F")) else image.convert("L")
    values = np.asarray(grayscale)[:: max(1, grayscale.height // 64), :: max(1, grayscale.width // 64)]
    counts = np.sort(np.unique(values, return_counts=True)[1])
    return _ImageStats(
        size,
        counts[-_MASK_LEVELS:].sum() / values.size,
        np.asarray(grayscale.resize((8, 8)), np.float32).ravel(),
    )


def _classify_pair(image: _ImageStats, other: _ImageStats) -> str | None:
    if image.size == other.size:
        return "masks" if image.flatness >= _MASK_FRACTION and other.flatness < 0.5 else None
    is_smaller = (
        max(image.size) <= 0.75 * max(other.size) and image.thumbnail.std() > 0 and other.thumbnail.std() > 0
    )
    return (
        "thumbnails"
        if is_smaller and np.corrcoef(image.thumbnail, other.thumbnail)[0, 1] > _THUMBNAIL_CORRELATION
        else None
    )
