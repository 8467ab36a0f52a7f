"""What a run did with each row. Rows are identified by content, so files may move and rows be reordered."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from edgenas.specs import InputSpec, TableSpec


class Role(IntEnum):
    UNUSED = 0
    TRAINING = 1
    # Chose or calibrated the model, but gave no gradient.
    VALIDATION = 2
    TEST = 3


class RowRoles(NamedTuple):
    """One entry for each row, in the order of the user's data."""

    hashes: np.ndarray
    roles: np.ndarray

    def find_roles(self, hashes: np.ndarray) -> np.ndarray:
        """Of equal rows, the nth takes the role of the nth stored one, and any further one is UNUSED."""
        order, stored_order = (np.argsort(each, kind="stable") for each in (hashes, self.hashes))
        ordered, stored = hashes[order], self.hashes[stored_order]
        indices = stored.searchsorted(ordered) + np.arange(len(ordered)) - ordered.searchsorted(ordered)
        is_stored = indices < stored.searchsorted(ordered, "right")
        roles = np.zeros(len(hashes), np.int8)
        roles[order[is_stored]] = self.roles[stored_order[indices[is_stored]]]
        return roles

    def add_used_rows(self, other: "RowRoles") -> "RowRoles":
        """Append the training and validation rows of `other` that are absent here."""
        is_added = is_used(other.roles) & ~np.isin(other.hashes, self.hashes)
        return RowRoles(
            np.append(self.hashes, other.hashes[is_added]), np.append(self.roles, other.roles[is_added])
        )


def is_used(roles: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that influenced the model."""
    return (roles == Role.TRAINING) | (roles == Role.VALIDATION)


def hash_inputs(inputs: np.ndarray, spec: InputSpec) -> np.ndarray:
    """Images must have their decoded size. A table may have any float type."""
    from edgenas.data.storage import compute_row_hashes

    if isinstance(spec, TableSpec):
        # In format 1, a float32 input has its offset subtracted already.
        offsets = [column.offset for column in spec.columns]
        inputs = inputs - offsets if inputs.dtype == np.float64 and any(offsets) else inputs
        inputs = np.where(np.isnan(inputs), np.float32("inf"), inputs.astype(np.float32, copy=False))
    return compute_row_hashes(inputs)
