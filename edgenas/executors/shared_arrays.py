"""Pickles an object with its large arrays out of band (protocol 5), so that workers map one copy of them."""

import io
import mmap
import pickle
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np

MIN_SHARED_BYTES = 65_536
ALIGNMENT_BYTES = 64


def serialize_object(value: object, share_files: bool) -> tuple[bytes, list[memoryview]]:
    """Return the arguments of `pickle.loads`. With `share_files`, a memory map is pickled as its path."""
    stream, buffers = io.BytesIO(), list[memoryview]()

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if type(item) not in (np.ndarray, np.memmap) or item.nbytes < MIN_SHARED_BYTES:
                return super().reducer_override(item)
            # numpy pickles only plain, contiguous arrays out of band.
            return (share_files and _reduce_memmap(item)) or np.ascontiguousarray(item).__reduce_ex__(5)

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= MIN_SHARED_BYTES:
            buffers.append(buffer.raw())
        return not is_large

    Pickler(stream, protocol=5, buffer_callback=keep_in_band).dump(value)
    return stream.getvalue(), buffers


def write_object(value: object, file: IO[bytes]) -> int:
    """Append `value` to `file`, and return the offset for `map_object`."""
    payload, buffers = serialize_object(value, share_files=True)
    extents = []
    for buffer in buffers:
        file.write(bytes(-file.tell() % ALIGNMENT_BYTES))
        extents.append((file.tell(), file.write(buffer)))
    offset = file.tell()
    pickle.dump((payload, extents), file)
    file.flush()
    return offset


def map_object(descriptor: int, offset: int) -> Any:
    """Return the object written at `offset`, with its large arrays as read-only views of the file."""
    mapped = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
    payload, extents = pickle.loads(mapped[offset:])
    return pickle.loads(payload, buffers=[mapped[start : start + size] for start, size in extents])


def _reduce_memmap(array: np.ndarray) -> tuple | None:
    """Return a reduce value that reopens `array`, if it is a view of an existing file."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not (isinstance(root, np.memmap) and root.mode != "c" and Path(root.filename or "").is_file()):
        return None
    offset = root.offset + array.ctypes.data - root.ctypes.data
    return _open_memmap, (str(root.filename), array.shape, array.dtype, offset, array.strides)


def _open_memmap(path: str, shape: tuple, dtype: np.dtype, offset: int, strides: tuple) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)
