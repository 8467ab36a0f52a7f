"""Labelled samples whose files are decoded only as they are scored."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from edgenas.data.dataset import InferredOption
from edgenas.data.samples import Samples
from edgenas.data.storage import iterate_chunks
from edgenas.specs import AudioSpec, ImageSpec


@dataclass
class LabelledData:
    samples: Samples
    # Names for the labels 0, 1, 2, ...
    class_names: tuple[str, ...] = ()
    notes: list[InferredOption] = field(default_factory=list)
    # If given, these files or clips replace `samples.inputs`, and are decoded as `spec` says.
    items: list[str | tuple[str, float]] = field(default_factory=list)
    spec: ImageSpec | AudioSpec | None = None

    def iterate_inputs(self, step: int = 1) -> Iterator[np.ndarray]:
        """Yield batches of every `step`th input. Image files have their decoded size."""
        if self.spec:
            from edgenas.data.directories.media import decode_files

            return decode_files(self.items[::step], self.spec)
        inputs = self.samples.inputs[::step]
        return (inputs[chunk] for chunk in iterate_chunks(len(inputs), inputs[0].size))
