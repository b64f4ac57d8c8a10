"""The fusions that were not made, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.ir import Graph
from layoutc.ops import Contraction, Elementwise
from layoutc.ops.axes import is_broadcast
from layoutc.passes.fuse_elementwise import why_not_joined
from layoutc.passes.fuse_epilogues import why_not_absorbed
from layoutc.passes.selection import Candidate, Match
from layoutc.passes.selection.problem import Plan, Problem


@dataclass(frozen=True)
class Declined:
    """A fusion that was not made, and why."""

    producer: list[str]
    reader: list[str]
    reason: str


def losing_groups(problem: Problem, plan: Plan) -> Iterator[Declined]:
    chosen = {candidate.covers for candidate in plan.values()}
    offered = (candidate for own in problem.offers.values() for candidate in own)
    cheapest: dict[Match, Candidate] = {}
    for candidate in sorted(offered, key=lambda candidate: candidate.cost):
        if candidate.covers and candidate.covers not in chosen:
            cheapest.setdefault(candidate.covers, candidate)
    for match, best in cheapest.items():
        cost = f"{best.algorithm.name} takes {best.cost:,.0f} cycles for the group"
        reason = f"{cost}, and the plan is cheaper without it"
        yield Declined(list(match.nodes[0].sources), list(match.nodes[-1].sources), reason)


def declined_formulas(graph: Graph, plan: Plan) -> Iterator[Declined]:
    groups = {x: c.covers.nodes for c in plan.values() if c.covers for x in c.covers.nodes}
    returned = set(graph.outputs.values())
    for reader in (node for node in graph.nodes if isinstance(node.op, Elementwise)):
        for value in dict.fromkeys(reader.inputs):
            if value.node in groups.get(reader, ()):
                continue
            has_one_reader = len(graph.readers[value]) == 1 and value not in returned
            if isinstance(value.node.op, Contraction):
                reason = why_not_absorbed(value, reader, has_one_reader)
            elif isinstance(value.node.op, Elementwise):
                reason = why_not_joined(value, reader, has_one_reader)
            elif value.node.inputs and not is_broadcast(value.shape, reader.output.shape):
                reason = f"a {value.node.op.mnemonic} takes no epilogue"
            else:
                continue
            reason = reason or "the formula would be too long, or its pass did not run"
            yield Declined(list(value.node.sources), list(reader.sources), reason)
