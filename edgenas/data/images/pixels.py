"""Converts image arrays of any layout and value range to a model's N x H x W x C input."""

from dataclasses import replace

import numpy as np

from edgenas.data.images.bands import MAX_BANDS
from edgenas.data.images.resizing import resize_images
from edgenas.data.storage import collect, iterate_chunks
from edgenas.errors import InputError
from edgenas.specs import ImageSpec

_COMMON_CHANNEL_COUNTS = (1, 3, 4)
_MAX_UPSCALE_FACTOR, _MAX_UPSCALED_BYTES = 2, 1e9


def infer_image_spec(
    values: np.ndarray, data_name: str, input_size: int | None, is_format_1: bool
) -> ImageSpec:
    images = _to_channels_last(values, data_name)
    _, height, width, channels = images.shape
    if channels == 4 and (is_format_1 or is_alpha(images[:: max(1, len(images) // 100), ..., 3])):
        channels = 3
    value_range = (
        _infer_value_range(values) if values.dtype != np.uint8 and values.dtype.kind in "biuf" else None
    )
    image = ImageSpec(
        height, width, channels, (), (), (height, width), value_range, has_bands=channels not in (1, 3)
    )
    if value_range and not is_format_1:
        image = (
            replace(image, value_range=(0.0, 255.0))
            if _fits_uint8(values)
            else replace(image, dtype="float32")
        )
    return resize_spec(image, input_size, len(values)) if input_size else image


def resize_spec(native_spec: ImageSpec, longer_side: int, image_count: int) -> ImageSpec:
    """Return `native_spec` at `longer_side`. Raise if upscaling `image_count` images is too large."""
    resized = native_spec.resize_longer_side(longer_side)
    byte_count = image_count * np.prod(resized.shape, dtype=float) * np.dtype(native_spec.dtype).itemsize
    if longer_side > _MAX_UPSCALE_FACTOR * max(native_spec.decoded) and byte_count > _MAX_UPSCALED_BYTES:
        raise InputError(
            f"--input-size {longer_side} would enlarge images of {max(native_spec.decoded)} pixels to "
            f"{byte_count / 1e9:.1f} GB. Above {_MAX_UPSCALED_BYTES / 1e9:g} GB, "
            f"the limit is {_MAX_UPSCALE_FACTOR} times their size"
        )
    return replace(resized, decoded=(resized.height, resized.width))


def is_alpha(band: np.ndarray) -> bool:
    """An alpha band is mostly 0 or its maximum. A measured band, such as infrared, is not."""
    return bool(np.mean((band == 0) | (band == band.max())) > 0.5)


def prepare_images(values: np.ndarray, spec: ImageSpec, data_name: str) -> np.ndarray:
    if values.ndim == 2 or (values.ndim == 3 and spec.channels > 1 and spec.channels in values.shape[::2]):
        values = values[None]
    images = _to_channels_last(values, data_name)
    has_alpha = (images.shape[3], spec.channels) == (4, 3)
    if images.shape[3] != spec.channels and not has_alpha:
        raise InputError(f"{data_name} has images of {images.shape[3]} channels, not {spec.channels}")
    images = (
        _convert_to_uint8(images, spec.value_range, data_name)
        if spec.dtype == "uint8"
        else convert_to_float32(images, spec, data_name)
    )
    if has_alpha:
        from edgenas.data.images.files import remove_alpha

        images = remove_alpha(images, spec.value_range[1] if spec.value_range else 255)
    if images.shape[1:] != spec.shape:
        images = resize_images(images, spec.resize_longer_side(max(spec.decoded)))
    return np.ascontiguousarray(resize_images(images, spec))


def convert_to_float32(images: np.ndarray, spec: ImageSpec, data_name: str) -> np.ndarray:
    """Return float32 images. uint8 is scaled if the training data was 8-bit scaled to [0, 1]."""
    assert spec.value_range
    if images.dtype == np.uint8 and spec.value_range == (0, 1):
        return images / np.float32(255)
    _check_range(images, spec.value_range, data_name)
    return images.astype(np.float32, copy=False)


def normalize_for_display(images: np.ndarray) -> np.ndarray:
    """Return uint8 images of one or three channels."""
    images = images[..., : 3 if images.shape[3] >= 3 else 1]
    return _convert_to_uint8(images, (float(images.min()), float(images.max()) + 1e-6), "the images")


def _fits_uint8(values: np.ndarray) -> bool:
    blocks = (values[chunk] for chunk in iterate_chunks(len(values), values[0].size))
    return all(
        block.min() >= 0 and block.max() <= 255 and (block.astype(np.uint8) == block).all()
        for block in blocks
    )


def _check_range(images: np.ndarray, value_range: tuple[float, float], data_name: str) -> None:
    """Raise if the median is far from `value_range`, which indicates other units. Outliers pass."""
    (low, high), median = value_range, float(np.median(images.flat[:: max(1, images.size // 1000)]))
    is_in_range = (
        low - 4 * (high - low) <= median <= high + 4 * (high - low) or 0.5 < median / (high or 1) < 2
    )
    if not is_in_range:
        raise InputError(
            f"{data_name} ranges from {images.min():g} to {images.max():g}, "
            f"the training images from {low:g} to {high:g}"
        )


def _to_channels_last(values: np.ndarray, data_name: str) -> np.ndarray:
    if values.ndim == 3:
        return values[..., None]
    if values.ndim == 4 and values.shape[3] in _COMMON_CHANNEL_COUNTS:
        return values
    if values.ndim == 4 and values.shape[1] in _COMMON_CHANNEL_COUNTS:
        return values.transpose(0, 2, 3, 1)
    if values.ndim == 4:
        _, first, middle, last = values.shape
        # The channel axis differs from two equal axes, or else is the shorter outer axis.
        is_channels_first = middle == last != first or (first != middle and first < last)
        if (first if is_channels_first else last) <= MAX_BANDS:
            return values.transpose(0, 2, 3, 1) if is_channels_first else values
    raise InputError(
        f"{data_name} has the shape {values.shape}; images are N x H x W, with up to {MAX_BANDS} channels"
    )


def _infer_value_range(values: np.ndarray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    # Resampling can overshoot the range a little.
    for upper_bound in (1.0, 255.0) if values.dtype.kind in "bf" else (255.0,):
        if (
            -0.05 * upper_bound <= low
            and high <= 1.05 * upper_bound
            and (low >= 0 or high > 0.9 * upper_bound)
        ):
            return 0.0, upper_bound
    return low, max(high, low + 1e-6)


def _convert_to_uint8(
    images: np.ndarray, value_range: tuple[float, float] | None, data_name: str
) -> np.ndarray:
    if images.dtype == np.uint8:
        return images
    low, high = value_range or _infer_value_range(images)
    _check_range(images, (low, high), data_name)
    batches = (
        ((images[chunk].astype(np.float64) - low) * (255 / (high - low))).round().clip(0, 255)
        for chunk in iterate_chunks(len(images), images[0].size)
    )
    return collect(batches, images.shape, np.uint8)
