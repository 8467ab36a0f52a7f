import sys
import tempfile

import numpy as np
import pytest

from edgenas.executors import shared_arrays

VALUES = np.arange(240_000, dtype=np.float32).reshape(600, 400)


def round_trip(value):
    with tempfile.TemporaryFile() as file:
        offset = shared_arrays.write_object(value, file)
        return shared_arrays.map_object(file.fileno(), offset), file.tell()


@pytest.mark.parametrize(
    "array", [VALUES, VALUES.T, VALUES[::-2, 3:], VALUES > 5], ids=["plain", "T", "strided", "bool"]
)
def test_a_large_array_is_stored_once_and_mapped(array):
    (first, second), size = round_trip([array, array])
    np.testing.assert_array_equal(first, array, strict=True)
    assert first is second
    assert not first.flags.writeable
    assert size < array.nbytes + 1000


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[100:], lambda x: np.asarray(x)[::-2, 3:].T])
def test_a_memory_map_is_not_copied(tmp_path, view):
    np.save(tmp_path / "values.npy", VALUES)
    loaded, size = round_trip(view(np.load(tmp_path / "values.npy", mmap_mode="r")))
    np.testing.assert_array_equal(loaded, view(VALUES), strict=True)
    assert size < 1000


def test_an_array_derived_from_a_memory_map_is_not_read_from_its_file(tmp_path):
    np.save(tmp_path / "values.npy", VALUES)
    mapped = np.load(tmp_path / "values.npy", mmap_mode="r")
    changed = np.load(tmp_path / "values.npy", mmap_mode="c")
    changed += 1
    arrays = [
        changed,
        mapped[::-1].copy(),
        mapped[np.arange(600)[::-1]],
        mapped.astype(np.float64),
        mapped * 2,
    ]
    for loaded, array in zip(round_trip(arrays)[0], arrays, strict=True):
        np.testing.assert_array_equal(loaded, array)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot delete a mapped file")
def test_a_memory_map_of_a_deleted_file_is_copied(tmp_path):
    np.save(tmp_path / "values.npy", VALUES)
    mapped = np.load(tmp_path / "values.npy", mmap_mode="r")
    (tmp_path / "values.npy").unlink()
    np.testing.assert_array_equal(round_trip(mapped)[0], VALUES)


def test_small_and_object_arrays_are_plain_copies():
    (small, strings), _ = round_trip([np.arange(3), np.array(["word"] * 20_000, dtype=object)])
    assert small.flags.writeable
    assert strings[-1] == "word"
