"""Selection as an integer program.

Each node takes one candidate. A tensor is converted to each layout that a reader needs and its
producer does not give, and that is paid once, however many readers share it. For each read,
flow variables tie the layout given to the layout needed, which keeps the relaxation tight.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from layoutc.ir import Graph, Layout, Node, TensorType, Value
from layoutc.passes.selection.integer_program import IntegerProgram
from layoutc.passes.selection.protocol import Candidate

Plan = dict[Node, Candidate]
ByLayout = dict[Layout, list[int]]  # the variables whose sum says that a layout is used


@dataclass(frozen=True)
class Problem:
    """`offers` covers every node but the inputs, which are plain, and the constants.

    Constants take any layout at no cost.
    """

    graph: Graph
    offers: Mapping[Node, Sequence[Candidate]]
    conversion_cost: Callable[[TensorType, Layout], float]

    def cost(self, plan: Plan) -> float:
        def given(value: Value) -> Layout:
            return (
                plan[value.node].outputs[value.index] if value.node in plan else value.type.layout
            )

        needs = dict.fromkeys((value, value.type.layout) for value in self._returned())
        needs |= {(value, plan[node].inputs[at]): None for node, at, value in self._reads()}
        return sum(candidate.cost for candidate in plan.values()) + sum(
            self.conversion_cost(value.type.with_layout(given(value)), layout)
            for value, layout in needs
            if layout != given(value)
        )

    def solve(self) -> tuple[Plan, float]:
        """The cheapest plan, and its gap to the bound if the search was cut short."""
        if not self.offers:
            return {}, 0.0
        program = IntegerProgram()
        picks = {
            node: {c: program.variable(c.cost, binary=True) for c in self._undominated(node)}
            for node in self.offers
        }
        for variables in picks.values():
            program.exactly_one(variables.values())
        self._add_conversions(program, picks)

        start = min(self._uniform_plans(picks), key=self.cost)
        chosen, gap = program.solve([picks[node][candidate] for node, candidate in start.items()])
        plan = {
            node: next(candidate for candidate, variable in variables.items() if variable in chosen)
            for node, variables in picks.items()
        }
        return plan, gap

    def _add_conversions(
        self, program: IntegerProgram, picks: Mapping[Node, Mapping[Candidate, int]]
    ) -> None:
        always = program.variable(binary=False)
        program.exactly_one([always])

        def by_layout(node: Node, side: str, at: int) -> ByLayout:
            if node not in picks:
                return {node.types[at].layout: [always]}
            groups: ByLayout = defaultdict(list)
            for candidate, variable in picks[node].items():
                groups[getattr(candidate, side)[at]].append(variable)
            return groups

        reads = [(value, {value.type.layout: [always]}) for value in self._returned()]
        reads += [(value, by_layout(node, "inputs", at)) for node, at, value in self._reads()]
        paid: dict[tuple[Value, Layout, Layout], int] = {}
        for value, needed in reads:
            given = by_layout(value.node, "outputs", value.index)
            flows = {(source, wanted): program.variable() for source in given for wanted in needed}
            for source, variables in given.items():
                program.equal_sums([flows[source, wanted] for wanted in needed], variables)
            for wanted, variables in needed.items():
                program.equal_sums([flows[source, wanted] for source in given], variables)
            for (source, wanted), flow in flows.items():
                if source != wanted:
                    if (value, source, wanted) not in paid:
                        cost = self.conversion_cost(value.type.with_layout(source), wanted)
                        paid[value, source, wanted] = program.variable(cost)
                    program.at_most(flow, paid[value, source, wanted])

    def _reads(self) -> Iterator[tuple[Node, int, Value]]:
        for node in self.offers:
            for at, value in enumerate(node.inputs):
                if value.constant is None:
                    yield node, at, value

    def _returned(self) -> list[Value]:
        return [value for value in self.graph.outputs.values() if value.constant is None]

    def _undominated(self, node: Node) -> list[Candidate]:
        """The cheapest of the candidates that look alike to the node's neighbours."""
        best: dict[tuple[Layout, ...], Candidate] = {}
        for candidate in sorted(self.offers[node], key=lambda candidate: candidate.cost):
            best.setdefault(boundary(node, candidate), candidate)
        return list(best.values())

    def _uniform_plans(self, picks: Mapping[Node, Mapping[Candidate, int]]) -> Iterator[Plan]:
        """For each layout, the plan that keeps to it wherever it can."""
        layouts = dict.fromkeys(c.outputs[0] for variables in picks.values() for c in variables)
        for layout in layouts:
            yield {
                node: min(
                    candidates,
                    key=lambda c: (sum(x != layout for x in boundary(node, c)), c.cost),
                )
                for node, candidates in picks.items()
            }


def boundary(node: Node, candidate: Candidate) -> tuple[Layout, ...]:
    """The layouts that the node's neighbours see."""
    read = zip(node.inputs, candidate.inputs, strict=True)
    return (*(layout for value, layout in read if value.constant is None), *candidate.outputs)
