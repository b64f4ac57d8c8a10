"""Verifying a library that keeps its cache, against a reference that is handed the cache."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from layoutc.codegen import Destination
from layoutc.compiler import Compiler
from layoutc.errors import UsageError
from layoutc.insight.peer import Peer
from layoutc.insight.ranges import Ranges, Wish
from layoutc.insight.references import Reference
from layoutc.insight.verdicts import Verdict, judged, seeded_inputs
from layoutc.ir import Array, Graph
from layoutc.ir.sizes import lowest
from layoutc.runtime import load

# A prompt, a token, and a longer piece.
_RUNS: tuple[Wish, ...] = (lambda x: x.usual, lambda x: x.low, lambda x: x.low + 2)
_ADVICE = "Verify it without --keep-cache, to find the layer or else to blame the kept cache."


def decoding_verdicts(
    graph: Graph, compiler: Compiler, precision: str, device: int, peer_of: Peer
) -> Iterator[tuple[str, Verdict]]:
    """The first run starts with no cache, and each other goes on from the one before."""
    with tempfile.TemporaryDirectory() as folder:
        compiler.build(graph, destination := Destination.checked(Path(folder, "model.so"), None))
        model, ranges = load(destination.library, device=device), Ranges.of(graph)
    names = {value: name for name, value in graph.inputs.items()}
    kept = {names[x.node.inputs[0]]: k for k, x in graph.outputs.items() if k not in model.outputs}
    caches: dict[str, Array] = {}
    shapes = {name: tuple(map(lowest, graph.inputs[name].shape)) for name in kept}
    for wanted in _RUNS:
        try:
            sizes = ranges.at(shapes, wanted)
        except UsageError:
            if caches:  # they are full
                return
            raise
        inputs = seeded_inputs(graph, ranges.shapes(sizes)) | caches
        known = {name: np.array(size) for name, size in ranges.by_name(sizes).items()} | inputs
        actual = model.run({name: known[name] for name in model.inputs})
        reference, (peer, note) = Reference(graph, inputs, precision), peer_of(inputs)
        outputs = [judged(name, x, reference, peer.get(name)) for name, x in actual.items()]
        culprit = None if all(output.is_right for output in outputs) else _ADVICE
        yield ranges.spelled(sizes), Verdict(outputs, culprit, note)
        caches = {
            k: reference.results[output].astype(inputs[k].dtype) for k, output in kept.items()
        }
        shapes = {name: array.shape for name, array in caches.items()}
