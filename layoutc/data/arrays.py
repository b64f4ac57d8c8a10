"""Rows of an array, which may be a memory-mapped file."""

import itertools
import math
import mmap
from pathlib import Path
from typing import Any

import numpy as np

from layoutc.data.source import Batch, Source, blaming
from layoutc.data.transform import Array, Transform
from layoutc.errors import UsageError

_PIECE = 1 << 24  # bytes
_FAULTS_PER_PIECE = 8  # touching one byte can map 2 MB


class Rows(Source):
    """A data set in an array, or in anything with a length that takes slices, as HDF5's do."""

    def __init__(self, array: Any, name: str = "the array") -> None:
        if getattr(array, "ndim", 1) == 0:
            raise UsageError(f"{name} is a single number, and has no rows")
        self._array, self._name = array, name
        self._shape: tuple[int, ...] = getattr(array, "shape", ())

    def __len__(self) -> int:
        return len(self._array)

    def fetch(self, indices: Array, transform: Transform, draws: Array) -> Batch:
        with blaming(f"rows {indices[0]} to {indices[-1]} of {self._name}"):
            if transform.is_identity:
                return self._read(indices), None
            rows = (row for piece in self._pieces(indices) for row in self._read(piece))
            apply = transform.channels_last if is_channels_last(self._shape) else transform
            samples = map(apply, rows, draws)
            first = next(samples)
            result = np.empty((len(indices), *first.shape), first.dtype)
            for at, sample in enumerate(itertools.chain([first], samples)):
                result[at] = sample
            return result, None

    def _pieces(self, indices: Array) -> list[Array]:
        """Rows can be much larger than their crops, so they are not all read at once."""
        step = max(_PIECE // max(4 * math.prod(self._shape[1:]), 1), 1)
        return np.split(indices, range(step, len(indices), step))

    def _read(self, indices: Array) -> Array:
        if isinstance(self._array, np.ndarray):
            rows = np.empty((len(indices), *self._shape[1:]), self._array.dtype)
            _gather(self._array, indices, rows)
            return rows
        if _is_run(indices):
            return np.array(self._array[int(indices[0]) : int(indices[-1]) + 1], order="C")
        return np.concatenate([self._array[at : at + 1] for at in indices.tolist()])


def is_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)


def mapped(path: Path) -> Array:
    if path.suffix == ".npz":
        raise UsageError(f"{path} is an archive of arrays. Write the one to read with numpy.save.")
    try:
        array: Array = np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (EOFError, ValueError):
        raise UsageError(f"{path} is not a whole .npy file. Write one with numpy.save.") from None
    return array


def _is_run(indices: Array) -> bool:
    return bool(np.all(np.diff(indices) == 1))


def _gather(array: Array, indices: Array, rows: Array) -> None:
    """A file's pages count as this process's memory, so few are held at a time."""
    file = _file_behind(array)
    outermost = int(np.argmax(np.abs(array.strides) * (np.array(array.shape) > 1)))
    if file and outermost and array.nbytes > _PIECE:  # each row is strewn over the file
        for part, own in zip(
            *(np.array_split(x, 2, outermost) for x in (array, rows)), strict=True
        ):
            _gather(part, indices, own)
        return
    is_run = _is_run(indices)
    step = _FAULTS_PER_PIECE if file and not (is_run or outermost) else len(indices)
    for at in range(0, len(indices), step):
        taken = slice(indices[0], indices[-1] + 1) if is_run else indices[at : at + step]
        rows[at : at + step] = array[taken]
        if file:
            file.madvise(mmap.MADV_DONTNEED)


def _file_behind(array: Any) -> mmap.mmap | None:
    """Unless it is mapped privately, since changes would go with its pages."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.mode != "c":
            return array.base
        array = array.base
    return None
