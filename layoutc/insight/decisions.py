"""Where a graph turns floats into labels, indices and flags, which rounding can tip over."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from layoutc.insight.quantisation import quantised_values
from layoutc.ir import (
    Arg,
    Array,
    Constant,
    DType,
    Formula,
    Graph,
    InvalidIR,
    Node,
    Shape,
    Symbol,
    Value,
)
from layoutc.ir.binding import Binding, symbols_in
from layoutc.ir.formula import Call
from layoutc.ir.interpreter import results_of
from layoutc.ops import (
    Concat,
    Dimshuffle,
    Elementwise,
    Gather,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Slice,
    TopK,
)

# Scalar functions whose result jumps, and those that hand an operand on without arithmetic.
_STEPS = {"ceil", "equal", "floor", "isnan", "less", "less_equal", "rint"}
_STEPS |= {str(dtype) for dtype in DType if not dtype.is_float}
_COPIES = {"abs", "max", "min", "neg", "select", *(str(x) for x in DType if x.is_float)}


class Decisions:
    """A graph's `discrete` values, and the `nodes` that decide them from continuous ones.

    Floats are discrete too if only decisions can move them, as Caffe's labels are.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.quantised = quantised_values(graph)  # which count as continuous
        self.discrete: set[Value] = set()
        self.nodes: set[Node] = set()
        for node in graph.nodes:
            self.discrete.update(value for value in node.outputs if self._is_discrete(value))
            is_discrete = any(value in self.discrete for value in node.outputs)
            if is_discrete and not self.discrete.issuperset(node.inputs):
                self.nodes.add(node)

        # An element still equals the maximum of its row, however both are rounded. So rounding
        # is put on the `sources` from which the compared values are copied.
        self._compared: set[Value] = set()
        self._copying: set[Node] = set()
        for node in reversed(graph.nodes):
            if copies(node) and not self._compared.isdisjoint(node.outputs):
                self._copying.add(node)
            if node in self.nodes or node in self._copying:
                self._compared.update(set(node.inputs) - self.discrete)
        self.sources = [
            value
            for node in graph.nodes
            for value in node.outputs
            if value in self._compared and node not in self._copying
        ]

        self._affected = set(self.nodes)
        decided: set[Symbol] = set()
        for node in graph.nodes:
            is_resized = decided and not decided.isdisjoint(symbols_in(node))
            if is_resized or any(value.node in self._affected for value in node.inputs):
                self._affected.add(node)
                decided.update(node.op.defines)

    @property
    def needed(self) -> list[Value]:
        """The values whose exact results `outcomes` needs."""
        read = (x for node in self._affected | self._copying for x in node.inputs)
        return list({x for x in read if x.node not in self._affected}.union(self.sources))

    def outcomes(
        self,
        output: Value,
        exact: Mapping[Value, Array],
        slack: Mapping[Value, float],
        sizes: Binding,
        count: int,
    ) -> Iterator[Array]:
        """The output under `count` ways to break the ties, with each source off by its `slack`.

        Only the decisions see those errors. All arithmetic stays exact.
        """
        random = np.random.default_rng(0)
        for trial in range(count):
            values, moved, own = dict(exact), dict[Value, Array](), dict(sizes)
            try:
                for node in self._graph.nodes:
                    if node in self._affected:
                        values.update(_evaluated(node, values, {}, own))
                    if node in self.nodes or node in self._copying:
                        for value, array in _evaluated(node, values, moved, own).items():
                            (values if value in self.discrete else moved)[value] = array
                    for value in (x for x in node.outputs if x in slack):
                        errors = _errors(values[value].shape, trial, random)
                        moved[value] = values[value] + slack[value] * errors
            except InvalidIR:  # an index left its axis, which no run that succeeded has done
                continue
            yield values[output]

    def _is_discrete(self, value: Value) -> bool:
        node = value.node
        if value in self.quantised:
            return False
        if not value.type.dtype.is_float or isinstance(node.op, Constant):
            return True
        if isinstance(node.op, Elementwise):
            arguments = [at for at, x in enumerate(node.inputs) if x in self.discrete]
            return _is_stepwise(node.op.formula, arguments)
        return copies(node) and self.discrete.issuperset(node.inputs)


def _is_stepwise(formula: Formula, discrete: Collection[int]) -> bool:
    """Whether it is flat between its jumps, if the arguments at these positions are."""
    stepwise: dict[Formula, bool] = {}
    for term in formula.terms:
        if isinstance(term, Call):
            operands = term.operands[1:] if term.function == "select" else term.operands
            is_exact = term.function in _COPIES or term.function in ("add", "sub")
            stepwise[term] = term.function in _STEPS or (
                is_exact and all(stepwise[operand] for operand in operands)
            )
        else:
            stepwise[term] = not isinstance(term, Arg) or term.index in discrete
    return stepwise[formula]


def copies(node: Node) -> bool:
    """Whether it only moves or picks elements, which rounds nothing."""
    match node.op:
        case Elementwise(formula):
            functions = {term.function for term in formula.terms if isinstance(term, Call)}
            return functions <= _COPIES | _STEPS
        case Reduce(kind=kind) | Pool(kind=kind):
            return kind in ("max", "min")
    return isinstance(node.op, Concat | Dimshuffle | Gather | Pad | Reshape | Slice | TopK)


def _evaluated(
    node: Node,
    values: Mapping[Value, Array],
    moved: Mapping[Value, Array],
    sizes: dict[Symbol, int],
) -> dict[Value, Array]:
    arrays = [moved[value] if value in moved else values[value] for value in node.inputs]
    return dict(zip(node.outputs, results_of(node, arrays, sizes, None), strict=True))


def _errors(shape: Shape, trial: int, random: np.random.Generator) -> Array | int:
    """From -1 to 1: all down, all up, and then at random, mostly near the ends."""
    return (-1, 1)[trial] if trial < 2 else np.cos(np.pi * random.random(shape))
