"""Named arrays, from an .npz, a built-in name, a dict, a pair or a torch Dataset."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from edgenas.data.arrays.built_in import load_built_in_arrays
from edgenas.data.options import Source
from edgenas.data.samples import TEST, TRAIN, VALIDATION
from edgenas.data.sources import BUILT_IN, get_path, get_source_name
from edgenas.data.text import format_truncated_list, summarize_error
from edgenas.errors import InputError

_ROLES = {
    "x": "x images data inputs features",
    "y": "y labels label targets target",
    "groups": "groups group",
    "weights": "weights weight",
    "classes": "classes classnames labelnames targetnames",
    "columns": "columns featurenames",
}
_PARTS = {TRAIN: "train training", VALIDATION: "val valid validation", TEST: "test testing"}
_ROLE_BY_WORD = {word: role for role, words in _ROLES.items() for word in words.split()}
_PART_BY_WORD = {word: part for part, words in _PARTS.items() for word in words.split()}


class Bundle:
    """Arrays by role and part, each read when asked for. x_train, train_x, X and trainImages are alike."""

    def __init__(self, source: Source) -> None:
        self.name = get_source_name(source)
        self._arrays = _open_arrays(source)
        self._keys: dict[tuple[str, str], str] = {}
        self.unused: list[str] = []
        for key in self._arrays:
            if (role_and_part := _parse_key(str(key))) is None:
                self.unused.append(str(key))
            elif self._keys.setdefault(role_and_part, key) != key:
                raise InputError(f"{self.name} has both {self._keys[role_and_part]!r} and {key!r}: keep one")
        self.parts = [part for part in _PARTS if ("x", part) in self._keys]
        if not self.parts:
            raise InputError(
                f"{self.name} has no array x, x_train or x_test; "
                f"it has {format_truncated_list([*self._arrays]) or 'none'}"
            )

    @property
    def held_out_part(self) -> str:
        return TEST if TEST in self.parts else self.parts[0]

    def get_title(self, role: str, part: str = TRAIN) -> str:
        return f"{self._keys.get((role, part), f'{role}_{part}')} in {self.name}"

    def get(self, role: str, part: str = TRAIN) -> Any:
        """Return an array, a DataFrame as it was given, or None."""
        if (role, part) not in self._keys:
            return None
        try:
            value = self._arrays[self._keys[role, part]]
            return value if role == "x" and hasattr(value, "columns") else _to_array(value)
        except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            cause = summarize_error(error)
            if "pickle" in cause:
                cause = "it holds Python objects, which are not loaded. Save it with a number or str dtype"
            raise InputError(f"Cannot read {self.get_title(role, part)}: {cause}") from error

    def get_column_names(self, role: str) -> tuple[str, ...]:
        return tuple(map(str, getattr(self._arrays[self._keys[role, TRAIN]], "columns", ())))


def _parse_key(key: str) -> tuple[str, str] | None:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).lower())
    part = next((_PART_BY_WORD[word] for word in words if word in _PART_BY_WORD), TRAIN)
    role = _ROLE_BY_WORD.get("".join(word for word in words if word not in _PART_BY_WORD))
    return (role, part) if role else None


def _to_array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _open_arrays(source: Source) -> Mapping[str, Any]:
    if isinstance(source, str | PurePath):
        return load_built_in_arrays(str(source)) if source in BUILT_IN else _open_file(source)
    if isinstance(source, Mapping):
        return source
    if isinstance(source, tuple | list) and len(source) == 2:
        return {"x": source[0], "y": source[1]}
    if hasattr(source, "shape"):
        return {"x": source}
    if hasattr(source, "__getitem__") or hasattr(source, "__iter__"):
        return _read_dataset(source)
    raise InputError(f"Cannot read data from an object of type {type(source).__name__}")


def _open_file(source: str | PurePath) -> Mapping[str, Any]:
    try:
        opened = np.load(get_path(source), allow_pickle=False)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{source} is damaged, or was not written by numpy.savez") from error
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}") from error
    return {"x": opened} if isinstance(opened, np.ndarray) else opened


def _read_dataset(dataset: Any) -> dict[str, Any]:
    if hasattr(dataset, "batch_sampler"):
        # A DataLoader: its data set has the samples unbatched, in a fixed order and with none dropped.
        from torch.utils.data import Subset

        indices = getattr(dataset.sampler, "indices", None)
        dataset = dataset.dataset if indices is None else Subset(dataset.dataset, sorted(map(int, indices)))
    sized = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    inputs: list[np.ndarray] = []
    labels = []
    for index, item in enumerate((dataset[index] for index in range(len(dataset))) if sized else dataset):
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(f"Item {index} of the data set is not an (input, label) pair")
        inputs.append(
            _to_array(_resize_like(item[0], inputs[:1]) if hasattr(item[0], "getbands") else item[0])
        )
        labels.append(_to_array(item[1]))
        if inputs[-1].shape != inputs[0].shape:
            raise InputError(
                f"The data set's item {index} has the shape {inputs[-1].shape}, item 0 {inputs[0].shape}"
            )
    arrays = {"x": inputs, "y": labels}
    # A Subset, as from random_split, leaves the class names with the data set that it wraps.
    while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return arrays | {"classes": dataset.classes} if hasattr(dataset, "classes") else arrays


def _resize_like(image: Any, earlier: list[np.ndarray]) -> np.ndarray:
    """Pillow images come in any size, and take that of the first, which is limited as a file's would be."""
    from edgenas.data.images.files import MAX_DECODED_SIZE
    from edgenas.data.images.resizing import resize_bilinear

    scale = min(1, MAX_DECODED_SIZE / max(image.size))
    height, width = (
        earlier[0].shape[:2] if earlier else (max(1, round(side * scale)) for side in image.size[::-1])
    )
    return resize_bilinear(image, height, width)
