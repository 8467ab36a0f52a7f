"""Labels and groups that are written in the names of files and directories."""

import re
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.directories.scanning import File, find_class_depth
from edgenas.data.normal_labels import ANOMALY_ADVICE, UNLABELLED, names_anomaly
from edgenas.data.options import DataOptions
from edgenas.data.samples import TEST, TRAIN
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError
from edgenas.tasks.anomaly import AnomalyDetection
from edgenas.tasks.base import LabelType

_LABEL_PREFIX = r"^([^./]+)\.[^/]+\.\w+$"


@dataclass
class LabelledFiles:
    files: list[File]
    labels: np.ndarray
    groups: np.ndarray | None = None
    # A label table's other columns, which may name a group.
    attributes: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class Labelling:
    parts: dict[str, LabelledFiles]
    notes: list[InferredOption]
    label_type: LabelType | None = "str"


def label_by_path(parts: dict[str, list[File]], options: DataOptions) -> Labelling:
    """Take each file's class from the regular expression of --label, or its directory, or else its name."""
    pattern, source, outside = options.single_label, "from each file's name", list[File]()
    if (
        pattern is None
        and not split_by_class_directory(parts[TRAIN])[0]
        and _has_label_prefixes(parts[TRAIN])
    ):
        pattern, source = _LABEL_PREFIX, "each file's name, up to the first dot"
    labelled = {}
    for part, files in parts.items():
        inside, unclassified = split_by_class_directory(files) if pattern is None else (files, [])
        if pattern == _LABEL_PREFIX and not _has_label_prefixes(files, 1):
            inside, unclassified = [], files
        if options.is_anomaly_task and unclassified:
            inside, unclassified = [*inside, *(_add_class_directory(file, part) for file in unclassified)], []
        outside += unclassified
        if inside:
            labelled[part] = LabelledFiles(inside, read_file_labels(inside, pattern))
        elif part == TRAIN or (part == TEST and options.test is not None):
            raise InputError(
                f"{files[0].path} is in no class directory: make one directory for each class, "
                "add a table of file names and labels, "
                "or give --label a regular expression that finds the class in a file's name. "
                + ANOMALY_ADVICE
            )
    notes = [InferredOption("label", source if pattern else "each file's class directory", "--label")]
    return Labelling(labelled, [*notes, *describe_skipped([file.name for file in outside], "in no class")])


def _add_class_directory(file: File, part: str) -> File:
    """Return `file` as normal, unless its name or, outside TRAIN, its directory's says otherwise."""
    path = PurePath(file.path)
    is_anomaly = names_anomaly(path.name) or (
        part != TRAIN and names_anomaly(f"{path.parent.name}/{path.name}")
    )
    return file._replace(directories=(AnomalyDetection.outlier_label if is_anomaly else UNLABELLED,))


def describe_skipped(names: list[str], reason: str) -> list[InferredOption]:
    return (
        [InferredOption("files skipped", f"{len(names):,} {reason}: {format_truncated_list(names)}")]
        if names
        else []
    )


def _has_label_prefixes(files: list[File], min_count: int = 2) -> bool:
    """Whether the names are as Edge Impulse writes them: the label, a dot, and the sample's own name."""
    found = [re.match(_LABEL_PREFIX, file.name.rpartition("/")[2]) for file in files]
    count = len({match[1] for match in found if match})
    return all(found) and count >= min_count and (min_count == 1 or 3 * count <= len(files))


def split_by_class_directory(files: list[File]) -> tuple[list[File], list[File]]:
    """Return the files inside a class directory, which is then their first one, and the files outside."""
    depth = find_class_depth(files)
    inside = [
        file._replace(directories=file.directories[depth:]) for file in files if len(file.directories) > depth
    ]
    return inside, [file for file in files if len(file.directories) <= depth]


def match_file_names(files: list[File], pattern: str, option: str) -> np.ndarray:
    """Return the match of `pattern`, or its first group, in each file's name or else in its path."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise InputError(f"{option} {pattern!r} is not a regular expression: {error}") from error
    found = []
    for file in files:
        match = regex.search(file.name.rpartition("/")[2]) or regex.search(file.name)
        if not match or not match[min(1, regex.groups)]:
            raise InputError(
                f"{option} {pattern!r}, read as a regular expression, finds nothing in {file.name}"
            )
        found.append(match[min(1, regex.groups)])
    return np.array(found)


def read_file_labels(files: list[File], pattern: str | None) -> np.ndarray:
    if pattern is None:
        return np.array([file.directories[0] for file in files])
    if "(" not in pattern:
        raise InputError(
            f"--label {pattern!r} is no column here: the directories are the classes, unless a regular "
            "expression such as '^([a-z]+)_' takes them from the file names"
        )
    return match_file_names(files, pattern, "--label")
