"""A few test rows as the user gave them, from which the parity test starts."""

from dataclasses import dataclass, replace

import numpy as np

from edgenas.data.options import Source
from edgenas.errors import CheckFailed, InputError
from edgenas.specs import ImageSpec, ModelSpec, TableSpec


@dataclass(frozen=True)
class RawRows:
    # Indices into the test rows, and files, arrays or tables that hold those rows in that order.
    rows: np.ndarray
    sources: list[Source]

    def read(self, model_spec: ModelSpec) -> np.ndarray:
        """Return what firmware would pass: the values, without any offset or range of `description`."""
        from edgenas.data.inputs import read_inputs

        spec = model_spec.input
        if isinstance(spec, TableSpec):
            spec = replace(spec, columns=tuple(replace(column, offset=0.0) for column in spec.columns))
        elif isinstance(spec, ImageSpec) and spec.dtype == "uint8":
            spec = replace(spec, value_range=(0, 255))
        batches = read_inputs(self.sources, replace(model_spec, input=spec), is_strict=False)
        try:
            return np.concatenate([inputs for _, inputs in batches])
        except InputError as error:
            raise CheckFailed(f"Parity failed: from the raw data, the model cannot be fed: {error}") from None
