"""Labelled data in the form that the model takes, and its splits."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgenas.data.raw import RawRows
from edgenas.data.row_roles import RowRoles
from edgenas.data.sample_sources import SampleSources
from edgenas.specs import ModelSpec

_PARITY_ROWS, _PARITY_BYTES = 64, 2_000_000


@dataclass(frozen=True)
class Rows:
    """`inputs` has the type and shape that model.onnx takes, and may be a read-only memory map."""

    inputs: np.ndarray
    # int64 class indices, or values in the label's own units. N x outputs for a task with several.
    targets: np.ndarray
    weights: np.ndarray | None = None
    # The last rows are synthetic outliers, which take the place of this fraction of the training samples.
    outlier_count: int = 0
    outlier_fraction: float = 0.0

    def __len__(self) -> int:
        return len(self.targets)

    def select(self, rows: np.ndarray) -> "Rows":
        return Rows(
            self.inputs[rows], self.targets[rows], None if self.weights is None else self.weights[rows]
        )

    def sample_epoch(self, rows: np.ndarray, seed: int | list[int]) -> np.ndarray:
        """Return `rows` in random order, some of them replaced by synthetic outliers."""
        rng = np.random.default_rng(seed)
        order = rng.permutation(rows)
        if self.outlier_count:
            # Evenly spaced, so that every batch has the same fraction.
            is_replaced = np.diff(np.floor(np.arange(len(rows) + 1) * self.outlier_fraction)) > 0
            order[is_replaced] = len(self) - 1 - rng.integers(self.outlier_count, size=is_replaced.sum())
        return order

    def select_parity_rows(self) -> np.ndarray:
        count = min(len(self), max(8, min(_PARITY_ROWS, _PARITY_BYTES // self.inputs[0].nbytes)))
        return np.linspace(0, len(self) - 1, count).astype(int)


class Fold(NamedTuple):
    """Indices into a dataset's rows."""

    train: np.ndarray
    validation: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """All that a search may see. The test rows are kept elsewhere."""

    model_spec: ModelSpec
    rows: Rows
    # One fold is a hold-out split; several are cross-validation.
    folds: tuple[Fold, ...]
    # Images whose resolution is searched: the longer sides to choose from, rising. Otherwise empty.
    input_sizes: tuple[int, ...] = ()
    # The final training's rows, and the validation rows that it leaves out. None under cross-validation.
    final_fold: Fold | None = None


class InferredOption(NamedTuple):
    """Something that was inferred from the data, and the option that overrides it, if there is one."""

    what: str
    value: str
    option: str = ""


@dataclass(frozen=True)
class TestSet:
    rows: Rows
    # Equal for rows that are not independent.
    groups: np.ndarray
    raw: RawRows | None
    # What was kept on one side of the splits, and why.
    grouping: str
    sources: SampleSources | None = None


@dataclass(frozen=True)
class LoadedData:
    name: str
    dataset: Dataset
    test_set: TestSet
    inferences: tuple[InferredOption, ...]
    # Changes whenever an input, a label or a split does.
    fingerprint: str
    # Covers all rows that were read. A row that only an earlier run used keeps the role that it had there.
    row_roles: RowRoles
    earlier_roles: np.ndarray | None

    @property
    def test(self) -> Rows:
        return self.test_set.rows
