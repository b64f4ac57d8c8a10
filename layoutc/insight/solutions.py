"""Selection for a graph and for each of its bodies, with what lay behind every choice."""

from dataclasses import dataclass

from layoutc.insight.prices import Prices
from layoutc.ir import Graph, Node
from layoutc.ir.binding import Binding
from layoutc.passes.selection import Select
from layoutc.passes.selection.problem import Plan, Problem


@dataclass(frozen=True)
class Solution:
    """Of one graph or body."""

    problem: Problem
    plan: Plan
    prices: Prices


class Solutions:
    """In `selected` each node carries a number in place of its layers, to be found again."""

    def __init__(self, graph: Graph, select: Select, sizes: Binding) -> None:
        self.each: list[Solution] = []
        self._origins: dict[tuple[str, ...], tuple[Node, Solution]] = {}
        self.selected = self._selected(graph, select, sizes)

    def origin(self, node: Node) -> tuple[Node, Solution]:
        """The node that a selected one was chosen for."""
        return self._origins[node.sources]

    def layers(self, node: Node) -> list[str]:
        if node.sources not in self._origins:
            return list(node.sources)
        original, solution = self.origin(node)
        return list((solution.plan[original].covers or original).sources)

    def _selected(self, graph: Graph, select: Select, sizes: Binding) -> Graph:
        problem, inner = select.problem(graph), select.for_bodies(graph)
        solution = Solution(problem, problem.solve()[0], Prices(graph, inner, sizes))
        self.each.append(solution)
        numbers = {x: ("", str(at)) for at, x in enumerate(solution.plan, len(self._origins))}
        self._origins |= {number: (node, solution) for node, number in numbers.items()}
        return select.apply(
            graph, solution.plan, numbers, lambda x: self._selected(x, inner, sizes)
        )
