"""Runs another tool's ONNX classifier: fits inputs to its tensor, and returns probabilities."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from onnxruntime import InferenceSession

from edgenas.backends.onnx.predictor import describe_runtime_error
from edgenas.data.images.pixels import prepare_images
from edgenas.data.labelled.foreign_input import ForeignInput
from edgenas.errors import InputError

_DTYPES = {"float": "float32", "double": "float64"}
_NUMBERS = ("float32", "float64", "float16", "uint8", "int8", "int16", "int32", "int64")
_VALUES_PER_BATCH = 500_000


class Normalization(NamedTuple):
    """The model takes (value - mean) / std. Each has one number, or one for each channel or column."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


# What models of 8-bit images expect, the most common first: 0 to 1, 0 to 255, -1 to 1, ImageNet's statistics.
PIXEL_NORMALIZATIONS = (
    Normalization((0.0,), (255.0,)),
    Normalization(),
    Normalization((127.5,), (127.5,)),
    Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
)


class ForeignClassifier:
    def __init__(self, session: InferenceSession) -> None:
        self._session, inputs = session, session.get_inputs()
        if len(inputs) != 1:
            raise InputError(f"The model has {len(inputs)} inputs, and evaluate feeds only one")
        self._name, element = inputs[0].name, inputs[0].type.removeprefix("tensor(").removesuffix(")")
        if (dtype := _DTYPES.get(element, element)) not in _NUMBERS or len(inputs[0].shape) < 2:
            raise InputError(
                f"The model takes a {inputs[0].type} of {inputs[0].shape}, not a batch of numbers"
            )
        batch, *shape = (size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape)
        self.dtype, self._fixed_batch, self.input = np.dtype(dtype), batch, ForeignInput(tuple(shape))
        # scikit-learn's converter gives the label first, and then the probabilities, as a tensor or as maps.
        outputs = [each for each in session.get_outputs() if "float" in each.type or "double" in each.type]
        if not outputs:
            raise InputError("The model has no output of probabilities or logits")
        self._output = outputs[0].name
        # The class of each output, if the file names them.
        self.labels: tuple[str, ...] = ()
        with suppress(ValueError):
            named = json.loads(session.get_modelmeta().custom_metadata_map.get("labels", "[]"))
            self.labels = tuple(map(str, named)) if isinstance(named, list) else ()

    def compute_scores(self, inputs: np.ndarray, normalization: Normalization) -> np.ndarray:
        """Return the model's own N x outputs values."""
        size = self._fixed_batch or max(1, _VALUES_PER_BATCH // inputs[0].size)
        return np.concatenate(
            [
                self._run(self._prepare(inputs[start : start + size], normalization))
                for start in range(0, len(inputs), size)
            ]
        )

    def _prepare(self, inputs: np.ndarray, normalization: Normalization) -> np.ndarray:
        inputs, shape = self._fit_shape(inputs), self.input.shape
        if normalization != Normalization():
            is_first = self.input.is_channels_first or (len(shape) == 2 and inputs.shape[1] < inputs.shape[2])
            channel_count = inputs.shape[1 if is_first else -1]
            if {len(each) for each in normalization} - {1, channel_count}:
                raise InputError(
                    f"--mean and --std take one number, or one for each of {channel_count} channels"
                )
            axes = (-1, *[1] * (len(shape) - 1) * is_first)
            mean, std = (np.array(each, np.float32).reshape(axes) for each in normalization)
            inputs = (inputs - mean) / std
        if self.dtype.kind != "f" and inputs.dtype != self.dtype:
            limits = np.iinfo(self.dtype)
            inputs = np.round(inputs.astype(np.float64)).clip(limits.min, limits.max)
        return np.ascontiguousarray(inputs, self.dtype)

    def _fit_shape(self, inputs: np.ndarray) -> np.ndarray:
        shape = self.input.shape

        def fits(values: np.ndarray) -> bool:
            sizes = values.shape[1:]
            return len(sizes) == len(shape) and all(
                own in (None, size) for own, size in zip(shape, sizes, strict=True)
            )

        squeezed = inputs.reshape(len(inputs), *(size for size in inputs.shape[1:] if size != 1))
        layouts = [inputs, np.moveaxis(inputs, -1, 1), np.moveaxis(inputs, 1, -1), squeezed]
        layouts += [squeezed[:, None], squeezed[..., None], inputs.reshape(len(inputs), -1)]
        if (fitting := next(filter(fits, layouts), None)) is not None:
            return fitting
        if len(shape) == 3 and inputs.ndim > 2 and inputs.dtype == np.uint8 and all(shape):
            resized = prepare_images(inputs, self.input.describe_images(None), "The data")
            return np.moveaxis(resized, -1, 1) if self.input.is_channels_first else resized
        found = " x ".join(map(str, ["N", *inputs.shape[1:]]))
        raise InputError(f"The model takes {self.input.format_shape()}, but the data is {found}")

    def _run(self, inputs: np.ndarray) -> np.ndarray:
        padded = np.resize(inputs, (self._fixed_batch, *inputs.shape[1:])) if self._fixed_batch else inputs
        try:
            output: Any = self._session.run([self._output], {self._name: padded})[0]
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise InputError(f"ONNX Runtime cannot run the model: {describe_runtime_error(error)}") from None
        if isinstance(output, list) and output and isinstance(output[0], dict):
            self.labels = self.labels or tuple(map(str, output[0]))
            output = [list(row.values()) for row in output]
        values = np.asarray(output, np.float32)
        if values.shape[:1] != padded.shape[:1] or sum(size > 1 for size in values.shape[1:]) > 1:
            raise InputError(
                f"The model gives {list(values.shape)} for {len(padded)} inputs, not N x classes"
            )
        return values.reshape(len(padded), -1)[: len(inputs)]


def to_probabilities(scores: np.ndarray) -> np.ndarray:
    """`scores` are probabilities or logits. A single column is that of the second of two classes."""
    are_fractions = scores.min() >= 0 and scores.max() <= 1
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if are_fractions else np.zeros_like(scores), scores])
    if are_fractions and np.allclose(scores.sum(axis=1), 1, atol=0.05):
        return scores
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)
