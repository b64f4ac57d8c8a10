"""Following each element of a small tensor back, to see how it comes from sizes and from data."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from layoutc.building.intervals import Interval, formula_interval, interval_of
from layoutc.building.size_formulas import as_size, exact_range
from layoutc.ir import Arg, Array, Call, DType, Formula, Literal, Node, Size, Symbol, Value, call
from layoutc.ir.binding import symbols_in
from layoutc.ir.sizes import is_fixed, symbols_of
from layoutc.ops import (
    Accumulate,
    Concat,
    Dimshuffle,
    Elementwise,
    Gather,
    Pad,
    Reduce,
    Reshape,
    Sizes,
    Slice,
)

_MOST_ELEMENTS = 64  # enough for the pads of a tensor of any rank
_MOST_TERMS = 256
_DEEPEST = 100

_COMBINERS = {"sum": "add", "product": "mul", "min": "min", "max": "max"}


class Tracer:
    """Writes elements as formulas. Sizes are literals, and each argument is one of the `leaves`.

    A leaf is an element that cannot be followed further: its tensor, and its place there.
    """

    def __init__(self) -> None:
        self.leaves: list[tuple[Value, int]] = []
        self._elements: dict[Value, Array] = {}
        self._symbolic: set[Value] = set()

    def elements(self, value: Value) -> list[Formula]:
        """In row-major order."""
        return list(self._traced(value, _DEEPEST).flat)

    def numbers(self, node: Node) -> list[Any] | None:
        """The result's elements as numbers and sizes, if it is arithmetic on sizes that folds."""
        is_symbolic = isinstance(node.op, Elementwise) and symbols_in(node.op)
        if not is_symbolic and not any(map(self._is_symbolic, node.inputs)):
            return None
        if not _is_traceable(node):
            return None
        numbers = list(map(number_of, self.elements(self.follow(node.output))))
        return None if None in numbers else numbers

    def follow(self, value: Value) -> Value:
        """Note that it comes from sizes, so that what reads it is traced too."""
        self._symbolic.add(value)
        return value

    def renumbered(self, formula: Formula) -> tuple[Formula, list[tuple[Value, int]]]:
        """Over only the leaves that it reads, and those."""
        arguments = [Arg(0)] * len(self.leaves)
        for new, old in enumerate(formula.arguments):
            arguments[old] = Arg(new)
        return formula.substitute(arguments), [self.leaves[at] for at in formula.arguments]

    def interval(self, formula: Formula, given: Mapping[Value, Interval]) -> Interval:
        formula, leaves = self.renumbered(formula)
        if not leaves and (exact := exact_range(formula)):
            return exact
        dtypes = [value.type.dtype for value, _ in leaves]
        return formula_interval(formula, dtypes, [interval_of(value, given) for value, _ in leaves])

    def _is_symbolic(self, value: Value) -> bool:
        return isinstance(value.node.op, Sizes) or value in self._symbolic

    def _traced(self, value: Value, depth: int) -> Array:
        if value not in self._elements:
            node, dtype = value.node, value.type.dtype
            found: Sequence[Formula | None] = [None] * value.type.size
            if value.constant is not None:
                found = [_literal(x, dtype) for x in value.constant.ravel().tolist()]
            elif isinstance(node.op, Sizes):
                found = [_literal(x, dtype) for x in node.op.values]
            elif depth and _is_traceable(node):
                results = _results(node, [self._traced(x, depth - 1) for x in node.inputs])
                found = [self._simplified(x, dtype) for x in np.ravel(results)]
            elements = [x or self._leaf(value, at) for at, x in enumerate(found)]
            self._elements[value] = np.array(elements, object).reshape(value.shape)
        return self._elements[value]

    def _leaf(self, value: Value, at: int) -> Formula:
        self.leaves.append((value, at))
        return Arg(len(self.leaves) - 1)

    def _simplified(self, formula: Formula, dtype: DType) -> Formula | None:
        if formula.size > _MOST_TERMS:
            return None
        if isinstance(formula, Arg) or number_of(formula) is not None:
            return formula
        if dtype.is_float and not (isinstance(formula, Call) and formula.function == str(dtype)):
            formula = call(str(dtype), formula)  # so that the interpreter rounds as kernels do
        if not formula.arguments and not symbols_in(formula):
            return _literal(formula.evaluate((), ()).item(), dtype)
        if dtype.is_float:
            return self._as_float_size(formula, dtype)
        size = self._as_size(formula)
        return formula if size is None else _literal(size, dtype)

    def _as_float_size(self, formula: Formula, dtype: DType) -> Formula:
        """A size that is cast needs no tensor of its own."""
        match formula:
            case Call(_, (Call("i64" | "i32", (Literal(size),)),)):
                return _literal(size, dtype)
        return formula

    def _as_size(self, formula: Formula) -> int | None:
        """Leaves stand in as symbols, since they may cancel, as in `(start + count) - start`."""
        formula, leaves = self.renumbered(formula)
        if any(value.type.dtype is not DType.i64 for value, _ in leaves):
            return None
        unknowns = [Symbol(f"x{at}", -(2**56), 2**56, 0) for at in range(len(leaves))]
        if unknowns and any(_is_nonlinear(term) for term in formula.terms):
            return None
        size = as_size(formula, [(DType.i64, unknown.size) for unknown in unknowns])
        return None if size is None or set(symbols_of(size)) & set(unknowns) else size


def number_of(element: Formula) -> Any:
    """The number or size that an element is known to be, or None."""
    match element:
        case Call(function, (Literal(number),)) if function in map(str, DType):
            return number
    return None


def _is_nonlinear(term: Formula) -> bool:
    return isinstance(term, Call) and term.function not in ("add", "sub", "neg", "i64")


def _literal(number: Any, dtype: DType) -> Formula:
    return call(str(dtype), number if isinstance(number, Size) else dtype.numpy.type(number).item())


def _is_traceable(node: Node) -> bool:
    types = (*node.input_types, *node.types)
    if not all(is_fixed(*type.shape) and type.size <= _MOST_ELEMENTS for type in types):
        return False
    match node.op:
        case Gather():
            return all(index.constant is not None for index in node.inputs[1:])
        case Reduce(kind=kind) | Accumulate(kind=kind):
            return kind in _COMBINERS and node.inputs[0].type.size > 0
        case Concat() | Dimshuffle() | Pad() | Reshape() | Slice():
            return not symbols_in(node.op)
    return isinstance(node.op, Elementwise)


def _results(node: Node, inputs: Sequence[Array]) -> Any:
    """The op on arrays of formulas."""
    op, dtype = node.op, node.output.type.dtype
    match op:
        case Elementwise(formula):
            return np.frompyfunc(lambda *x: formula.substitute(x), len(inputs), 1)(*inputs)
        case Reduce(axes, kind):
            combine = np.frompyfunc(partial(call, _COMBINERS[kind]), 2, 1)
            return reduce(partial(combine.reduce, keepdims=True), axes, inputs[0])
        case Accumulate(axis, kind):
            combine = np.frompyfunc(partial(call, _COMBINERS[kind]), 2, 1)
            return combine.accumulate(inputs[0], axis)
        case Pad(pads, fill):
            return np.pad(inputs[0], pads, constant_values=_literal(fill, dtype))  # type: ignore[call-overload]
        case Gather():
            inputs = [inputs[0], *(np.asarray(index.constant) for index in node.inputs[1:])]
    return op.evaluate(inputs, node.input_types)[0]
