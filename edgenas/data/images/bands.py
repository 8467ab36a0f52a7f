"""Image files decoded with all bands at full precision: multi-page, multi-band, 16-bit and float."""

from pathlib import Path

import numpy as np

from edgenas.data.text import summarize_error
from edgenas.errors import InputError

MAX_BANDS = 512
_MAX_VALUES = 500_000_000


def read_bands(path: str) -> np.ndarray | None:
    """Return H x W x C for a TIFF or a 16-bit colour PNG, which Pillow would truncate. Otherwise None."""
    try:
        with Path(path).open("rb") as file:
            header = file.read(26)
        if header.startswith((b"II", b"MM")):
            return _read_tiff(path)
        # The bit depth and the colour type.
        if header.startswith(b"\x89PNG") and header[24:25] == b"\x10" and header[25:] != b"\0":
            import imagecodecs

            _check_size(4 * int.from_bytes(header[16:20]) * int.from_bytes(header[20:24]))
            return imagecodecs.png_decode(Path(path).read_bytes())
    except (OSError, ValueError, RuntimeError, IndexError) as error:
        raise InputError(f"{path} ({summarize_error(error)})") from error
    return None


def _read_tiff(path: str) -> np.ndarray | None:
    import tifffile

    with tifffile.TiffFile(path) as file:
        first = file.pages.first
        if first.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
            return None
        # Pages of another size are previews.
        pages = [page for page in file.pages[: MAX_BANDS + 1] if page.shape == first.shape]
        _check_size(len(pages) * first.size)
        arrays = [np.atleast_3d(page.asarray()) for page in pages]
        values = np.dstack([np.moveaxis(array, 0, 2) for array in arrays] if first.axes == "SYX" else arrays)
    if values.shape[2] > MAX_BANDS:
        raise ValueError(f"it has over {MAX_BANDS} bands")
    return values


def _check_size(value_count: int) -> None:
    if value_count > _MAX_VALUES:
        raise ValueError(f"it has over {_MAX_VALUES:,} values")
