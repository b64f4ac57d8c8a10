"""What a graph's results should be, and how far rounding alone may move them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from layoutc.insight.decisions import Decisions, copies
from layoutc.insight.quantisation import rounded_anew, rounds_to_levels
from layoutc.ir import Array, DType, Graph, Node, Value, interpret
from layoutc.ir.control import all_nodes, defined_in
from layoutc.ir.interpreter import first_sizes, run_nodes
from layoutc.ir.types import TOLERANCES
from layoutc.ops import Contraction, Reduce

_PRODUCT_ROUNDING = {"fp32": 2.0**-22, "tf32": 2.0**-11, "fp16": 2.0**-11, "bf16": 2.0**-8}
_HALVES = {DType.f16: "fp16", DType.bf16: "bf16"}
_MARGIN = 10  # one rounded run is only a sample of how far they go
_REQUANTISED_RUNS, _QUANTISED_MARGIN = 2, 2
_TRIALS = 64  # ways to break the ties
_MOST_OUTCOMES = 8  # of one element. So many trials may have missed some of any more


@dataclass(frozen=True)
class Comparison:
    """How far a result is from the expected one, but for the `ties` that went another way."""

    error: float
    ties: int = 0


class Reference:
    """A graph's float64 `results`, and for each the error that is `allowed`.

    Labels, indices and flags are allowed none, unless the floats that decide them tie. A
    quantised graph is allowed what quantising costs: a tie that goes the other way spreads, until
    the later layers all round anew.
    """

    def __init__(self, graph: Graph, inputs: Mapping[str, Array], precision: str) -> None:
        self._graph, self._inputs, self._precision = graph, inputs, precision
        dtypes = {type.dtype for node in all_nodes(graph) for type in node.types}
        stored = [name for dtype, name in _HALVES.items() if dtype in dtypes]
        tolerance = max(TOLERANCES[name] for name in (precision, *stored))
        decisions = Decisions(graph)
        self.results, drifts = _with_drifts(graph, inputs, precision, decisions)
        self._levels = {name for name, x in graph.outputs.items() if x in decisions.quantised}
        self.results |= {name: self.results[name].astype(np.float64) for name in self._levels}
        costs = _quantising_costs(graph, inputs, self.results) if decisions.quantised else {}
        self.allowed = {}
        for name, value in graph.outputs.items():
            result, drift = self.results[name], drifts[name]
            if name in costs and value not in decisions.discrete:
                step = (name in self._levels) / magnitude(result)
                self.allowed[name] = max(tolerance, step, costs[name])
            elif not value.type.dtype.is_float:
                self.allowed[name] = 0.0
            elif value in decisions.discrete and not drift and np.all(result == np.rint(result)):
                self.allowed[name] = min(tolerance, 0.25 / magnitude(result))
            else:
                self.allowed[name] = max(tolerance, _MARGIN * drift)

    def accepts(self, name: str, actual: Array) -> bool:
        return self.compare(name, actual).error <= self.allowed[name]

    def compare(self, name: str, actual: Array, peer: Array | None = None) -> Comparison:
        """With the reference's result, or with that of a `peer`, which may break ties too."""
        expected = self.results[name] if peer is None else peer
        if name in self._levels:
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        error = distance(actual, expected)
        if error <= self.allowed[name]:
            return Comparison(error)
        if not actual.shape == expected.shape == self.results[name].shape:
            return self._by_another_count(name, actual, expected)
        margin = self.allowed[name] * magnitude(self.results[name])
        differs = ~_is_close(actual, expected, margin)
        outcomes = [array[differs] for array in self._outcomes(name) if array.shape == actual.shape]
        if not outcomes:
            return Comparison(error)
        stacked, is_tie = np.stack(outcomes), np.zeros(actual.shape, bool)
        is_tie[differs] = _is_among(actual[differs], stacked, margin) & _is_among(
            expected[differs], stacked, margin
        )
        with np.errstate(all="ignore"):
            settled = np.where(is_tie, expected.astype(actual.dtype), actual)
        return Comparison(distance(settled, expected), int(is_tie.sum()))

    def _by_another_count(self, name: str, actual: Array, expected: Array) -> Comparison:
        """A tie may decide how many elements there are. Then each must be one whole outcome."""
        outcomes = [self.results[name], *self._outcomes(name)]
        errors = (min(distance(array, x) for x in outcomes) for array in (actual, expected))
        error = max(errors)
        return Comparison(error, abs(actual.size - expected.size) if np.isfinite(error) else 0)

    def _outcomes(self, name: str) -> Iterator[Array]:
        """What the result may be, as the floats that it is decided by move within tolerance."""
        output = self._graph.outputs[name]
        decisions = Decisions(Graph(self._graph.nodes, {name: output}).pruned())
        if not decisions.nodes:
            return
        needed = decisions.needed
        probed = Graph(self._graph.nodes, {str(at): value for at, value in enumerate(needed)})
        inner = Reference(probed, self._inputs, self._precision)
        exact = {value: inner.results[at] for at, value in probed.outputs.items()}
        slack = {
            value: inner.allowed[at] * magnitude(exact[value], default=0)
            for at, value in probed.outputs.items()
            if value in decisions.sources
        }
        sizes = first_sizes(self._graph, self._inputs)
        if defined_in(self._graph):
            run_nodes(self._graph, self._inputs, sizes)
        yield self.results[name]
        with np.errstate(all="ignore"):
            yield from decisions.outcomes(output, exact, slack, sizes, _TRIALS)


