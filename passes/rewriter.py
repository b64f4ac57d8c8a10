"""Rebuilding a graph in one walk, with a rule that may replace each node."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from layoutc.ir import Builder, Graph, InvalidIR, Node, Shape, Value, require
from layoutc.ir.sizes import is_fixed

Pass = Callable[[Graph], Graph]
Replacement = Value | Sequence[Value] | None

_MOST_REWRITES = 10_000


class Rewriter(Builder):
    """Builds the new graph. A rule sees each node with its inputs already rewritten."""

    visiting: Node  # the current node as it stands in `graph`, for rules that look ahead

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph.pruned()
        self._reads: Counter[Value] = Counter()

    def has_one_reader(self, value: Value) -> bool:
        """Whether nothing else needs the value: no other node, earlier or later, and no output."""
        return self._reads[value] == 1

    def credit(self, node: Node) -> None:
        """Name this node's source layers in the nodes that are added next."""
        self.sources = tuple(dict.fromkeys((*node.sources, *self.sources)))

    def run(self, rule: Callable[[Node, "Rewriter"], Replacement]) -> Graph:
        new: dict[Value, Value] = {}
        returned = Counter(self.graph.outputs.values())
        for old in self.graph.nodes:
            self.visiting, self.sources = old, old.sources
            node = self.append(replace(old, inputs=tuple(new[value] for value in old.inputs)))
            # Readers that are yet to be visited count from now on, in place of their old selves.
            demand = [len(self.graph.readers[value]) + returned[value] for value in old.outputs]
            if old.op.is_kept and old.inputs:  # it reads them even if nothing reads it
                demand[0] += 1
            self._count(node.outputs, demand)
            for value in set(old.inputs):
                self._count([new[value]], [-1])
            new.update(zip(old.outputs, self._settle(node, demand, rule), strict=True))
        return self.finish(
            {name: new[value] for name, value in self.graph.outputs.items()}
        ).pruned()

    def _settle(
        self, node: Node, demand: list[int], rule: Callable[[Node, "Rewriter"], Replacement]
    ) -> Sequence[Value]:
        """Apply the rule to a node, and again to each new node that takes its place."""
        for _ in range(_MOST_REWRITES):
            if (replacement := rule(node, self)) is None:
                return node.outputs
            results = (replacement,) if isinstance(replacement, Value) else tuple(replacement)
            require(
                len(results) == len(node.types),
                f"{node} has {len(node.types)} result(s), and is replaced by {len(results)}",
            )
            self._count(results, demand)
            self._count(node.outputs, [-count for count in demand])
            if results != self._nodes[-1].outputs:
                return results
            node = results[0].node
        raise InvalidIR(f"{node} is replaced without end. A rule must not match what it gives.")

    def _count(self, values: Sequence[Value], changes: Sequence[int]) -> None:
        """Change read counts. A node reads its inputs only while something reads it."""
        pending = list(zip(values, changes, strict=True))
        while pending:
            value, change = pending.pop()
            was_live = any(self._reads[output] for output in value.node.outputs)
            self._reads[value] += change
            is_live = any(self._reads[output] for output in value.node.outputs)
            if is_live != was_live:
                pending += [(input, 1 if is_live else -1) for input in set(value.node.inputs)]


def can_stand_for(operand: Shape, result: Shape) -> bool:
    """Whether an operand's shape is a broadcast's whole shape, and is fixed wherever that is."""
    pairs = zip(operand, result, strict=True)
    return all(own == other or not (own == 1 or is_fixed(other)) for own, other in pairs)


def rule(rewrite: Callable[[Node, Rewriter], Replacement]) -> Pass:
    """Make a pass of a function that gives a node's replacement, or None to keep it."""

    def run(graph: Graph) -> Graph:
        return Rewriter(graph).run(rewrite)

    run.__name__ = rewrite.__name__
    return run


@dataclass(frozen=True)
class Rule(ABC):
    """A pass that looks at one node at a time."""

    @abstractmethod
    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        """The values that replace the node's results, or None to keep it."""

    def __call__(self, graph: Graph) -> Graph:
        return Rewriter(graph).run(self.rewrite)
