"""Adapts a model's input to synthetic outliers, which lie far outside the training data's range."""

from dataclasses import replace

import numpy as np

from edgenas.data.storage import iterate_chunks
from edgenas.data.synthetic.tables import measure_columns
from edgenas.specs import AudioSpec, ImageSpec, InputSpec, TableSpec

# The graph clips at this multiple of the training data's extreme, so that int8 keeps its resolution.
_LIMIT_FACTOR = 1.25
# In standard deviations. The graph's soft limit is 4 scales, and a distance needs a wider linear range.
_DISTANCE_SCALE = 4


def limit_input(spec: InputSpec, inputs: np.ndarray, rows: np.ndarray, learns_distance: bool) -> InputSpec:
    """`rows` are the training rows of `inputs`."""
    if isinstance(spec, TableSpec):
        spec = _center_categories(spec, training := inputs[rows])
        return _widen_columns(spec, training) if learns_distance else spec
    if isinstance(spec, AudioSpec) or spec.limit or spec.dtype == "uint8":
        return spec
    shape = (-1,) if isinstance(spec, ImageSpec) else (-1, 1)
    mean, std = np.reshape(spec.mean, shape), np.reshape(spec.std, shape)
    chunks = iterate_chunks(len(rows), inputs[0].size)
    extreme = max(float(np.abs((inputs[rows[chunk]] - mean) / std).max()) for chunk in chunks)
    return replace(spec, limit=round(_LIMIT_FACTOR * max(extreme, 1), 3))


def _center_categories(spec: TableSpec, training: np.ndarray) -> TableSpec:
    """The graph ignores a category's `center`. It records the commonest one, to explain an anomaly by."""
    columns = tuple(
        replace(column, center=float(np.bincount(values[values >= 0].astype(np.int64), minlength=1).argmax()))
        if column.categories
        else column
        for column, values in zip(spec.columns, training.T, strict=True)
    )
    return replace(spec, columns=columns)


def _widen_columns(spec: TableSpec, training: np.ndarray) -> TableSpec:
    deviations = measure_columns(spec, training)[1].tolist()
    columns = tuple(
        column
        if column.categories
        else replace(column, scale=_DISTANCE_SCALE * deviation, tail_scale=None, tail_limit=0.0)
        for column, deviation in zip(spec.columns, deviations, strict=True)
    )
    return replace(spec, columns=columns)
