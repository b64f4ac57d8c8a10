"""A compiled library, loaded into Python."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cffi
import numpy as np
from numpy.typing import ArrayLike, NDArray

from layoutc.errors import BuildError, LayoutcError, ModelError, UsageError
from layoutc.runtime.abi import DTYPES, FUNCTIONS, declarations
from layoutc.runtime.manifest import symbol_prefix

_MAX_THREADS = 1024


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype} {'x'.join(map(str, self.shape)) or 'scalar'}"


class Model:
    """`inputs` and `outputs` map names to a `shape` and a `dtype`, in the model's order."""

    def __init__(self, path: str | os.PathLike[str], *, threads: int | None = None) -> None:
        if threads is not None and not 1 <= threads <= _MAX_THREADS:
            raise UsageError(f"threads must be from 1 to {_MAX_THREADS}, not {threads}")
        name = symbol_prefix(Path(path))
        self._ffi = ffi = cffi.FFI()
        ffi.cdef(declarations(name))
        library = _open(ffi, Path(path))
        self._c = {function: getattr(library, f"{name}_{function}") for function in FUNCTIONS}

        info = self._c["describe"]()
        self._batch = info.batch
        self.inputs = dict(self._describe(info.inputs[at]) for at in range(info.input_count))
        self.outputs = dict(self._describe(info.outputs[at]) for at in range(info.output_count))

        options = ffi.new(f"{name}_options *", [ffi.sizeof(f"{name}_options"), threads or 0])
        created = ffi.new(f"{name}_context **")
        self._check(self._c["create"](options, created), BuildError)
        self._context = created[0]
        self._lock = threading.Lock()
        # At exit another thread may still be inside `run`; the system frees everything anyway.
        weakref.finalize(self, _close, ffi, library, self._c["destroy"], created[0]).atexit = False

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """Calls from several threads take turns; load the library again to run side by side."""
        if not isinstance(inputs, Mapping) or inputs.keys() != self.inputs.keys():
            wanted = ", ".join(f"{name!r} ({tensor})" for name, tensor in self.inputs.items())
            given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise UsageError(
                f"the model takes these inputs, by name: {wanted}. It was given {given}."
            )
        arrays = [_fitted(name, inputs[name], tensor) for name, tensor in self.inputs.items()]
        results = {name: np.empty(x.shape, x.dtype) for name, x in self.outputs.items()}
        pointers = (
            [self._ffi.cast("void *", array.ctypes.data) for array in side]
            for side in (arrays, results.values())
        )
        with self._lock:
            self._check(self._c["run"](self._context, self._batch, *pointers), UsageError)
        return results

    def _describe(self, tensor: Any) -> tuple[str, Tensor]:
        shape = tuple(tensor.shape[axis] for axis in range(tensor.rank))
        return self._text(tensor.name), Tensor(shape, np.dtype(DTYPES[tensor.dtype - 1]))

    def _check(self, status: int, error: type[LayoutcError]) -> None:
        if status:
            raise error(self._text(self._c["status_text"](status)))

    def _text(self, pointer: Any) -> str:
        return os.fsdecode(self._ffi.string(pointer))


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Load a compiled library. By default it uses every CPU that the process may."""
    return Model(path, threads=threads)


def _open(ffi: cffi.FFI, path: Path) -> Any:
    # For a path that it has seen, dlopen returns the old library even if the file is new.
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, path.name)
        link.symlink_to(path.absolute())
        try:
            return ffi.dlopen(str(link))
        except OSError as error:
            reason = str(error).rpartition(f"{link}: ")[2].partition(".  ")[0]
            raise ModelError(f"cannot load {path}: {reason}") from None


def _close(ffi: cffi.FFI, library: Any, destroy: Any, context: Any) -> None:
    destroy(context)
    ffi.dlclose(library)


def _fitted(name: str, value: ArrayLike, tensor: Tensor) -> NDArray[Any]:
    array = np.asarray(value)
    given = Tensor(array.shape, array.dtype.newbyteorder("="))
    if given != tensor:
        remedy = f"Convert it with .astype('{tensor.dtype}')."
        if given.shape != tensor.shape:
            remedy = "Reshape it, or compile the model for this shape with --shape."
        raise UsageError(f"input {name!r} must be {tensor}, not {given}. {remedy}")
    return np.require(array, tensor.dtype, ["C_CONTIGUOUS", "ALIGNED"])
