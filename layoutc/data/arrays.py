"""Rows of an array, which may be a memory-mapped file."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np

from layoutc.data.source import Batch, Source, blaming
from layoutc.data.transform import Array, Transform
from layoutc.errors import UsageError


class Rows(Source):
    """`array` has a length and takes slices, as an HDF5 dataset does too."""

    def __init__(self, array: Any, name: str = "the array") -> None:
        if getattr(array, "ndim", 1) == 0:
            raise UsageError(f"{name} is a single number, and has no rows")
        self._array, self._name = array, name

    def __len__(self) -> int:
        return len(self._array)

    def fetch(self, indices: Array, transform: Transform, draws: Array) -> Batch:
        first, last = int(indices[0]), int(indices[-1])
        with blaming(f"rows {first} to {last} of {self._name}"):
            if np.all(np.diff(indices) == 1):
                rows = np.array(self._array[first : last + 1], order="C")
            else:
                rows = np.concatenate([self._array[at : at + 1] for at in indices.tolist()])
            _let_go_of_pages(self._array)
            if transform.is_identity:
                return rows, None
            sample = transform(rows[0], draws[0])
            result = np.empty((len(rows), *sample.shape), sample.dtype)
            for at, row in enumerate(rows):
                result[at] = transform(row, draws[at])
            return result, None


def mapped(path: Path) -> Array:
    try:
        array: Array = np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (EOFError, ValueError):
        raise UsageError(f"{path} is not a whole .npy file. Write one with numpy.save.") from None
    return array


def _let_go_of_pages(array: Any) -> None:
    """Those that were read would count as this process's memory. Private changes must stay."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.mode != "c":
            array.base.madvise(mmap.MADV_DONTNEED)
        array = array.base
