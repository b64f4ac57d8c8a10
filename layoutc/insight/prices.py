"""What kernels that were chosen over a range cost at one size of it."""

from dataclasses import replace

from layoutc.ir import Graph, Node
from layoutc.ir.binding import Binding
from layoutc.passes.selection import Candidate, Sample, Select
from layoutc.passes.selection.samples import samples_of


class Prices:
    """The cost model's estimates at `sizes`. Those that depend on data count as usual."""

    def __init__(self, graph: Graph, select: Select, sizes: Binding) -> None:
        # Schedules are those of the first sample, which therefore stays, with no weight.
        usual = [replace(sample, weight=0.0) for sample in samples_of(graph)[:1]]
        self.samples = (
            *usual,
            *(Sample(tuple((dict(x.values) | dict(sizes)).items()), 1.0) for x in usual),
        )
        there = replace(select, choices=replace(select.choices, samples=self.samples))
        self._offers = there.offers(graph) if usual else {}

    def of(self, node: Node, candidate: Candidate) -> Candidate:
        offers = self._offers.get(node, ())
        alike = (x for x in offers if replace(x, cost=candidate.cost) == candidate)
        return next(alike, candidate)
