"""The walk from a loss back to a graph's inputs."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from layoutc.building.network import Network
from layoutc.errors import ModelError
from layoutc.gradients.accumulation import GradientSum
from layoutc.gradients.preparation import prepared
from layoutc.gradients.rule import RULES, Flow
from layoutc.ir import Graph, Input, InvalidIR, Node, Value, require
from layoutc.ops import Detach


class Backward:
    """Reverse-mode differentiation of one graph.

    `net` holds the nodes of `graph`, which computes what the given one does, and grows.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.net = prepared(graph), Network()
        for node in self.graph.nodes:
            self.net.append(node)

    def gradients(
        self, loss: str, names: Collection[str], scale: Value | None = None
    ) -> Iterator[tuple[str, Value]]:
        """Of the sum of an output, times `scale`, for these inputs.

        Each comes as soon as it is whole, so that what is built from it frees memory early.
        """
        net, total = self.net, self.graph.outputs[loss]
        varying = self._varying(names)
        flowing = defaultdict[Value, GradientSum](lambda: GradientSum(net))
        if total in varying:
            flowing[total].add(scale or net.full(total.shape, 1, total.type.dtype))
        for node in reversed(self.graph.nodes):
            net.sources = node.sources
            arriving = [flowing.pop(x).total() if x in flowing else None for x in node.outputs]
            if isinstance(op := node.op, Input) and op.name in names:
                yield op.name, arriving[0] or net.full(op.shape, 0, op.dtype)
            elif any(arriving):
                wanted = [at for at, value in enumerate(node.inputs) if value in varying]
                for value, part in _applied(Flow(net, node, arriving, wanted)):
                    flowing[value].add(part)

    def _varying(self, names: Collection[str]) -> set[Value]:
        varying = {value for name, value in self.graph.inputs.items() if name in names}
        for node in self.graph.nodes:
            if not (isinstance(node.op, Detach) or varying.isdisjoint(node.inputs)):
                varying.update(value for value in node.outputs if value.type.dtype.is_float)
        return varying


def _applied(flow: Flow) -> list[tuple[Value, Value]]:
    node = flow.node
    try:
        require(type(node.op) in RULES, f"the op {node.op.mnemonic} has no gradient")
        results = RULES[type(node.op)](node.op, flow)
    except InvalidIR as error:
        raise ModelError(f"cannot train through {_named(node)}: {error}") from None
    parts = enumerate([results] if isinstance(results, Value) else results)
    return [(node.inputs[at], part) for at, part in parts if part and at in flow.wanted]


def _named(node: Node) -> str:
    return f"layer {node.sources[-1]!r}" if node.sources else "the graph"
