"""For --task anomaly: which of the user's labels are normal."""

import re
from collections.abc import Mapping, Sequence

from edgenas.data.text import format_truncated_list, make_value_key
from edgenas.errors import InputError, make_unknown_name_error
from edgenas.tasks.anomaly import LABELS

# The label of a sample that came without one.
UNLABELLED = LABELS[0]
ANOMALY_ADVICE = "For normal data without classes, give --task anomaly"
_NORMAL_WORDS = re.compile(r"normal|healthy|good|ok|okay|nominal|benign|pass|inliers?|non? (fault|defect)\w*")
_ANOMALY_WORDS = re.compile(
    r"anomal(y|ies|ous)|abnormal|outliers?|fault[sy]?|defect(s|ive)?|broken|bad|damaged?|fail(ed|ures?)?|frauds?"
)
_BINARY_PAIRS = (["0", "1"], ["false", "true"], ["no", "yes"])
# Of two classes with neutral names, the rarer is the anomaly if it has at most this fraction of the samples.
_MAX_ANOMALY_FRACTION = 0.3


def names_normal(name: str) -> bool:
    return _contains_word(_NORMAL_WORDS, name) and not re.search(r"(?i)\bnot[\W_]", name)


def names_anomaly(name: str) -> bool:
    return _contains_word(_ANOMALY_WORDS, name) and not names_normal(name)


def find_normal_labels(counts: Mapping[str, int], given: Sequence[str] = ()) -> tuple[str, ...]:
    """`counts` has the size of each class, and `given` is --normal. Classes may all be modes of normal."""
    labels, by_key = tuple(counts), {make_value_key(label): label for label in counts}
    for name in given:
        if make_value_key(name) not in by_key:
            raise make_unknown_name_error("class for --normal", name, labels)
    if given:
        return tuple(dict.fromkeys(by_key[make_value_key(name)] for name in given))
    if named := tuple(filter(names_normal, labels)):
        return named
    if (others := tuple(label for label in labels if not names_anomaly(label))) != labels:
        if not others:
            raise InputError(
                f"--task anomaly trains on normal data, but the classes are {format_truncated_list(labels)}: "
                "name the normal ones with --normal"
            )
        return others
    if len(labels) == 2:
        rare, common = sorted(labels, key=counts.__getitem__)
        if counts[rare] <= _MAX_ANOMALY_FRACTION * sum(counts.values()):
            return (common,)
        if sorted(map(str.lower, labels)) in _BINARY_PAIRS:
            return (min(labels, key=str.lower),)
    return labels


def match_normal_labels(counts: Mapping[str, int], normal_labels: Sequence[str]) -> tuple[str, ...]:
    """Return the normal ones among the classes of other data, given the training data's `normal_labels`."""
    keys = set(map(make_value_key, normal_labels))
    if matched := tuple(label for label in counts if make_value_key(label) in keys or names_normal(label)):
        return matched
    if tuple(normal_labels) != (UNLABELLED,):
        return ()
    if any(set(map(str.lower, counts)) <= set(pair) for pair in _BINARY_PAIRS):
        return tuple(label for label in counts if label.lower() in (pair[0] for pair in _BINARY_PAIRS))
    if all(map(names_anomaly, counts)):
        return ()
    if len(found := find_normal_labels(counts)) == len(counts) > 1:
        raise InputError(
            f"The training data has no labels, so it is unclear which of {format_truncated_list(found)} "
            "are normal: name them with --normal"
        )
    return found


def _contains_word(pattern: re.Pattern[str], name: str) -> bool:
    words = " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    return re.search(rf"\b({pattern.pattern})\b", words) is not None
