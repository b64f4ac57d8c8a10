"""Writing a data set's outputs as they come."""

import itertools
import math
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from layoutc.atomic import replacing
from layoutc.data.transform import Array
from layoutc.errors import UsageError
from layoutc.runtime.tensors import Tensor


def whole_shape(tensor: Tensor, part: Array) -> tuple[int, ...]:
    """That of all the rows of an output, if they are like this part."""
    return tuple(tensor.shape[a] if a == tensor.batch_axis else n for a, n in enumerate(part.shape))


class _ArrayFile:
    """An .npy file that is filled along its batch axis. The first part gives its other sizes."""

    def __init__(self, file: BinaryIO, tensor: Tensor) -> None:
        self._file, self._tensor, self._start, self._filled = file, tensor, 0, 0

    def add(self, part: Array) -> None:
        shape, axis = whole_shape(self._tensor, part), self._tensor.batch_axis
        if not self._start:
            about = {"descr": npy.dtype_to_descr(self._tensor.dtype), "shape": shape}
            npy.write_array_header_1_0(self._file, about | {"fortran_order": False})
            self._tensor, self._start = replace(self._tensor, shape=shape), self._file.tell()
        if shape != self._tensor.shape:
            raise UsageError("its result differs in shape from those before, so name an .npz file")
        runs = math.prod(shape[: axis or 0])
        if not part.size or (axis is None and self._filled):
            return
        for at, run in enumerate(np.ascontiguousarray(part).reshape(runs, -1)):
            self._file.seek(
                self._start + (at * math.prod(shape) // runs + self._filled) * run.itemsize
            )
            self._file.write(run.data)
        self._filled += part.size // runs


@contextmanager
def saving(
    path: Path, tensors: Mapping[str, Tensor], apart: Collection[str] = ()
) -> Iterator[Callable[[Mapping[str, Array]], None]]:
    """Gives a function that takes each batch. The file appears only if the block ends well.

    An .npz file keeps each batch of the outputs in `apart` as "NAME/0", "NAME/1" and so on.
    """
    if path.suffix not in (".npy", ".npz"):
        raise UsageError(f"outputs go to an .npy or .npz file, not to {path}")
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"cannot write {path}. Name a file in a folder that exists.")
    if (is_single := path.suffix == ".npy") and len(tensors) > 1:
        raise UsageError(f"the model has the outputs {list(tensors)}, so name an .npz file")
    if is_single and any(tensors[name].batch_axis is None for name in apart):
        raise UsageError(
            "the images' results have no axis to be joined along, so name an .npz file"
        )
    joined = [name for name in tensors if is_single or name not in apart]
    with replacing(path) as draft, ExitStack() as outer:
        paths = {x: draft if is_single else draft.with_name(str(at)) for at, x in enumerate(joined)}
        archive = None if is_single else outer.enter_context(zipfile.ZipFile(draft, "w"))
        with ExitStack() as stack:
            files = {
                name: _ArrayFile(stack.enter_context(own.open("wb")), tensors[name])
                for name, own in paths.items()
            }
            numbers = itertools.count()

            def add(outputs: Mapping[str, Array]) -> None:
                number = next(numbers)
                for name, part in outputs.items():
                    if name in files:
                        files[name].add(part)
                    elif archive:
                        with archive.open(f"{name}/{number}.npy", "w", force_zip64=True) as file:
                            np.save(file, part)

            yield add
        if archive:
            for name, own in paths.items():
                archive.write(own, f"{name}.npy")
                own.unlink()
