"""The data of Caffe's HDF5Data layer: a list of files, each with a dataset for every top."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from layoutc.data.arrays import Rows
from layoutc.data.source import Batch, Source, blaming
from layoutc.data.text import numbered_lines
from layoutc.data.transform import Array, Transform
from layoutc.errors import DataError
from layoutc.optional import needing

_MOST_OPEN = 32  # files of one dataset
_CACHE_BYTES = 1 << 29  # over those, since a shuffle comes back to each compressed chunk


class Hdf5Rows(Source):
    """The datasets of one name in several HDF5 files, end to end, as float32."""

    def __init__(self, files: Sequence[Path], name: str) -> None:
        self._files, self._name = files, name
        self._opened = lru_cache(_MOST_OPEN)(self._dataset)
        shapes = [self._opened(file).shape for file in files]
        for file, shape in zip(files, shapes, strict=True):
            if shape[1:] != shapes[0][1:]:
                raise DataError(
                    f"the rows of {name!r} have shape {shape[1:]} in {file}, "
                    f"and {shapes[0][1:]} in {files[0]}"
                )
        self.counts = [shape[0] for shape in shapes]
        self._starts = np.cumsum([0, *self.counts])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def fetch(self, indices: Array, transform: Transform, draws: Array) -> Batch:
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        parts = []
        for at in np.unique(owners):
            file, own = self._files[at], owners == at
            source = Rows(self._opened(file), f"{self._name!r} in {file}")
            parts.append(source.fetch(indices[own] - self._starts[at], transform, draws[own])[0])
        rows = np.empty((len(indices), *parts[0].shape[1:]), np.float32)
        rows[np.argsort(owners, kind="stable")] = np.concatenate(parts)
        return rows, None

    def _dataset(self, path: Path) -> Any:
        """Its file stays open for as long as it is held."""
        h5py = needing("h5py", "HDF5Data")
        cache = _CACHE_BYTES // min(len(self._files), _MOST_OPEN)
        with blaming(f"{path} as HDF5"):
            file = h5py.File(path, "r", rdcc_nbytes=cache, rdcc_nslots=10007)
            dataset = file.get(self._name)
        if not isinstance(dataset, h5py.Dataset):
            held = ", ".join(map(repr, file)) or "nothing"
            raise DataError(f"{path} has no dataset {self._name!r} for that top. It holds {held}.")
        if not dataset.shape or dataset.dtype.kind not in "biuf":
            raise DataError(f"{self._name!r} in {path} must be rows of numbers")
        return dataset


def open_hdf5_list(path: Path, names: Sequence[str]) -> list[Hdf5Rows]:
    """One source for each name. Paths in the list are relative to the working folder."""
    if needing("h5py", "HDF5Data").is_hdf5(path):
        raise DataError(f"{path} is an HDF5 file, and the source is a text file that lists those")
    files = []
    for number, line in numbered_lines(path):
        # Caffe parts names at any space, and so cannot read one that holds a space.
        for file in map(Path, [line] if Path(line).is_file() else line.split()):
            if not file.is_file():
                raise DataError(
                    f"{path}:{number}: {file} is not there. "
                    "Paths in the list are relative to the working folder."
                )
            files.append(file)
    if not files:
        raise DataError(f"{path} lists no HDF5 file")
    sources = [Hdf5Rows(files, name) for name in names]
    for name, source in zip(names, sources, strict=True):
        for file, first, own in zip(files, sources[0].counts, source.counts, strict=True):
            if own != first:
                raise DataError(f"{file} has {first} rows of {names[0]!r}, and {own} of {name!r}")
    return sources
