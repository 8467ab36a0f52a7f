"""Recognizes the directories that hold training, validation and test files."""

import re
from collections import Counter, defaultdict

from edgenas.data.directories.scanning import File
from edgenas.data.samples import TEST, TRAIN, VALIDATION
from edgenas.errors import InputError

_PART_WORDS = {
    TRAIN: r"train(ing)?|trn|learn(ing)?|fit|entrenamiento|treino|apprentissage",
    VALIDATION: r"val|valid|validation|validate|dev|validacion",
    TEST: r"test(ing|e|s)?|tst|eval(uation)?|hold(out)?|held(out)?|prueba",
}
_FILLER = r"(?:set|sets|data|dataset|split|images?|imgs?|files|out|\d+)"
_UNLABELLED = re.compile(
    rf"(?i)({_PART_WORDS[TEST]}|{_PART_WORDS[VALIDATION]}|unlabell?ed|predict)[\W_]?{_FILLER}?"
)
_SESSION = re.compile(r"(?i).*\D\d+|\d+\D.*|\d{6,}|\w+day")
_MIN_SIZE_RATIO = 1.8


def name_part(name: str) -> str | None:
    """Return the part that one of the words of `name` stands for, as in seg_train or TestSet."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = [
        part
        for part, pattern in _PART_WORDS.items()
        if any(re.fullmatch(f"({pattern}){_FILLER}?", word) for word in words)
    ]
    return found[0] if found else None


def split_into_parts(files: list[File], is_strict: bool = True) -> tuple[dict[str, list[File]], list[File]]:
    """Return the files of each part, from directories at any one depth, and those outside the parts.

    If `is_strict`, directories that may be either parts or classes are an error.
    """
    sizes = Counter(file.directories for file in files)
    for depth in range(max(map(len, sizes))):
        children, counts = defaultdict[str, set[str]](set), Counter[str]()
        for path, size in sizes.items():
            if len(path) > depth:
                children[path[depth]].update(path[depth + 1 : depth + 2])
                counts[path[depth]] += size
        if parts := _assign_parts(children):
            by_part, outside = _sort_files(files, depth, parts)
            if is_strict and _is_unlabelled(by_part.get(TEST, []), by_part.get(TRAIN, [])):
                outside += by_part.pop(TEST)
            return by_part, outside
        if is_strict and len({path[:depth] for path in sizes if len(path) > depth}) == 1:
            _check_is_unambiguous(children, counts, files[0])
    return {TRAIN: files}, []


def _assign_parts(children: dict[str, set[str]]) -> dict[str, str | None] | None:
    """Map each directory to its part, to "" if it is a class of the training part, or to None."""
    parts = {name: name_part(name) for name in children}
    named = {part: name for name, part in parts.items() if part}
    unnamed = [name for name, part in parts.items() if not part]
    # Beside a named part, one directory with the same classes is the part that is missing.
    twins = [
        name
        for name in unnamed
        if len(children[name]) > 1 and any(children[name] == children[each] for each in named.values())
    ]
    if len(twins) == 1 and (
        missing := next((part for part in (TRAIN, TEST, VALIDATION) if part not in named), None)
    ):
        parts[twins[0]], named[missing] = missing, twins[0]
        unnamed.remove(twins[0])
    # Alone among other directories, "train" is a class, like "bus".
    is_consistent = len(named) == len(parts) - len(unnamed) or len(named) > 1
    if (
        TRAIN in named
        and is_consistent
        and (not unnamed or (len(named) > 1 and (len(unnamed) < 3 or children[named[TRAIN]])))
    ):
        return parts
    held = [name for name in children if _UNLABELLED.fullmatch(name)]
    if held and len(children) - len(held) > 1:
        has_classes = {name: bool(children[name] & children.keys()) for name in held}
        return dict.fromkeys(children, "") | {
            name: parts[name] if has_classes[name] else None for name in held
        }
    return None


def _sort_files(
    files: list[File], depth: int, parts: dict[str, str | None]
) -> tuple[dict[str, list[File]], list[File]]:
    by_part, outside = defaultdict(list), []
    for file in files:
        part = parts[file.directories[depth]] if len(file.directories) > depth else None
        if part is None:
            outside.append(file)
        else:
            rest = file.directories[:depth] + file.directories[depth + bool(part) :]
            by_part[part or TRAIN].append(file._replace(directories=rest))
    return dict(by_part), outside


def _is_unlabelled(test_files: list[File], training_files: list[File]) -> bool:
    """Whether all test files are in one directory that is none of the classes, such as test/unknown."""
    test, training = (
        {file.directories[:1] for file in files} - {()} for files in (test_files, training_files)
    )
    return len(test) == 1 and len(training) > 1 and test.isdisjoint(training)


def _check_is_unambiguous(children: dict[str, set[str]], counts: Counter[str], example: File) -> None:
    if not 2 <= len(children) <= 3:
        return
    (largest, size), (second, second_size) = counts.most_common(2)
    inner = children[largest]
    are_alike = len(inner) > 1 and all(each == inner for each in children.values())
    if (
        are_alike
        and size >= _MIN_SIZE_RATIO * second_size
        and not any(_SESSION.fullmatch(name) or name_part(name) for name in inner)
    ):
        root = example.path.removesuffix(example.name)
        raise InputError(
            f"In {root}, {largest!r} and {second!r} hold the same directories, so they may be splits or "
            f"classes. For splits, give {largest!r} as the data and {second!r} as --test. "
            f"For classes, give --label '({'|'.join(map(re.escape, children))})/'"
        )
