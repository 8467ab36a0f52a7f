"""The hashes and roles of the rows that a run has read and split."""

from collections.abc import Callable

import numpy as np

from edgenas.data.options import DataOptions
from edgenas.data.row_roles import Role, hash_inputs
from edgenas.data.samples import Reading
from edgenas.data.splits.splitting import Split
from edgenas.specs import InputSpec, TableSpec


def hash_reading(
    reading: Reading,
    spec: InputSpec,
    read_hashes: np.ndarray,
    options: DataOptions,
    to_inputs: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """Return `hash_inputs` of all parts. `read_hashes`, of the rows as they were read, often equals it."""
    if not (options.is_format_1 or isinstance(spec, TableSpec)):
        return read_hashes
    return np.concatenate([hash_inputs(to_inputs(each.inputs), spec) for each in reading.parts.values()])


def assign_roles(split: Split, row_count: int, earlier_roles: np.ndarray | None) -> np.ndarray:
    roles = np.zeros(row_count, np.int8) if earlier_roles is None else earlier_roles.copy()
    was_trained_on = roles == Role.TRAINING
    roles[split.rows], roles[split.test_rows] = Role.TRAINING, Role.TEST
    if split.final_fold:
        roles[split.rows[split.final_fold.validation]] = Role.VALIDATION
    roles[was_trained_on] = Role.TRAINING
    return roles
