"""Selection as an integer program.

Each node is covered by one candidate. A tensor is converted to each layout that a reader needs and
its producer does not give, and that is paid once, however many readers share it. For each read,
flow variables tie the layout given to the layout needed, which keeps the relaxation tight.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from layoutc.errors import UsageError
from layoutc.ir import Graph, Layout, Node, TensorType, Value
from layoutc.passes.selection.integer_program import IntegerProgram
from layoutc.passes.selection.match import Match
from layoutc.passes.selection.protocol import Candidate

Plan = dict[Node, Candidate]  # a group's candidate stands under its anchor alone
Picks = Mapping[Node, Mapping[Candidate, int]]  # the variable of each candidate
ByLayout = dict[Layout, list[int]]  # the variables whose sum says that a layout is used


@dataclass
class _Read:
    """One node's read of a value, by whichever candidate covers that node."""

    value: Value
    reader: Node | None  # None for the caller
    needed: ByLayout = field(default_factory=lambda: defaultdict(list))


@dataclass(frozen=True)
class Problem:
    """`offers` has every node but the inputs, which are plain, and the constants.

    Constants take any layout at no cost.
    """

    graph: Graph
    offers: Mapping[Node, Sequence[Candidate]]
    conversion_cost: Callable[[TensorType, Layout], float]

    def cost(self, plan: Plan) -> float:
        given: dict[Value, Layout] = {}
        needs = dict.fromkeys((value, value.type.layout) for value in self._returned())
        for node, candidate in plan.items():
            given.update(writes(node, candidate))
            needs.update(dict.fromkeys(reads(node, candidate)))
        total = sum(candidate.cost for candidate in plan.values())
        for value, layout in needs:
            source = given.get(value, value.type.layout)
            if source != layout:
                total += self.conversion_cost(value.type.with_layout(source), layout)
        return total

    def solve(self) -> tuple[Plan, float]:
        """The cheapest plan, and its gap to the bound if the search was cut short."""
        if not self.offers:
            return {}, 0.0
        program = IntegerProgram()
        picks = {
            node: {c: program.variable(c.cost, binary=True) for c in self._undominated(node)}
            for node in self.offers
        }
        covering: dict[Node, list[int]] = {node: [] for node in picks}
        for node, variables in picks.items():
            for candidate, variable in variables.items():
                for member in members(node, candidate):
                    covering[member].append(variable)
        for own in covering.values():
            program.exactly_one(own)
        self._add_conversions(program, picks, covering)

        start = min(self._uniform_plans(picks), key=self.cost)
        chosen, gap = program.solve([picks[node][candidate] for node, candidate in start.items()])
        if any(chosen.isdisjoint(own) for own in covering.values()):
            raise UsageError("no plan keeps all the pins: two of them are on one group of nodes")
        plan = {
            node: candidate
            for node, variables in picks.items()
            for candidate, variable in variables.items()
            if variable in chosen
        }
        return plan, gap

    def _add_conversions(
        self, program: IntegerProgram, picks: Picks, covering: Mapping[Node, list[int]]
    ) -> None:
        always = program.variable(binary=False)
        program.exactly_one([always])
        written: dict[Value, ByLayout] = defaultdict(lambda: defaultdict(list))
        for node, variables in picks.items():
            for candidate, variable in variables.items():
                for value, layout in writes(node, candidate):
                    written[value][layout].append(variable)

        returns = [_Read(value, None, {value.type.layout: [always]}) for value in self._returned()]
        paid: dict[tuple[Value, Layout, Layout], int] = {}
        for read in (*returns, *_reads(picks)):
            value, needed = read.value, read.needed
            given = written[value] if value.node in picks else {value.type.layout: [always]}
            flows = {(source, wanted): program.variable() for source in given for wanted in needed}
            # A read within a group does not happen if that group is chosen.
            candidates = sum(map(len, needed.values()))
            is_certain = read.reader is None or candidates == len(covering[read.reader])
            constrain = program.equal_sums if is_certain else program.at_most
            for source, own in given.items():
                constrain([flows[source, wanted] for wanted in needed], own)
            for wanted, own in needed.items():
                program.equal_sums([flows[source, wanted] for source in given], own)
            for (source, wanted), flow in flows.items():
                if source != wanted:
                    if (value, source, wanted) not in paid:
                        cost = self.conversion_cost(value.type.with_layout(source), wanted)
                        paid[value, source, wanted] = program.variable(cost)
                    program.at_most([flow], [paid[value, source, wanted]])

    def _returned(self) -> list[Value]:
        return [value for value in self.graph.outputs.values() if value.constant is None]

    def _undominated(self, node: Node) -> list[Candidate]:
        """The cheapest of the candidates that look alike to the node's neighbours."""
        best: dict[object, Candidate] = {}
        for candidate in sorted(self.offers[node], key=lambda candidate: candidate.cost):
            best.setdefault(boundary(node, candidate), candidate)
        return list(best.values())

    def _uniform_plans(self, picks: Picks) -> Iterator[Plan]:
        """For each layout, the plan that keeps to it wherever it can."""
        layouts = dict.fromkeys(c.outputs[0] for variables in picks.values() for c in variables)
        sides = {node: {c: _layouts(node, c) for c in own} for node, own in picks.items()}
        for layout in layouts:
            plan: Plan = {}
            covered: set[Node] = set()
            for node, own in sides.items():
                free = [c for c in own if covered.isdisjoint(members(node, c))]
                if free:
                    plan[node] = min(free, key=lambda c: (sum(x != layout for x in own[c]), c.cost))
                    covered.update(members(node, plan[node]))
            yield plan


def _reads(picks: Picks) -> list[_Read]:
    """Candidates that cover the same reader share its read, which keeps the relaxation tight."""
    found: dict[tuple[Node, Value, int], _Read] = {}
    for node, variables in picks.items():
        for candidate, variable in variables.items():
            seen: list[Value] = []
            for value, layout in reads(node, candidate):
                reader = next(x for x in members(node, candidate) if value in x.inputs)
                key = reader, value, seen.count(value)
                if key not in found:
                    found[key] = _Read(value, reader)
                found[key].needed[layout].append(variable)
                seen.append(value)
    return list(found.values())


def members(node: Node, candidate: Candidate) -> tuple[Node, ...]:
    """The nodes that one of a node's candidates computes."""
    return candidate.covers.nodes if candidate.covers else (node,)


def reads(node: Node, candidate: Candidate) -> list[tuple[Value, Layout]]:
    """Its inputs that are computed, and the layouts that it needs them in."""
    pairs = zip((candidate.covers or node).inputs, candidate.inputs, strict=True)
    return [(value, layout) for value, layout in pairs if value.constant is None]


def writes(node: Node, candidate: Candidate) -> list[tuple[Value, Layout]]:
    return list(zip((candidate.covers or node).outputs, candidate.outputs, strict=True))


def boundary(node: Node, candidate: Candidate) -> tuple[Match | None, tuple[Layout, ...]]:
    """All that the neighbours see of a candidate: what it covers, and its layouts."""
    return candidate.covers, _layouts(node, candidate)


def _layouts(node: Node, candidate: Candidate) -> tuple[Layout, ...]:
    return *(layout for _, layout in reads(node, candidate)), *candidate.outputs
