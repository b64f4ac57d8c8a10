"""Weightless libraries: their weights are zeroed to compress well, and made again from seeds."""

import json
from collections.abc import Iterator
from pathlib import Path

from layoutc.ir import Array, Graph, Node, Value, from_text, to_text

_SMALLEST = 1 << 14  # bytes; smaller constants stay in the library


def strip_weights(library: Path, selected: Graph) -> None:
    """`selected` is the library's graph before its weights were folded."""
    image, offsets = bytearray(library.read_bytes()), {}
    for at, content in _constants(selected):
        offsets[at] = start = image.index(content)
        image[start : start + len(content)] = bytes(len(content))
    library.write_bytes(image)
    recipe = {"graph": to_text(selected), "offsets": offsets}
    library.with_suffix(".json").write_text(json.dumps(recipe))


def with_weights(library: Path, source: Graph, copy: Path) -> Path:
    """`source` has the seeded arrays, which the recipe knows by their hashes."""
    recipe, image = (
        json.loads(library.with_suffix(".json").read_text()),
        bytearray(library.read_bytes()),
    )
    weights: dict[str, Array] = {}
    to_text(source, weights)
    for at, content in _constants(from_text(recipe["graph"], weights)):
        start = recipe["offsets"][str(at)]
        image[start : start + len(content)] = content
    copy.write_bytes(image)
    return copy


def _constants(graph: Graph) -> Iterator[tuple[int, bytes]]:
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
