"""The batch sizes that a model can take.

Where samples are proved independent, a library has plans for fixed sizes and covers any count with
pieces. Where they are not and the batch is open, its one plan has the batch as a run-time size.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TypeVar

from layoutc.building.limits import MAX_ELEMENTS
from layoutc.codegen import BatchAxes
from layoutc.errors import LayoutcError, ModelError, UsageError
from layoutc.frontends.model_graph import ModelGraph
from layoutc.ir import Constant, Graph, Guard, Symbol
from layoutc.ir.binding import Binding, bound, symbols_in
from layoutc.ir.sizes import highest, is_fixed, lowest, usual
from layoutc.ir.types import unrepeated
from layoutc.ops import Elementwise
from layoutc.passes.samples import Guarded, Mixed, Samples

T = TypeVar("T")

_OPEN_BATCH, _OPEN_ELEMENTS = 1024, 2**26  # the most samples, and elements of a tensor, by default
_PROVED_ELEMENTS = 2**31 - 1  # exporters write this for "to the end", so no slice stops short


@dataclass(frozen=True)
class Batching:
    """A batch size and a graph for each plan, smallest first. A run takes the first that fits."""

    graphs: Sequence[tuple[int, Graph]]
    axes: BatchAxes
    unopened: Graph | None = None  # the graph as it was read, if its batch was made a run-time size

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
            # Only the batch of 1 differs for a Squeeze without axes, and the others must not lose.
            is_opened = isinstance(reason, Guarded) and own > 1
            if wanted != [own] and not is_opened:
                raise ModelError(
                    f"{reason}. So it cannot run in pieces: give its batch one size only, or a "
                    "range, with --shape and not with --batch."
                ) from None
            is_opened |= not sizes and isinstance(graph, ModelGraph) and graph.is_batch_open
            graphs = _for_any_batch(graph) if is_opened else [graph]
            plans, axes = [(usual(own), x) for x in graphs], BatchAxes(why_fixed=str(reason))
            return cls(plans, axes, None if graphs == [graph] else graph)
        inputs, outputs = (
            {name: samples.places[x].axis for name, x in side.items() if x in samples.places}
            for side in (samples.graph.inputs, samples.graph.outputs)
        )
        plans = [(size, graph if size == own else samples.resized(size)) for size in wanted]
        return cls(plans, BatchAxes(inputs, outputs))

    def compiled(self, compile: Callable[[int, Graph], T]) -> tuple[list[T], BatchAxes]:
        """Nobody asked for a run-time batch, so if a pass or a target refuses it, it is fixed."""
        try:
            return [compile(*plan) for plan in self.graphs], self.axes
        except ModelError as error:
            if not self.unopened:
                raise
            reason = f"{self.axes.why_fixed}, and with a batch of any size, {error}"
        return [compile(self.graphs[0][0], self.unopened)], BatchAxes(why_fixed=reason)


def _own_size(graph: Graph) -> int:
    if isinstance(graph, ModelGraph) and graph.batch is not None:
        return graph.batch
    return next((value.shape[0] for value in graph.inputs.values() if value.shape), 1)


def _followed(graph: Graph, size: int) -> Samples:
    if not is_fixed(size):
        raise Mixed(f"the batch was given a range, from {lowest(size)} to {highest(size)}")
    known = symbols_in(tuple(value.type for value in graph.inputs.values()))
    for name, value in graph.outputs.items():
        if not set(known).issuperset(symbols_in(value.type)):
            raise Mixed(f"the shape of output {name!r} depends on the data")
    axes = {name: 0 for name, value in graph.inputs.items() if value.shape[:1] == (size,)}
    if size and isinstance(graph, ModelGraph) and graph.batch_axes:
        # A fixed reading folds the batch into constants, and drops what does nothing to one sample.
        least = min(_OPEN_BATCH, _room(graph, MAX_ELEMENTS))
        high = size * max(_room(graph, _PROVED_ELEMENTS), least, 2)
        try:
            free, batch = graph.over_batches(high)
        except LayoutcError as error:
            raise Mixed(f"the model cannot be read with a free batch: {error}") from None
        others = {*range(1, min(high, _OPEN_BATCH)), size + 1, 2 * size} - {size}
        if any(_accepted(free, batch, others)):
            return Samples.follow(free, batch.size, graph.sample_axes)
        # The batch is written into the model, which counts as if its inputs declared it.
    if not (axes and size):
        raise Mixed("the model's inputs have no batch")
    return Samples.follow(graph, size, axes)


def _for_any_batch(graph: Graph) -> list[Graph]:
    """The graphs that serve a model whose samples meet."""
    assert isinstance(graph, ModelGraph) and graph.batch
    own, room = graph.batch, _room(graph, _OPEN_ELEMENTS)
    try:
        free, batch = graph.over_batches(max(min(_OPEN_BATCH, own * room), own, 2))
    except LayoutcError:
        return [graph]
    high = batch.high
    while high >= 2 * own and _largest(free, {batch: high}) > _OPEN_ELEMENTS:
        high //= 2  # some tensors grow faster than the batch, as attention among samples does
    if not any(_accepted(free, batch, range(2, high + 1))):
        return [graph]
    fixed = [] if any(_accepted(free, batch, [own])) else [graph]
    if any(free.outputs[name].type.rank != x.type.rank for name, x in graph.outputs.items()):
        return [graph]  # a library's output has one rank
    return [*fixed, bound(free, {batch: replace(batch, high=high).size})]


def _accepted(graph: Graph, batch: Symbol, sizes: Iterable[int]) -> Iterator[int]:
    """Those at which no guard is sure to fail."""
    guards = (node.op for node in graph.nodes if isinstance(node.op, Guard))
    conditions = [guard.condition for guard in guards if batch in symbols_in(guard)]
    return (n for n in sizes if all(bound(x, {batch: n}).verdict is not False for x in conditions))


def _room(graph: Graph, elements: int) -> int:
    """How many times its largest tensor fits in so many elements."""
    return elements // _largest(graph, {})


def _largest(graph: Graph, values: Binding) -> int:
    """The most elements of any tensor but the weights."""
    computed = {
        x.shape for node in graph.nodes if not isinstance(node.op, Constant) for x in node.types
    }
    return max([1, *(math.prod(map(highest, bound(shape, values))) for shape in computed)])


def digest(graph: Graph) -> str:
    """Of its formulas and its constants' ranges, which repeating them for a batch leaves alike."""
    ops = [node.op for node in graph.nodes]
    arrays = (unrepeated(op.array) for op in ops if isinstance(op, Constant) and op.array.size)
    numbers = {f"{array.min()} {array.max()}" for array in arrays}
    formulas = {repr(op.formula) for op in ops if isinstance(op, Elementwise)}
    return hashlib.sha256(repr(sorted(numbers | formulas)).encode()).hexdigest()[:16]
