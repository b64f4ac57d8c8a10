"""A graph's nodes in one list with those of its bodies, and the copies that hand results on.

Both branches of an If store their results in the If's. What a loop carries lies in the loop's
results from the start, where each trip stores its own. Buffer assignment drops most such copies.
"""

from dataclasses import dataclass
from typing import Any, Literal

from layoutc.codegen.kernel.library import KernelLibrary
from layoutc.ir import Graph, Input, Node, TensorType, Value
from layoutc.ir.binding import bound
from layoutc.ir.control import in_order
from layoutc.ir.sizes import highest, is_at_most
from layoutc.ops import Dimshuffle, If, Loop


@dataclass(frozen=True)
class Handover:
    """A copy writes into the memory of `home`, and not into its own."""

    kind: Literal["initial", "carried", "result"]
    home: Value
    offset: int = 0


class Inlining:
    """A control node is followed by the nodes of its bodies. `scopes` has the graph of each."""

    def __init__(self, graph: Graph, kernels: KernelLibrary[Any]) -> None:
        self.scopes: dict[Node, Graph] = {}  # in order
        self.views: dict[Value, Value] = {}  # a body's input lies in an outer value
        self.handovers: dict[Node, Handover] = {}
        self.loops: dict[Node, set[Node]] = {}  # the nodes that each repeats, inner loops first
        self._kernels = kernels
        self._add(graph)

    def _add(self, graph: Graph) -> None:
        for node in graph.nodes:
            if isinstance(node.op, If):
                self._add_if(node, node.op, graph)
            elif isinstance(node.op, Loop):
                self._add_loop(node, node.op, graph)
            else:
                self.scopes[node] = graph

    def _add_if(self, node: Node, op: If, scope: Graph) -> None:
        self.scopes[node] = scope
        for branch in (op.then, op.otherwise):
            self.views.update(zip(in_order(branch.inputs), node.inputs, strict=True))
            self._add(branch)
            for value, result in zip(in_order(branch.outputs), node.outputs, strict=True):
                self._copy(node, value, branch, Handover("result", result))

    def _add_loop(self, node: Node, op: Loop, scope: Graph) -> None:
        body, carried = op.body, op.carried
        parameters, results = in_order(body.inputs), in_order(body.outputs)
        homes = [
            _home(op, x, own) for x, own in zip(parameters[:carried], node.outputs, strict=False)
        ]
        for value, home in zip(node.inputs, homes, strict=False):
            self._copy(node, value, scope, Handover("initial", home))
        self.scopes[node], before = scope, len(self.scopes) + 1
        self.views.update(zip(parameters, [*homes, *node.inputs[carried:]], strict=True))
        self._add(body)

        for value, stack in zip(results[carried:], node.outputs[carried:], strict=True):
            offset = op.index.size * value.type.nbytes
            self._copy(node, value, body, Handover("result", stack, offset))
        # The stores are as if at once, so a value that may lie in another's home is set aside.
        changed = [at for at in range(carried) if results[at] != parameters[at]]
        aside = {
            at: self._copy(node, results[at], body)
            for at in changed
            if self._origin(results[at]) in parameters[:carried]
        }
        for at in changed:
            self._copy(node, aside.get(at, results[at]), body, Handover("carried", homes[at]))
        self.loops[node] = set(list(self.scopes)[before:])

        for home, result in zip(homes, node.outputs, strict=False):
            if home != result:
                self.views[last := _stand_in(result.type)] = home
                self._copy(node, last, scope, Handover("result", result))

    def _copy(
        self, owner: Node, value: Value, scope: Graph, handover: Handover | None = None
    ) -> Value:
        if value.type.size == 0:
            return value
        copy = copy_of(value, self._kernels, owner.sources)
        self.scopes[copy] = scope
        if handover:
            self.handovers[copy] = handover
        return copy.output

    def _origin(self, value: Value) -> Value:
        """The value that one is a view of."""
        while is_view(value.node, self._kernels):
            value = value.node.inputs[0]
        return value


def is_view(node: Node, kernels: KernelLibrary[Any]) -> bool:
    is_computed = node.needs_kernel and not isinstance(node.op, If | Loop)
    return is_computed and not kernels.lower(node).launches


def copy_of(value: Value, kernels: KernelLibrary[Any], sources: tuple[str, ...]) -> Node:
    algorithm = kernels.copy(value.type, value.type.layout).algorithm
    op = Dimshuffle(tuple(range(value.type.rank)))
    return Node(op, (value,), (value.type,), sources, algorithm)


def _home(op: Loop, parameter: Value, result: Value) -> Value:
    """The result, unless it may be smaller than what an earlier trip has to keep."""
    following = bound(parameter.shape, {op.index: op.index.size + 1})
    if all(map(is_at_most, parameter.shape, following)):
        return result
    largest = (max(highest(a), highest(b)) for a, b in zip(parameter.shape, following, strict=True))
    return _stand_in(parameter.type.with_shape(tuple(largest)))


def _stand_in(type: TensorType) -> Value:
    return Node(Input("", type.dtype, type.shape), (), (type,)).output
