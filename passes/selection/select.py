import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from layoutc.errors import ModelError, UsageError
from layoutc.ir import Algorithm, Builder, Graph, Layout, Node, Value
from layoutc.ops import Dimshuffle
from layoutc.passes.selection import former_names
from layoutc.passes.selection.problem import Plan, Problem
from layoutc.passes.selection.protocol import Candidate, CandidateSource, Choices, Pin


@dataclass(frozen=True)
class Select:
    """Give every node an algorithm and layouts, and convert tensors where readers need it."""

    kernels: CandidateSource
    choices: Choices = field(default_factory=Choices)

    def __call__(self, graph: Graph) -> Graph:
        if any(node.algorithm for node in graph.nodes):
            return graph
        plan, gap = self.problem(graph).solve()
        if gap > 0:
            message = f"the search for layouts stopped within {gap:.1%} of the best possible plan"
            warnings.warn(message, stacklevel=2)
        return self.apply(graph, plan)

    def offers(self, node: Node, choices: Choices) -> Sequence[Candidate]:
        """A layer may come to several nodes, and an algorithm is pinned on those that have it."""
        pins = [pin for pin in choices.pins if pin.layer in node.sources]
        *_, layout = choices.layout, *(pin.layout for pin in pins if pin.layout != "auto")
        offered = self.kernels.candidates(node, replace(choices, layout=layout, pins=()))
        names = {c.algorithm.name for c in offered}
        wanted = {_pinned_name(pin, names) for pin in pins}
        return [c for c in offered if c.algorithm.name in wanted] or offered

    def problem(self, graph: Graph) -> Problem:
        offers = {node: self.offers(node, self.choices) for node in graph.nodes if node.inputs}
        for pin in self.choices.pins:
            names = {c.algorithm.name for n in offers if pin.layer in n.sources for c in offers[n]}
            if not names:
                raise UsageError(f"a pin names the layer {pin.layer!r}, which no kernel comes from")
            if pin.algorithm and _pinned_name(pin, names) not in names:
                raise UsageError(
                    f"layer {pin.layer!r} cannot use {pin.algorithm}. "
                    f"It can use {', '.join(sorted(names))}."
                )
        if refused := [node for node, candidates in offers.items() if not candidates]:
            lines = (f"\n  {node} on {', '.join(map(str, node.input_types))}" for node in refused)
            raise ModelError(f"the target has no kernel for:{''.join(lines)}")
        cost = cache(lambda source, layout: self.kernels.conversion(source, layout).cost)
        return Problem(graph, offers, cost)

    def apply(
        self, graph: Graph, plan: Plan, sources: Mapping[Node, tuple[str, ...]] | None = None
    ) -> Graph:
        """`sources` stand in place of those that the nodes have."""
        builder = Builder()
        new: dict[Value, Value] = {}

        @cache
        def converted(value: Value, layout: Layout) -> Value:
            if value.type.layout == layout:
                return value
            algorithm = self.kernels.conversion(value.type, layout).algorithm
            op, type = Dimshuffle(tuple(range(value.type.rank))), value.type.with_layout(layout)
            return builder.append(Node(op, (value,), (type,), value.node.sources, algorithm)).output

        for node in graph.nodes:
            selected = node
            if candidate := plan.get(node):
                builder.sources = sources[node] if sources else node.sources
                inputs = list(map(converted, (new[x] for x in node.inputs), candidate.inputs))
                for step in candidate.prepare:
                    source = inputs[step.position]
                    types = tuple(x.with_layout(step.layout) for x in step.op.infer([source.type]))
                    prepared = Node(step.op, (source,), types, builder.sources, step.algorithm)
                    inputs[step.position] = builder.append(prepared).output
                results = zip(node.types, candidate.outputs, strict=True)
                selected = Node(
                    candidate.op or node.op,
                    tuple(inputs),
                    tuple(type.with_layout(layout) for type, layout in results),
                    builder.sources,
                    candidate.algorithm,
                )
            new.update(zip(node.outputs, builder.append(selected).outputs, strict=True))
        return builder.finish(
            {
                name: converted(new[value], value.type.layout)
                for name, value in graph.outputs.items()
            }
        )


def _pinned_name(pin: Pin, offered: Collection[str]) -> str | None:
    if pin.algorithm is None or pin.algorithm in offered:
        return pin.algorithm
    return former_names.current(Algorithm(pin.algorithm)).name