def _quantising_costs(
    graph: Graph, inputs: Mapping[str, Array], exact: Mapping[str, Array]
) -> dict[str, float]:
    """How far the results may move if every tensor is rounded to its levels anew."""
    random = np.random.default_rng(0)

    def alter(node: Node, _: int, array: Array) -> Array:
        return rounded_anew(array, random) if rounds_to_levels(node) else array

    with np.errstate(all="ignore"):
        runs = [interpret(graph, inputs, alter) for _ in range(_REQUANTISED_RUNS)]
    costs = {
        name: max(distance(run[name].astype(x.dtype), x) for run in runs)
        for name, x in exact.items()
    }
    return {name: _QUANTISED_MARGIN * cost for name, cost in costs.items() if np.isfinite(cost)}


def _with_drifts(
    graph: Graph, inputs: Mapping[str, Array], precision: str, decisions: Decisions
) -> tuple[dict[str, Array], dict[str, float]]:
    """The exact results, and how far simulated rounding moves each without tipping a decision."""
    random = np.random.default_rng(0)
    decided: dict[Value, Array] = {}
    tipped: set[Value] = set()

    def noted(node: Node, index: int, array: Array) -> Array:
        if node in decisions.nodes and Value(node, index) in decisions.discrete:
            decided[Value(node, index)] = array
        return array

    def rounded(node: Node, index: int, array: Array) -> Array:
        """A sum errs by a share of its terms, however small it comes out."""
        value = Value(node, index)
        if value in decided and not np.array_equal(array, decided[value]):
            tipped.add(value)
        dtype = value.type.dtype
        if dtype is DType.f32 and isinstance(node.op, Contraction | Reduce) and array.size:
            size = np.sqrt(np.mean(np.nan_to_num(array, posinf=0, neginf=0) ** 2))
            noise = _PRODUCT_ROUNDING[precision] * size * random.standard_normal(array.shape)
            array = array if copies(node) else np.where(array == 0, array, array + noise)
        return np.asarray(array, dtype.numpy)

    def held(node: Node, index: int, array: Array) -> Array:
        return rounded(node, index, decided.get(Value(node, index), array))

    with np.errstate(all="ignore"):
        exact = interpret(graph, inputs, noted)
        runs = [interpret(graph, inputs, rounded)]
        # Both runs count, since a held decision may disagree with arithmetic that repeats it.
        if tipped:
            runs.append(interpret(graph, inputs, held))
    drifts = {name: min(distance(run[name], x) for run in runs) for name, x in exact.items()}
    return exact, {name: drift if np.isfinite(drift) else 0.0 for name, drift in drifts.items()}


def _is_among(array: Array, outcomes: Array, margin: float) -> Array:
    """Whether each element is one of its outcomes, or lies about them where they are many."""
    is_seen = _is_close(array, outcomes, margin).any(0)
    ordered = np.sort(outcomes.astype(np.float64), 0)
    with np.errstate(all="ignore"):
        are_many = (np.diff(ordered, axis=0) > 0).sum(0) >= _MOST_OUTCOMES
        reach = (ordered[-1] - ordered[0]) / 2 + margin
        is_about = (ordered[0] - reach <= array) & (array <= ordered[-1] + reach)
    return np.asarray(is_seen | (are_many & is_about))


def _is_close(actual: Array, expected: Array, margin: float) -> Array:
    if actual.dtype.kind != "f":
        return np.asarray(actual == expected)
    return np.asarray(np.isclose(actual, expected, rtol=0, atol=margin, equal_nan=True))


def magnitude(array: Array, default: float = 1) -> float:
    """The largest finite one, by which errors are measured."""
    return float(np.abs(array[np.isfinite(array)], dtype=np.float64).max(initial=0)) or default


def distance(actual: Array, expected: Array) -> float:
    """The largest difference over the largest magnitude; infinite if NaN or infinities differ.

    For integers and booleans, which have no magnitude, it is the share of elements that differ.
    """
    if actual.shape != expected.shape:
        return np.inf
    if expected.dtype.kind != "f":
        return float(np.count_nonzero(actual != expected) / max(actual.size, 1))
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
    finite = np.isfinite(rounded)
    if not np.array_equal(actual[~finite], rounded[~finite], equal_nan=True):
        return np.inf
    actual, expected = (x[finite].astype(np.float64) for x in (actual, expected))
    difference = np.abs(actual - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1)
    return np.inf if np.isnan(difference) else float(difference)
