"""A compiled library, loaded into Python."""

from __future__ import annotations

import os
import platform
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from layoutc.errors import BuildError, ModelError, UsageError
from layoutc.runtime.abi import (
    BAD_INDEX,
    BAD_SHAPE,
    DRIVER_ERROR,
    FUNCTIONS,
    NO_DRIVER,
    SHAPE_FUNCTIONS,
    VARIANT,
    declarations,
)
from layoutc.runtime.forks import postponing_forks
from layoutc.runtime.manifest import Manifest, read_manifest
from layoutc.runtime.shapes import ShapeArrays
from layoutc.runtime.signature import Signature
from layoutc.runtime.tensors import Operand, RunContext, address_of, overlap

_MAX_THREADS = 8192

_LOADED: weakref.WeakSet[Model] = weakref.WeakSet()


class Model:
    """A compiled library, with one context to run it in.

    `inputs` and `outputs` map names to a `shape`, a `dtype` and a `batch_axis`, in order. With
    run-time sizes that is the usual shape, and `min_shape` and `max_shape` give the range.
    `layoutc_version` is that of the compiler that made it, or None if it does not say.

    Memory, threads and the GPU are taken at the first run, so a library loads on any machine.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, threads: int | None = None, device: int = 0
    ) -> None:
        if threads is not None and not 1 <= threads <= _MAX_THREADS:
            raise UsageError(f"threads must be from 1 to {_MAX_THREADS}, not {threads}")
        if not 0 <= device < 2**31:
            raise UsageError(f"GPUs are counted from 0, so there is no device {device}")
        self._manifest = read_manifest(Path(path))
        self._signature = Signature.of(self._manifest)
        self.inputs, self.outputs = self._signature.inputs, self._signature.outputs
        self.layoutc_version = self._manifest.layoutc_version
        if self._manifest.architecture != platform.machine():
            return
        name = self._manifest.prefix
        self._ffi = ffi = cffi.FFI()
        self._declare(declarations(name))
        self._library = library = _open(ffi, Path(path))
        if self._manifest.variants > 1:
            self._declare(f"int {name}_{VARIANT}(void);")
            self._manifest = read_manifest(Path(path), getattr(library, f"{name}_{VARIANT}")())
        functions = FUNCTIONS + SHAPE_FUNCTIONS * self._manifest.is_sized
        self._c = {function: getattr(library, f"{name}_{function}") for function in functions}
        self._driver_error = getattr(library, f"{name}_{DRIVER_ERROR}", None)

        self._device = device if self._manifest.is_cuda else None
        with postponing_forks():  # every type is parsed here, so that no run needs the parser
            options = [ffi.sizeof(f"{name}_options"), threads or 0, device]
            self._options = ffi.new(f"{name}_options *", options)
            self._context = context = ffi.new(f"{name}_context **")
            self._address = ffi.typeof("void *")
            self._shapes = ShapeArrays(ffi, self.inputs, self.outputs)
        self._lock = threading.Lock()
        _LOADED.add(self)
        # At exit another thread may still be inside `run`; the system frees everything anyway.
        weakref.finalize(self, _close, ffi, library, self._c["destroy"], context).atexit = False

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Mapping[str, Any] | None = None,
        stream: int = 0,
    ) -> dict[str, Any]:
        """Run the model and wait for it. Results are NumPy arrays, or the `outputs` given.

        Inputs may have any shapes in the library's ranges, and hold any number of samples if the
        model treats them independently. For CUDA, an array may be on the GPU if it supports DLPack,
        and `stream` is the handle of the stream to run on. Calls from several threads take turns;
        load the library again to run side by side.
        """
        self._require_native()
        self._signature.require_names(inputs)
        given = outputs or {}
        for name in given.keys() - self.outputs.keys():
            raise UsageError(f"there is no output {name!r}. The model has {list(self.outputs)}.")
        place = RunContext(self._device, stream, self._manifest.why_fixed)
        operands = {name: place.operand(f"input {name!r}", x) for name, x in inputs.items()}
        with self._lock:
            return self._run(place, operands, given)

    def _run(
        self, place: RunContext, operands: Mapping[str, Operand], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        if self._manifest.is_sized:
            sized = self._signature_for(operands)
        else:
            sized = self._signature.at_batch(self._signature.batch_of(operands))
        follows_data = self._manifest.entries[-1].outputs_follow_data
        if given and follows_data:
            raise UsageError("the outputs' shapes depend on the data, so `outputs` cannot be given")
        read = [place.input(name, operands[name], tensor) for name, tensor in sized.inputs.items()]
        written: list[Operand] = []
        for name, tensor in sized.outputs.items():
            if name not in given:
                written.append(np.empty(tensor.shape, tensor.dtype))
                continue
            operand = place.output(name, given[name], tensor)
            if any(overlap(operand, other) for other in (*read, *written)):
                raise UsageError(f"output {name!r} shares memory with another tensor of the run")
            written.append(operand)

        self._launch(sized.batch, read, written, place.stream)
        results = dict(zip(sized.outputs, written, strict=True))
        return self._shapes.trimmed(results) if follows_data else {**results, **given}

    def _signature_for(self, operands: Mapping[str, Operand]) -> Signature:
        """The library itself checks the shapes, and works out those of the outputs."""
        shapes = self._shapes
        inputs = shapes.write(operands)
        self._check(self._c["output_shapes"](self._created(), shapes.inputs, shapes.outputs))
        return Signature(inputs, shapes.read(), self._signature.batch, None)

    def _declare(self, source: str) -> None:
        with postponing_forks():  # cffi parses under a lock that all its users share
            self._ffi.cdef(source)

    def _launch(
        self, batch: int, read: Sequence[Operand], written: Sequence[Operand], stream: int
    ) -> None:
        context, pointers = self._created(), (self._pointers(read), self._pointers(written))
        suffix, arguments = "", [batch, *pointers]
        if self._manifest.is_sized:
            suffix, arguments = "_shaped", [self._shapes.inputs, *pointers, self._shapes.outputs]
        # On its own stream, a context's copies overlap the kernels of other contexts.
        if not stream and all(isinstance(x, np.ndarray) for x in (*read, *written)):
            self._check(self._c[f"run{suffix}"](context, *arguments))
            return
        handle = self._ffi.cast(self._address, stream)
        try:
            self._check(self._c[f"enqueue{suffix}"](context, *arguments, handle))
        finally:  # even after a failure, since the caller may then free the arrays
            status = self._c["wait"](context)
        self._check(status)

    def _pointers(self, operands: Iterable[Operand]) -> list[Any]:
        return [self._ffi.cast(self._address, address_of(operand)) for operand in operands]

    def _require_native(self) -> None:
        if (architecture := self._manifest.architecture) != platform.machine():
            raise BuildError(
                f"the library is for {architecture}, and this machine is {platform.machine()}"
            )

    def _created(self) -> Any:
        if not self._context[0]:
            self._check(self._c["create"](self._options, self._context))
        return self._context[0]

    def _check(self, status: int) -> None:
        if not status:
            return
        message = self._text(self._c["status_text"](status))
        if status == BAD_SHAPE:
            raise UsageError(self._text(self._c["shape_error"](self._context[0])))
        if status >= NO_DRIVER and self._driver_error:
            cause = self._text(self._driver_error())
            message = f"{message}: {cause}" if cause else message
        raise (UsageError if status == BAD_INDEX else BuildError)(message)

    def _text(self, pointer: Any) -> str:
        return os.fsdecode(self._ffi.string(pointer))


def load(path: str | os.PathLike[str], *, threads: int | None = None, device: int = 0) -> Model:
    """Load a compiled library. By default it uses every CPU that the process may, or GPU 0."""
    return Model(path, threads=threads, device=device)


def manifest_in_use(path: Path) -> Manifest:
    """That of the variant which the library takes on this machine."""
    manifest = read_manifest(path)
    return Model(path)._manifest if manifest.variants > 1 else manifest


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
    destroy(context[0])
    ffi.dlclose(library)


def _unlock_models() -> None:
    """A fork does not wait for runs, which may be long. In the child, none is under way."""
    for model in _LOADED:
        model._lock = threading.Lock()


os.register_at_fork(after_in_child=_unlock_models)
