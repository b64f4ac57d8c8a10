"""Writing a data set's outputs as they come."""

import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from layoutc.atomic import replacing
from layoutc.data.transform import Array
from layoutc.errors import UsageError
from layoutc.runtime.tensors import Tensor


class _ArrayFile:
    """An .npy file that is filled along its batch axis."""

    def __init__(self, file: BinaryIO, tensor: Tensor) -> None:
        about = {"descr": npy.dtype_to_descr(tensor.dtype), "shape": tensor.shape}
        npy.write_array_header_1_0(file, about | {"fortran_order": False})
        self._file, self._tensor, self._start, self._filled = file, tensor, file.tell(), 0

    def add(self, part: Array) -> None:
        shape, axis = self._tensor.shape, self._tensor.batch_axis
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
    path: Path, tensors: Mapping[str, Tensor]
) -> Iterator[Callable[[Mapping[str, Array]], None]]:
    """Gives a function that takes each batch. The file appears only if the block ends well."""
    if path.suffix not in (".npy", ".npz"):
        raise UsageError(f"outputs go to an .npy or .npz file, not to {path}")
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"cannot write {path}. Name a file in a folder that exists.")
    if (is_single := path.suffix == ".npy") and len(tensors) > 1:
        raise UsageError(f"the model has the outputs {list(tensors)}, so name an .npz file")
    with replacing(path) as draft:
        paths = {
            x: draft if is_single else draft.with_name(str(at)) for at, x in enumerate(tensors)
        }
        with ExitStack() as stack:
            files = {
                name: _ArrayFile(stack.enter_context(own.open("wb")), tensors[name])
                for name, own in paths.items()
            }

            def add(outputs: Mapping[str, Array]) -> None:
                for name, part in outputs.items():
                    files[name].add(part)

            yield add
        if not is_single:
            with zipfile.ZipFile(draft, "w") as archive:
                for name, own in paths.items():
                    archive.write(own, f"{name}.npy")
                    own.unlink()
