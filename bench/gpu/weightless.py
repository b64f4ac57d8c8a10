"""Libraries that travel without their large weights, which are made again from their seeds."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import layoutc.ops  # noqa: F401  # so that IR text can name them
from bench.gpu.architectures import Network
from layoutc.ir import Array, Graph, Node, Value, from_text, to_text

_SMALLEST = 1 << 14  # bytes; smaller constants stay in the library


def strip_weights(library: Path, selected: Graph, network: Network) -> None:
    """`selected` is the library's graph before its weights were packed and transformed."""
    image = library.read_bytes()
    spans = sorted({image.index(x): (len(x), at) for at, x in _stored(selected)}.items())
    with library.open("wb") as file:
        kept_from = 0
        for start, (length, _) in spans:
            file.write(image[kept_from:start])
            kept_from = start + length
        file.write(image[kept_from:])

    constants: dict[str, Array] = {}
    text = to_text(selected, constants)
    sources = {
        _digest(array.astype(dtype)): at
        for dtype in {array.dtype for array in constants.values() if array.dtype.kind == "f"}
        for at, array in enumerate(network.weights)
    }
    found = {key: sources.get(_digest(array)) for key, array in constants.items()}
    seeded = {k: (at, constants[k].dtype.name, constants[k].shape) for k, at in found.items()}
    others = {key: constants[key] for key, at in found.items() if at is None}
    recipe = {
        "graph": text,
        "starts": [(at, start) for start, (_, at) in spans],
        "seeded": {key: source for key, source in seeded.items() if key not in others},
    }
    np.savez(
        library.with_suffix(".recipe.npz"), allow_pickle=False, recipe=json.dumps(recipe), **others
    )


def with_weights(library: Path, network: Network, copy: Path) -> Path:
    """The library itself if it was never stripped, or else a whole `copy` of it."""
    if not (path := library.with_suffix(".recipe.npz")).exists():
        return library
    constants = dict(np.load(path))
    recipe, weights = json.loads(constants.pop("recipe").item()), network.weights
    for key, (at, dtype, shape) in recipe["seeded"].items():
        constants[key] = weights[at].astype(dtype, copy=False).reshape(shape)
    contents = dict(_stored(from_text(recipe["graph"], constants)))
    with library.open("rb") as stripped, copy.open("wb") as whole:
        for at, start in recipe["starts"]:
            whole.write(stripped.read(start - whole.tell()))
            whole.write(contents[at])
        whole.write(stripped.read())
    return copy


def _digest(array: Array) -> bytes:
    """Of its elements, whatever its shape."""
    return hashlib.sha256(array.tobytes()).digest()


def _stored(graph: Graph) -> Iterator[tuple[int, bytes]]:
    """The large constants that kernels read, as the library stores them, by their node's place."""
    known: dict[Value, Array] = {}

    def is_constant(node: Node) -> bool:
        return all(value in known for value in node.inputs)

    for at, node in enumerate(graph.nodes):
        if is_constant(node) and node.outputs[0] not in graph.inputs.values():
            value, arrays = node.output, [known[value] for value in node.inputs]
            (result,) = node.op.evaluate(arrays, node.input_types)
            known[value] = result.astype(value.type.dtype.numpy, copy=False)
            is_read = any(x.algorithm and len(x.inputs) > 1 for x in graph.readers[value])
            if is_read and value.type.nbytes >= _SMALLEST:
                yield at, value.type.layout.pack(known[value]).tobytes()
