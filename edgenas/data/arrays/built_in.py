"""Data sets that are known by name."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from edgenas.data.text import summarize_error
from edgenas.errors import InputError

_TORCHVISION = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
_CELL_MEASURES = (
    "radius,texture,perimeter,area,smoothness,compactness,concavity,concave points,symmetry,fractal dimension"
)


def load_built_in_arrays(name: str) -> dict[str, Any]:
    """Return the data set under the keys of an .npz."""
    rows: np.ndarray
    if name == "digits":
        rows = np.loadtxt(_load_from_scikit_learn("digits.csv.gz"), np.uint8, delimiter=",")
        return {"x": rows[:, :-1].reshape(-1, 8, 8), "y": rows[:, -1]}
    if name == "breast-cancer":
        rows = np.loadtxt(_load_from_scikit_learn("breast_cancer.csv"), delimiter=",", skiprows=1)
        forms = ("mean {}", "{} error", "worst {}")
        columns = [form.format(measure) for form in forms for measure in _CELL_MEASURES.split(",")]
        return {"x": rows[:, :-1], "y": rows[:, -1], "classes": ["malignant", "benign"], "columns": columns}
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgenas" / "datasets"
    try:
        return (
            _load_from_torchvision(name, directory)
            if name in _TORCHVISION
            else _load_california_housing(directory)
        )
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Could not download {name} into {directory} ({summarize_error(error)}). "
            "Without a network, give the data as a file; digits and breast-cancer need none"
        ) from error


def _load_from_scikit_learn(file: str) -> Path:
    # Importing scikit-learn to read these would take two seconds.
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise InputError("This data set comes with scikit-learn, which is not installed")
    return Path(package.origin).parent / "datasets" / "data" / file


def _load_from_torchvision(name: str, directory: Path) -> dict[str, Any]:
    from torchvision import datasets

    arrays: dict[str, Any] = {}
    for part in ("train", "test"):
        data = getattr(datasets, _TORCHVISION[name])(str(directory), train=part == "train", download=True)
        arrays |= {f"x_{part}": data.data, f"y_{part}": data.targets}
    return arrays if name == "mnist" else arrays | {"classes": data.classes}


def _load_california_housing(directory: Path) -> dict[str, Any]:
    from sklearn.datasets import fetch_california_housing

    data = fetch_california_housing(data_home=directory)
    return {"x": data.data, "y": data.target, "columns": data.feature_names}
