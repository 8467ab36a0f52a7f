"""Image resizing, shared by training and inference."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgenas.data.limits import check_memory
from edgenas.data.storage import cached, collect, compute_row_hashes, digest, iterate_chunks
from edgenas.specs import ImageSpec

if TYPE_CHECKING:
    from PIL.Image import Image

RESIZE_RULE = (
    "Turn the image upright, lay any transparency on white, and stretch it without cropping to the decoded "
    "size and then to the input size, each time with Pillow's antialiased bilinear filter."
)


def resize_images(inputs: np.ndarray, spec: ImageSpec, cache_directory: Path | None = None) -> np.ndarray:
    """Return N x H x W x C at the size of `spec`, memory-mapped from `cache_directory` if given."""
    if inputs.shape[1:3] == (spec.height, spec.width):
        return inputs
    shape = (len(inputs), spec.height, spec.width, inputs.shape[3])
    batches = (
        np.stack([resize_image(image, spec.height, spec.width) for image in np.asarray(inputs[chunk])])
        for chunk in iterate_chunks(len(inputs), max(inputs[:1].size, spec.height * spec.width))
    )
    if cache_directory is None or not len(inputs):
        check_memory(
            np.prod(shape, dtype=float) * inputs.itemsize, "The resized images", "lower --input-size"
        )
        return collect(batches, shape, inputs.dtype)
    return cached(cache_directory, _compute_cache_key(inputs), batches, shape, inputs.dtype)


def resize_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """`image` is uint8 or float32 H x W x C. Pillow takes anything but 8-bit RGB one channel at a time."""
    from PIL.Image import fromarray

    if image.dtype == np.uint8 and image.shape[2] == 3:
        return resize_bilinear(fromarray(image), height, width)
    return np.dstack([resize_bilinear(fromarray(plane), height, width) for plane in image.transpose(2, 0, 1)])


def resize_bilinear(image: "Image", height: int, width: int) -> np.ndarray:
    from PIL.Image import Resampling

    return np.asarray(image.resize((width, height), Resampling.BILINEAR)).reshape(height, width, -1)


def _compute_cache_key(inputs: np.ndarray) -> str:
    # A whole mapped file is keyed by path and mtime, which avoids reading it. A view must be hashed.
    if isinstance(inputs, np.memmap) and inputs.filename and not isinstance(inputs.base, np.ndarray):
        path = Path(inputs.filename)
        return digest(path, path.stat().st_mtime_ns, inputs.offset, inputs.shape)
    return digest(compute_row_hashes(inputs), inputs.shape)
