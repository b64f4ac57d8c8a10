"""Reading the tensors that a model keeps in other files.

The onnx package refuses every file that is a link, and so every model in a Hugging Face cache.
"""

import math
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx

from layoutc.errors import ModelError
from layoutc.ir import Array


def load_external_data(model: onnx.ModelProto, path: Path, but: Collection[str] = ()) -> None:
    """Move the data into the model, which was read from `path`. It leaves out `but` by name."""
    nodes = [node for function in model.functions for node in function.node]
    own = [tensor for tensor in model.graph.initializer if tensor.name not in but]
    for tensor in [*own, *_in_nodes([*model.graph.node, *nodes])]:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        with _stored(tensor, path) as (file, span), file.open("rb") as stream:
            stream.seek(span.start)
            tensor.raw_data = stream.read(len(span))
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def mapped_floats(tensor: onnx.TensorProto, path: Path) -> Array:
    """External float32 weights, which take no memory until they are read."""
    with _stored(tensor, path) as (file, span):
        if len(span) != 4 * math.prod(tensor.dims):
            raise ValueError(f"{tensor.name!r} has {len(span):,} bytes, which do not fit its shape")
        return np.memmap(file, "<f4", "r", span.start, tuple(tensor.dims))


@contextmanager
def _stored(tensor: onnx.TensorProto, path: Path) -> Iterator[tuple[Path, range]]:
    """The file and the bytes of it that hold a tensor. A failure in the block names them."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    try:
        file = _checked_file(path, location)
        yield file, _span(file, entries.get("offset"), entries.get("length"))
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ModelError(
            f"cannot read {location!r}, the external weights of {path}, "
            f"which must lie in its folder: {reason}"
        ) from None


def _checked_file(model: Path, location: str) -> Path:
    """A model must not be able to copy any file of the machine into the library."""
    relative = Path(os.path.normpath(location))
    if relative.is_absolute() or ".." in relative.parts:
        raise ValueError("that path leads out of it")
    file = (model.parent / relative).resolve(strict=True)
    if not any(file.is_relative_to(folder) for folder in _own_folders(model)):
        raise ValueError(f"it is a link to {file}, away from the model. Copy the file here.")
    if not file.is_file():
        raise ValueError("it is not a file")
    return file


def _own_folders(model: Path) -> list[Path]:
    """Where the model is named, and where it is stored if that name is a link."""
    folders = [model.parent]
    if model.is_symlink():
        blobs = (model.parent / model.readlink()).parent.resolve()
        # A Hugging Face cache links a repository's large blobs on to a store that all share.
        folders += [blobs, blobs.parent.parent / "blobs", model.resolve().parent]
    return [folder.resolve() for folder in folders]


def _span(file: Path, offset: str | None, length: str | None) -> range:
    size, start = file.stat().st_size, int(offset or 0)
    stop = start + int(length) if length else size
    if not 0 <= start <= stop <= size:
        raise ValueError(f"it has {size:,} bytes, and a tensor lies at {start:,} to {stop:,}")
    return range(start, stop)


def _in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            for graph in (attribute.g, *attribute.graphs):
                yield from _in_graph(graph)
