import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from layoutc.errors import ModelError
from layoutc.ir import Builder, Graph, Layout, Node, TensorType, Value
from layoutc.ir.control import all_nodes, bodies_of, with_bodies
from layoutc.ops import Chain, Dimshuffle, IntegerContraction, PrefixMatMul, WinogradWeights
from layoutc.passes.selection.match import Match
from layoutc.passes.selection.pins import Offers, checked, covered_by, pinned
from layoutc.passes.selection.problem import Plan, Problem, members
from layoutc.passes.selection.protocol import Candidate, CandidateSource, Choices, LayoutChoice, Pin
from layoutc.passes.selection.samples import Sample, samples_of


@dataclass(frozen=True)
class Select:
    """Give every node an algorithm and layouts, and convert tensors where readers need it."""

    kernels: CandidateSource
    choices: Choices = field(default_factory=Choices)
    is_in_body: bool = field(default=False, kw_only=True)

    def __call__(self, graph: Graph) -> Graph:
        if any(node.algorithm for node in graph.nodes):
            return graph
        plan, gap = self.problem(graph).solve()
        if gap > 0:
            message = f"the search for layouts stopped within {gap:.1%} of the best possible plan"
            warnings.warn(message, stacklevel=2)
        return self.apply(graph, plan)

    def offers(self, graph: Graph) -> Offers:
        """Each node's candidates, and those of the groups that it is the anchor of."""
        return pinned(self._all_offers(graph), self._checked_pins(graph))

    def for_bodies(self, graph: Graph) -> "Select":
        """What chooses for the bodies of a graph's nodes, each of which is a problem of its own."""
        choices = replace(self.choices, pins=self._checked_pins(graph), samples=())
        return Select(self.kernels, choices, is_in_body=True)

    def _checked_pins(self, graph: Graph) -> tuple[Pin, ...]:
        if self.is_in_body or not self.choices.pins:
            return self.choices.pins
        bodies = [body for node in all_nodes(graph) for body in bodies_of(node.op).values()]
        offers = (self._all_offers(own).items() for own in (graph, *bodies))
        return checked(dict(itertools.chain(*offers)), self.choices.pins)

    def _all_offers(self, graph: Graph) -> Offers:
        if not self.choices.samples and (samples := self._weighted_samples(graph)):
            return self._at(samples)._all_offers(graph)
        nodes = [node for node in graph.nodes if node.needs_kernel]
        offers = {node: list(self._candidates(node)) for node in nodes}
        order = {node: at for at, node in enumerate(nodes)}
        matches = (x for node in nodes for x in self.kernels.matches(node, graph, self.choices))
        for match in dict.fromkeys(matches):
            layouts = {self._pinned_layout(member) for member in match.nodes} - {None}
            if len(layouts) <= 1 and match.can_run(graph, order):
                offers[match.anchor] += [
                    replace(candidate, covers=match) for candidate in self._candidates(match.fused)
                ]
        return offers

    def problem(self, graph: Graph) -> Problem:
        samples = self._weighted_samples(graph)
        offers = self._at(samples).offers(graph)
        covered = covered_by(offers)
        if refused := [node for node in offers if node not in covered]:
            lines = (f"\n  {node} on {', '.join(map(str, node.input_types))}" for node in refused)
            raise ModelError(f"the target has no kernel for:{''.join(lines)}")
        cost = cache(lambda source, layout: self.kernels.conversion(source, layout, samples).cost)
        return Problem(graph, offers, cost)

    def _at(self, samples: Sequence[Sample]) -> "Select":
        choices = replace(self.choices, samples=tuple(samples))
        return Select(self.kernels, choices, is_in_body=self.is_in_body)

    def _weighted_samples(self, graph: Graph) -> list[Sample]:
        """Costs count against the whole graph's at their size, or the largest would rule."""

        def total(sample: Sample) -> float:
            select = self._at([replace(sample, weight=1.0)])
            offers = (select._candidates(node) for node in graph.nodes if node.needs_kernel)
            return sum(min((x.cost for x in own), default=0) for own in offers) or 1

        samples = samples_of(graph)
        totals = list(map(total, samples))
        pairs = zip(samples, totals, strict=True)
        return [replace(sample, weight=sample.weight * totals[0] / own) for sample, own in pairs]

    def _candidates(self, node: Node) -> Sequence[Candidate]:
        layout = self._pinned_layout(node) or self.choices.layout
        offered = self.kernels.candidates(node, replace(self.choices, layout=layout, pins=()))
        pins = {pin.algorithm for pin in self.choices.pins if pin.layer in node.sources}
        offered = [x for x in offered if not x.needs_pin or x.algorithm.name in pins]
        if self.choices.at_load and not isinstance(node.op, IntegerContraction):
            offered = [x for x in offered if _can_prepare_at_load(node, x)]
        if isinstance(node.op, PrefixMatMul):  # to convert a cache would be to copy it
            return [candidate for candidate in offered if candidate.inputs[1].is_plain]
        return offered

    def _pinned_layout(self, node: Node) -> LayoutChoice | None:
        """The last pin on one of its layers holds."""
        for pin in reversed(self.choices.pins):
            if pin.layer in node.sources and pin.layout != "auto":
                return pin.layout
        return None

    def apply(
        self,
        graph: Graph,
        plan: Plan,
        sources: Mapping[Node, tuple[str, ...]] | None = None,
        in_bodies: Callable[[Graph], Graph] | None = None,
    ) -> Graph:
        """`sources` stand in place of the nodes' own, and `in_bodies` in place of `for_bodies`."""
        builder = Builder()
        new: dict[Value, Value] = {}

        @cache
        def converted(value: Value, layout: Layout) -> Value:
            if value.type.layout == layout:
                return value
            algorithm = self.kernels.conversion(value.type, layout).algorithm
            op, type = Dimshuffle(tuple(range(value.type.rank))), value.type.with_layout(layout)
            return builder.append(Node(op, (value,), (type,), value.node.sources, algorithm)).output

        def selected(part: Node | Match, candidate: Candidate) -> Node:
            inputs = list(map(converted, (new[x] for x in part.inputs), candidate.inputs))
            for step in candidate.prepare:
                source = inputs[step.position]
                layouts = step.layout, *step.other_layouts
                types = tuple(map(TensorType.with_layout, step.op.infer([source.type]), layouts))
                prepared = Node(step.op, (source,), types, builder.sources, step.algorithm)
                inputs[step.position], *others = builder.append(prepared).outputs
                inputs += others
            results = zip(part.outputs, candidate.outputs, strict=True)
            types = tuple(value.type.with_layout(layout) for value, layout in results)
            op = candidate.op or part.op
            return Node(op, tuple(inputs), types, builder.sources, candidate.algorithm)

        covered = {member for node, c in plan.items() for member in members(node, c)}
        for node in graph.nodes:
            if candidate := plan.get(node):
                part = candidate.covers or node
                builder.sources = sources[node] if sources else part.sources
                results = builder.append(selected(part, candidate)).outputs
                new.update(zip(part.outputs, results, strict=True))
            elif node not in covered:
                new.update(zip(node.outputs, builder.append(node).outputs, strict=True))
        outputs = {name: converted(new[x], x.type.layout) for name, x in graph.outputs.items()}
        return with_bodies(builder.finish(outputs), in_bodies or self.for_bodies(graph))


def _can_prepare_at_load(node: Node, candidate: Candidate) -> bool:
    """Of all that weights go through, only Winograd's transform of square filters has a kernel."""
    if not candidate.prepare:
        return not isinstance(node.op, Chain)
    is_square = node.inputs[1].shape[2:] in ((3, 3), (5, 5)) and not isinstance(node.op, Chain)
    return is_square and all(isinstance(step.op, WinogradWeights) for step in candidate.prepare)
