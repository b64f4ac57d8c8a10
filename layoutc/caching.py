"""Keeping a decoder's cache in the context, where each run only appends to it.

An output that is an input with more after it becomes state, with room for the longest. Products
read that in place. The caller says how much of it counts, in an input named after that size.
"""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

from layoutc.building.network import Network
from layoutc.codegen.plan.arena import end_to_end
from layoutc.errors import UsageError
from layoutc.ir import Arg, Axes, DType, Graph, Input, Node, Size, Symbol, TensorType, Value
from layoutc.ir.binding import symbols_in
from layoutc.ir.sizes import highest, is_fixed, minimum
from layoutc.ops import (
    Concat,
    Dimshuffle,
    Elementwise,
    MatMul,
    Overwrite,
    PrefixMatMul,
    ReadSize,
    Reshape,
    Slice,
)
from layoutc.ops.axes import invert, permute, replace_at

_LINE = 16  # elements; an odd count of lines keeps the rows of a cache in different cache sets


@dataclass(frozen=True)
class KeptCaches:
    """The graph that keeps them. Its inputs and outputs that `state` names are not the caller's."""

    graph: Graph
    state: Mapping[str, TensorType]

    @property
    def offsets(self) -> dict[str, int]:
        return end_to_end({name: type.nbytes for name, type in self.state.items()})


@dataclass(frozen=True)
class _Operand:
    """Matrices that are a cache with its axes in the order `perm`, times some scalars.

    If they are `regrouped`, the axes before the last two were reshaped, or each matrix repeated.
    """

    cache: Value
    perm: Axes
    factors: tuple[Value, ...] = ()
    regrouped: bool = False


def keep_caches(graph: Graph) -> KeptCaches:
    caches = {x: symbol for x in graph.outputs.values() if (symbol := _past_length(x, graph))}
    if not caches or set(graph.outputs.values()) <= caches.keys():
        raise UsageError(
            "there is no cache to keep. That is an output, beside others, which is an input with "
            "more after it. That input's length needs a range from 0, and its other sizes none, "
            "as in --shape past_sequence_length=0..1023 --shape batch_size=1."
        )
    return _Rewriting(graph, caches).result()


def _past_length(output: Value, graph: Graph) -> Symbol | None:
    op, inputs = output.node.op, output.node.inputs
    if not (isinstance(op, Concat) and len(inputs) == 2 and isinstance(inputs[0].node.op, Input)):
        return None
    past, length = inputs[0], inputs[0].shape[op.axis]
    is_free = graph.readers[past] == [output.node] and past not in graph.outputs.values()
    if is_free and isinstance(length, Size) and is_fixed(*replace_at(past.shape, op.axis, 1)):
        symbol = length.symbols[0]
        return symbol if length == symbol.size and symbol.low == 0 else None
    return None


def _traced(value: Value, caches: Mapping[Value, Symbol]) -> _Operand | None:
    """Exporters transpose the keys, scale them, and repeat them for grouped queries."""
    if value in caches:
        return _Operand(value, tuple(range(value.type.rank)))
    op, inputs = value.node.op, value.node.inputs
    is_scaling = op == Elementwise(Arg(0) * Arg(1)) and inputs[1].type.size == 1
    if not (is_scaling or isinstance(op, Dimshuffle | Reshape | Slice)) or value.type.rank < 2:
        return None
    if not (inner := _traced(inputs[0], caches)):
        return None
    given, rank = inputs[0].shape, value.type.rank
    match op:
        case Dimshuffle(perm) if not inner.regrouped:
            return replace(inner, perm=permute(inner.perm, perm))
        case Dimshuffle(perm) if perm == (*range(rank - 2), rank - 1, rank - 2):
            return replace(inner, perm=(*inner.perm[:-2], *inner.perm[:-3:-1]))
        case Reshape(shape) if shape[-2:] == given[-2:]:
            return replace(inner, regrouped=True)
        case Slice(_, steps, shape) if rank > 2 and given == replace_at(shape, rank - 3, 1):
            is_repeat = steps == replace_at((1,) * rank, rank - 3, 0)
            return replace(inner, regrouped=True) if is_repeat else None
    return replace(inner, factors=(*inner.factors, inputs[1])) if is_scaling else None


