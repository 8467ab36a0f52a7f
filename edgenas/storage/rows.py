"""rows.npz: what a run did with each row, so that a later run or an evaluation keeps them apart."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgenas.data.row_roles import RowRoles
from edgenas.errors import InputError
from edgenas.model_metadata import decode_metadata, encode_metadata
from edgenas.specs import ModelSpec
from edgenas.storage.run_directory import read_arrays, write_arrays


class StoredRows(NamedTuple):
    row_roles: RowRoles
    # What the rows were read to and hashed as.
    model_spec: ModelSpec
    # After a warm start: each row's role in the earlier run, from which the splits are made again.
    earlier_roles: np.ndarray | None


def write_rows(path: Path, rows: StoredRows) -> None:
    metadata = np.frombuffer(json.dumps(encode_metadata(rows.model_spec)).encode(), np.uint8)
    write_arrays(path, rows.row_roles._asdict() | {"metadata": metadata, "earlier_roles": rows.earlier_roles})


def read_rows(path: Path) -> StoredRows | None:
    """Return None for a run that did not store its rows, as in format 1."""
    if not path.exists():
        return None
    arrays = read_arrays(path)
    try:
        model_spec = decode_metadata(json.loads(arrays["metadata"].tobytes()), path)
        return StoredRows(
            RowRoles(arrays["hashes"], arrays["roles"]), model_spec, arrays.get("earlier_roles")
        )
    except (KeyError, ValueError):
        raise InputError(f"{path} is damaged") from None
