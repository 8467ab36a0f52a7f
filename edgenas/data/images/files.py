"""Decodes image files, and infers an input spec from a sample of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
from PIL import ExifTags, Image, ImageOps

from edgenas.data.images.bands import read_bands
from edgenas.data.images.pixels import convert_to_float32, is_alpha, resize_spec
from edgenas.data.images.resizing import resize_bilinear, resize_image
from edgenas.data.text import summarize_error
from edgenas.errors import InputError
from edgenas.specs import ImageSpec

MAX_DECODED_SIZE = 128
_MIN_SEARCHED_SIZE = 32
_BAND_SAMPLE_SIZE = 30
_SEARCH_SIZES = (24, 32, 48, 64, 96)
# Pillow can open many more, some of them by starting other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def infer_spec_from_files(
    paths: Sequence[str], file_count: int, input_size: int | None, is_format_1: bool
) -> tuple[ImageSpec, tuple[int, ...]]:
    """Return the spec for `paths`, a sample of `file_count` files, and the input sizes to search."""
    native_spec = (
        None if is_format_1 else _infer_multiband_spec(paths[:: -(-len(paths) // _BAND_SAMPLE_SIZE)])
    )
    native_spec = native_spec or _infer_color_spec(paths)
    longer_side = input_size or min(max(native_spec.decoded), MAX_DECODED_SIZE)
    decoded = resize_spec(native_spec, longer_side, file_count)
    if input_size or longer_side <= _MIN_SEARCHED_SIZE:
        return decoded, ()
    return decoded, (*[size for size in _SEARCH_SIZES if size < longer_side][-4:], longer_side)


def decode_image(path: str, spec: ImageSpec) -> np.ndarray:
    """Return H x W x C at the decoded size."""
    # A model of 8-bit images that were scaled to 0 to 1 takes ordinary files, in any colour mode.
    is_scaled = (
        spec.value_range == (0, 1)
        and spec.channels in (1, 3)
        and not spec.has_bands
        and spec.dtype == "float32"
    )
    if is_scaled and _read_pixels(path).dtype == np.uint8:
        return convert_to_float32(decode_image(path, replace(spec, dtype="uint8")), spec, path)
    if spec.has_bands or spec.dtype == "float32":
        return _decode_bands(path, spec)
    mode = "L" if spec.channels == 1 else "RGB"
    with open_image(path) as opened:
        # A JPEG can be decoded straight to a half, quarter or eighth, which is several times faster.
        opened.draft(None, (max(spec.decoded),) * 2)
        ImageOps.exif_transpose(opened, in_place=True)
        image = _convert_to_uint8(opened)
        if image.has_transparency_data:
            image = _composite_on_white(image)
        return resize_bilinear(image if image.mode == mode else image.convert(mode), *spec.decoded)


def remove_alpha(images: np.ndarray, white: float) -> np.ndarray:
    if images.dtype == np.uint8:
        return np.stack(
            [np.asarray(_composite_on_white(Image.fromarray(image)).convert("RGB")) for image in images]
        )
    return white + (images[..., :3] - white) * (images[..., 3:] / white)


@contextmanager
def open_image(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path} (damaged, or not an image)") from error
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} ({summarize_error(error)})") from error


def _infer_color_spec(paths: Sequence[str]) -> ImageSpec:
    sizes, has_color = [], False
    for path in paths:
        # Corrupt files are reported together, when all are decoded.
        with suppress(InputError), open_image(path) as image:
            # Asking a PNG for its EXIF data would decode it.
            is_rotated = (image.format != "PNG" or "exif" in image.info) and _get_exif_orientation(image) > 4
            sizes.append(image.size if is_rotated else image.size[::-1])
            has_color = has_color or Image.getmodebase(image.mode) != "L"
    height, width = (int(side) for side in np.median(sizes or [(1, 1)], axis=0))
    return ImageSpec(height, width, 3 if has_color else 1, (), (), (height, width))


def _infer_multiband_spec(paths: Sequence[str]) -> ImageSpec | None:
    """Return None unless every file has bands other than color and alpha, or more than 8 bits."""
    shapes, extremes, has_high_bit_depth = [], [], False
    for path in paths:
        with suppress(InputError):
            values = _read_pixels(path)
            is_color = values.shape[2] in (1, 3) or (values.shape[2] in (2, 4) and is_alpha(values[..., -1]))
            if values.dtype.itemsize == 1 and is_color and not _is_multipage_tiff(path):
                return None
            shapes.append((*values.shape[:2], values.shape[2] - (is_color and values.shape[2] in (2, 4))))
            extremes += [float(np.nanmin(values)), float(np.nanmax(values))]
            has_high_bit_depth |= values.dtype != np.uint8
    if not shapes:
        return None
    height, width, channels = (int(side) for side in np.quantile(shapes, 0.5, axis=0, method="lower"))
    spec = ImageSpec(height, width, channels, (), (), (height, width), has_bands=True)
    return (
        replace(spec, dtype="float32", value_range=(min(extremes), max(extremes)))
        if has_high_bit_depth
        else spec
    )


def _is_multipage_tiff(path: str) -> bool:
    with open_image(path) as image:
        return image.format == "TIFF" and getattr(image, "n_frames", 1) > 1


def _read_pixels(path: str) -> np.ndarray:
    if (values := read_bands(path)) is not None:
        return values
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        is_array_mode = image.mode.startswith(("I", "F", "L", "RGB"))
        return np.atleast_3d(np.asarray(image if is_array_mode else image.convert("RGB")))


def _decode_bands(path: str, spec: ImageSpec) -> np.ndarray:
    values = _read_pixels(path)
    if values.shape[2] == spec.channels + 1 and spec.channels in (1, 3):
        values = values[..., :-1]
    if values.shape[2] != spec.channels or (spec.dtype == "uint8" and values.dtype != np.uint8):
        raise InputError(
            f"{path} ({values.shape[2]} bands of {values.dtype}, where the others have {spec.channels})"
        )
    return resize_image(
        values if spec.dtype == "uint8" else convert_to_float32(np.nan_to_num(values), spec, path),
        *spec.decoded,
    )


def _get_exif_orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _convert_to_uint8(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips these at 255.
    if image.mode.startswith("I"):
        values = np.asarray(image) / 257
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        values = values * 255 if values.max() <= 1 else values
    else:
        return image
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


def _composite_on_white(image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
