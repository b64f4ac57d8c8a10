"""Adding nodes to a graph, less those whose results are known without running it."""

import itertools
import keyword
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from layoutc.building import limits
from layoutc.building.intervals import Interval, rounded
from layoutc.building.tracing import Tracer
from layoutc.ir import (
    Arg,
    Builder,
    DType,
    Formula,
    Guard,
    Node,
    Op,
    Symbol,
    TensorType,
    Value,
    call,
    evaluate_constant,
    require,
)
from layoutc.ir.binding import symbols_in
from layoutc.ir.guards import Condition, Relation, assumptions, expect
from layoutc.ir.sizes import RUN, is_fixed
from layoutc.ops import (
    LRN,
    Conv,
    Elementwise,
    MatMul,
    Pool,
    Sizes,
)

_TAP_COST = 1 << 14  # a NumPy call, in elements
_RESERVED = r"x\d+|inf|nan"  # what a formula takes for something else


class FoldingBuilder(Builder):
    """A graph builder that folds constants and keeps to the limits.

    Ops on constants are computed at once, and so is shape arithmetic, which yields sizes.
    Empty tensors of fixed shape are constants too. What type rules assume of sizes is guarded.
    """

    def __init__(self) -> None:
        super().__init__()
        self._layers = self._folding = 0
        self._guarded: set[Condition] = set()
        self.counts: dict[Value | Formula, int] = {}  # what has been read as a size
        self._names = {RUN.name}
        self._emitted: dict[tuple[Op, tuple[Value, ...]], tuple[Value, ...]] = {}
        self.tracer = Tracer()
        self.draws = itertools.count()  # numbers the random ops
        self.trips: tuple[int, ...] = ()  # the index of each run-time loop around the next node
        self.bounds: dict[Value, Interval] = {}

    def count_layer(self) -> None:
        self._layers += 1
        require(self._layers <= limits.MAX_NODES, f"there are over {limits.MAX_NODES:,} nodes")

    def append(self, node: Node) -> Node:
        for type in node.types:
            limits.require_tensor(type.shape)
        return super().append(node)

    def emit(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        with self.guarding():
            types = op.infer([value.type for value in inputs])
        if inputs and all(map(_is_always_empty, types)):
            return tuple(self.constant(np.empty(type.shape), type.dtype) for type in types)
        node = Node(op, tuple(map(self._known_if_empty, inputs)), types, self.sources)
        if inputs and all(x.constant is not None for x in node.inputs) and not symbols_in(node):
            self._count_folding(node)
        if constants := evaluate_constant(node):
            return tuple(self.node(constant, ()).output for constant in constants)
        with self.guarding():
            numbers = self.tracer.numbers(node)
        if numbers is None:
            return self.append(node).outputs
        return (self._tensor_of(numbers, node),)

    def add(self, op: Op, *inputs: Value) -> Value:
        (result,) = self.emit(op, *inputs)
        return result

    def emit_once(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        """`emit`, with the same results for the same inputs, which then give the same size."""
        if (op, inputs) not in self._emitted:
            self._emitted[op, inputs] = self.emit(op, *inputs)
        return self._emitted[op, inputs]

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """What `expect` assumes within the block becomes guards of the graph."""
        with assumptions() as assumed:
            yield
        for condition, problem in assumed.items():
            if condition not in self._guarded:
                self._guarded.add(condition)
                self.node(Guard(condition.left, condition.relation, condition.right, problem), ())

    @contextmanager
    def nested(self) -> Iterator[list[Node]]:
        """Nodes that are added within the block go to the list, for a body, and not to the graph.

        They may read outer values. What they guard or read back is forgotten afterwards.
        """
        outer = self._nodes, self._guarded, self.counts, self.trips, self._emitted
        self._nodes, self._guarded = [], set(self._guarded)
        self.counts, self._emitted = dict(self.counts), dict(self._emitted)
        try:
            yield self._nodes
        finally:
            self._nodes, self._guarded, self.counts, self.trips, self._emitted = outer

    def expect(self, left: int, relation: Relation, right: int, problem: str) -> None:
        """Refuse the model now if the sizes cannot fit, and guard each run if they might not."""
        with self.guarding():
            expect(left, relation, right, problem)

    def symbol(self, name: str, low: int, high: int, usual: int | None = None) -> Symbol:
        """A new symbol, under a name that is free and that IR text can spell."""
        stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        if not stem.isidentifier() or keyword.iskeyword(stem) or re.fullmatch(_RESERVED, stem):
            stem = f"size_{stem}"
        numbered = (f"{stem}_{number}" for number in itertools.count(2))
        name = next(x for x in itertools.chain([stem], numbered) if x not in self._names)
        self._names.add(name)
        return Symbol(name, low, high, low + (high - low + 3) // 4 if usual is None else usual)

    def bound(self, value: Value, low: float, high: float) -> None:
        """Take it that all its elements lie from `low` to `high`, to bound the sizes they give."""
        self.bounds[value] = rounded((low, high), value.type.dtype)

    def sizes(self, values: Sequence[int], shape: Sequence[int] | None = None) -> Value:
        """An i64 tensor of sizes, by default a vector. It is a constant if they are fixed."""
        return self.add(Sizes(tuple(values), (len(values),) if shape is None else tuple(shape)))

    def _tensor_of(self, numbers: Sequence[Any], node: Node) -> Value:
        """In place of a node's result. `Sizes` are i64, so other dtypes take a cast."""
        dtype, shape = node.output.type.dtype, node.output.shape
        if is_fixed(*numbers):
            return self.constant(np.array(numbers, dtype.numpy).reshape(shape))
        if any(is_fixed(x) and not (abs(x) < 2**63 and x % 1 == 0) for x in numbers):
            return self.append(node).output
        sizes = self.sizes([int(x) if is_fixed(x) else x for x in numbers], shape)
        if dtype is DType.i64:
            return sizes
        return self.tracer.follow(self.node(Elementwise(call(str(dtype), Arg(0))), [sizes]).output)

    def _count_folding(self, node: Node) -> None:
        size = sum(type.size for type in node.types)
        if size > sum(type.size for type in node.input_types):
            limits.made(size)
        match node.op:
            case Conv() | MatMul():
                weights = node.inputs[1]
                size *= (
                    weights.type.size // weights.shape[node.op.channel_axes(weights.type.rank)[0]]
                )
            case Pool(sizes=sizes) | LRN(sizes=sizes):
                size = max(size, _TAP_COST) * math.prod(sizes)
        self._folding += size
        require(
            self._folding <= limits.MAX_FOLDING,
            f"folding constants would take over {limits.MAX_FOLDING:,} operations",
        )

    def _known_if_empty(self, value: Value) -> Value:
        if _is_always_empty(value.type):
            return self.constant(np.empty(value.shape), value.type.dtype)
        return value


def _is_always_empty(type: TensorType) -> bool:
    return is_fixed(*type.shape) and not type.size