class _Rewriting:
    """Builds the new graph. Each cache lies in the order of axes that its product reads."""

    def __init__(self, graph: Graph, caches: Mapping[Value, Symbol]) -> None:
        self._graph, self._caches, self._net = graph, caches, Network()
        self._new: dict[Value, Value] = {}
        self._state: dict[str, Value] = {}  # as a run leaves it
        self._lengths: dict[str, int] = {}
        self._buffers: dict[Value, Value] = {}
        self._perms: dict[Value, Axes] = {}
        self._products: dict[Node, _Operand] = {}
        for node in graph.nodes:
            if node.op == MatMul() and (operand := _traced(node.inputs[1], caches)):
                self._plan_product(node, operand)

    def result(self) -> KeptCaches:
        graph, net = self._graph, self._net
        pasts = {cache.node.inputs[0].node for cache in self._caches}
        kept = [x.node for x in graph.inputs.values() if x.node not in pasts]
        self._new |= {node.output: net.append(node).output for node in kept}
        for symbol in dict.fromkeys(self._caches.values()):
            self._read_length(symbol, is_given=symbol in symbols_in(tuple(kept)))
        for node in (node for node in graph.nodes if not isinstance(node.op, Input)):
            net.sources = node.sources
            self._new.update(zip(node.outputs, self._rewritten(node), strict=True))

        self._state |= {name: net.sizes([size], ()) for name, size in self._lengths.items()}
        outputs = {k: self._new[x] for k, x in graph.outputs.items() if x not in self._caches}
        result = net.finish(outputs | self._state).pruned()
        if any(self._new[cache].node in result.nodes for cache in self._caches):
            message = "a cache is read by more than a matrix product, so each run still copies it"
            warnings.warn(message, stacklevel=1)
        return KeptCaches(result, {name: value.type for name, value in self._state.items()})

    def _plan_product(self, node: Node, operand: _Operand) -> None:
        data, weights = node.inputs[:2]
        is_aligned = not operand.regrouped or data.shape[:-2] == weights.shape[:-2]
        if is_aligned and _axis(operand.cache) in operand.perm[-2:]:
            self._perms.setdefault(operand.cache, operand.perm)
            if self._perms[operand.cache] == operand.perm:
                self._products[node] = operand

    def _read_length(self, symbol: Symbol, is_given: bool) -> None:
        """The length that was written is state too, so that a run cannot claim more."""
        net, name = self._net, f"{symbol} written"
        if not is_given:
            net.node(ReadSize(symbol), [net.input(symbol.name, (), DType.i64)])
        lengths = [x.shape[_axis(x)] for x, own in self._caches.items() if own == symbol]
        most = max(map(highest, lengths))
        written = Symbol(f"{symbol}_written", 0, most, most)
        net.node(ReadSize(written), [net.input(name, (), DType.i64)])
        net.expect(symbol.size, "<=", written.size, "the cache does not hold that much")
        self._lengths[name] = reduce(minimum, lengths)

    def _rewritten(self, node: Node) -> tuple[Value, ...]:
        if node.outputs[0] in self._caches:
            return (self._appended(node.output),)
        if node in self._products:
            return (self._product(node, self._products[node]),)
        inputs = tuple(self._new[value] for value in node.inputs)
        return self._net.append(replace(node, inputs=inputs)).outputs

    def _appended(self, cache: Value) -> Value:
        net, (past, part), axis = self._net, cache.node.inputs, _axis(cache)
        assert isinstance(past.node.op, Input)
        name, length = past.node.op.name, cache.shape[axis]
        perm = self._perms.get(cache, tuple(range(cache.type.rank)))
        room = (highest(length) // _LINE + 1 | 1) * _LINE
        buffer = net.input(name, permute(replace_at(past.shape, axis, room), perm), past.type.dtype)
        op = Overwrite(perm.index(axis), past.shape[axis])
        self._state[name] = net.add(op, buffer, net.transpose(self._new[part], perm))
        self._buffers[cache] = self._state[name]
        return net.transpose(net.narrow(self._state[name], op.axis, 0, length), invert(perm))

    def _product(self, node: Node, operand: _Operand) -> Value:
        net, data, buffer = self._net, self._new[node.inputs[0]], self._buffers[operand.cache]
        k, n = node.inputs[1].shape[-2:]
        if operand.regrouped:  # the queries that share a matrix become its rows
            count = math.prod(buffer.shape[:-2])
            buffer = net.reshape(buffer, (count, *buffer.shape[-2:]))
            data = net.reshape(data, (count, math.prod(data.shape[:-1]) // count, data.shape[-1]))
        result = net.reshape(net.add(PrefixMatMul(k, n), data, buffer), node.output.shape)
        for factor in operand.factors:
            result = net.map(lambda x, y: x * y, result, net.reshape(self._new[factor], ()))
        return result


def _axis(cache: Value) -> int:
    assert isinstance(cache.node.op, Concat)
    return cache.node.op.axis
