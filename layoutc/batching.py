"""The batch sizes that a model can take."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral

from layoutc.codegen import BatchAxes
from layoutc.errors import LayoutcError, ModelError, UsageError
from layoutc.frontends.model_graph import ModelGraph
from layoutc.ir import Constant, Graph
from layoutc.ir.types import unrepeated
from layoutc.ops import Elementwise
from layoutc.passes.samples import Mixed, Samples

# Primes, which no dimension matches by chance. A large one also passes thresholds, as in x[:100].
_WITNESSES = 1009, 31, 2


@dataclass(frozen=True)
class Batching:
    """The graph for each size that gets a plan, smallest first."""

    graphs: Mapping[int, Graph]
    axes: BatchAxes

    @classmethod
    def of(cls, graph: Graph, sizes: Sequence[int] = ()) -> "Batching":
        """Without `sizes`, there is a plan for the graph's own."""
        if not all(isinstance(size, Integral) and size > 0 for size in sizes):
            raise UsageError(f"batch sizes must be positive integers, not {list(sizes)}")
        own = _own_size(graph)
        wanted = sorted(set(map(int, sizes))) or [own]
        try:
            samples = _followed(graph, own)
        except Mixed as reason:
            if wanted != [own]:
                raise ModelError(
                    f"{reason}. So it takes one size only: set that with --shape, not --batch."
                ) from None
            return cls({own: graph}, BatchAxes(why_fixed=str(reason)))
        inputs, outputs = (
            {name: samples.places[x].axis for name, x in side.items() if x in samples.places}
            for side in (samples.graph.inputs, samples.graph.outputs)
        )
        graphs = {size: graph if size == own else samples.resized(size) for size in wanted}
        return cls(graphs, BatchAxes(inputs, outputs))


def _own_size(graph: Graph) -> int:
    free = graph.batch_axes if isinstance(graph, ModelGraph) else {}
    sizes = [graph.inputs[name].shape[axis] for name, axis in free.items()]
    return next(iter(sizes + [x.shape[0] for x in graph.inputs.values() if x.shape]), 1)


def _followed(graph: Graph, size: int) -> Samples:
    if isinstance(graph, ModelGraph) and graph.batch_axes:
        axes = {k: a for k, a in graph.batch_axes.items() if graph.inputs[k].shape[a] == size}
        for other in (x for x in _WITNESSES if x != size):
            # Tensors may outgrow their limit, and a batch written into a reshape fits no other.
            with suppress(LayoutcError):
                return _followed_at(other, graph, size, axes)
    axes = {name: 0 for name, value in graph.inputs.items() if value.shape[:1] == (size,)}
    if not (axes and size):
        raise Mixed("the model's inputs have no batch")
    return Samples.follow(graph, size, axes)


def _followed_at(other: int, graph: ModelGraph, size: int, axes: Mapping[str, int]) -> Samples:
    """Reading folds the batch size into constants, and drops what does nothing to one sample."""
    samples = Samples.follow(graph.at_batch(other, axes), other, axes)
    if _shapes(samples.resized(size)) != _shapes(graph):
        raise Mixed("the model's outputs do not grow in proportion to its batch")
    if digest(samples.graph) != digest(graph):
        raise Mixed("the model computes with the size of its batch")
    return samples


def _shapes(graph: Graph) -> list[tuple[int, ...]]:
    return [value.shape for value in graph.outputs.values()]


def digest(graph: Graph) -> str:
    """Of its formulas and its constants' ranges, which repeating them for a batch leaves alike."""
    ops = [node.op for node in graph.nodes]
    arrays = (unrepeated(op.array) for op in ops if isinstance(op, Constant) and op.array.size)
    numbers = {f"{array.min()} {array.max()}" for array in arrays}
    formulas = {repr(op.formula) for op in ops if isinstance(op, Elementwise)}
    return hashlib.sha256(repr(sorted(numbers | formulas)).encode()).hexdigest()[:16]
