"""One op in many of the ways that a target offers, all in one graph."""

import random
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from layoutc import Model, load
from layoutc.codegen import Target
from layoutc.ir import Array, Builder, DType, Graph, Op, interpret, verify
from layoutc.passes import FoldConstants, Select
from layoutc.passes.selection import Candidate, Choices

Choose = Callable[[Sequence[Candidate]], Iterable[Candidate]]


@dataclass
class Fixed:
    """An operand that is a constant, and not an input."""

    array: Array


@dataclass
class Trial:
    """Each output is named by the number of its candidate, and then of its result."""

    graph: Graph
    candidates: list[Candidate]
    inputs: dict[str, Array]
    expected: dict[str, Array]

    @classmethod
    def of(
        cls, target: Target, op: Op, operands: Sequence[Array | Fixed], choose: Choose
    ) -> "Trial":
        builder = Builder()
        feeds = {f"x{at}": x for at, x in enumerate(operands) if not isinstance(x, Fixed)}
        inputs = [
            builder.constant(x.array)
            if isinstance(x, Fixed)
            else builder.input(f"x{at}", x.shape, DType.of(x.dtype))
            for at, x in enumerate(operands)
        ]
        probe = builder.node(op, inputs)
        results = interpret(builder.finish({str(v.index): v for v in probe.outputs}), feeds)
        chosen = list(choose(target.kernels.candidates(probe, Choices())))
        plan = {builder.node(op, inputs): candidate for candidate in chosen}
        outputs = {f"{n} {v.index}": v for n, node in enumerate(plan) for v in node.outputs}
        graph = FoldConstants()(
            Select(target.kernels).apply(builder.finish(outputs).pruned(), plan)
        )
        verify(graph)
        return cls(graph, chosen, feeds, {x: results[str(v.index)] for x, v in outputs.items()})

    def write(self, target: Target, path: Path) -> None:
        target.write_trial(self.graph, path)

    def load(self, target: Target) -> Model:
        with tempfile.TemporaryDirectory() as folder:
            self.write(target, Path(folder, "model.so"))
            return load(Path(folder, "model.so"), threads=2)


def sampled(each: int, seed: str = "") -> Choose:
    """So many of the candidates of each algorithm."""

    def choose(candidates: Sequence[Candidate]) -> list[Candidate]:
        offered, sample = defaultdict(list), random.Random(seed).sample
        for candidate in candidates:
            offered[candidate.algorithm].append(candidate)
        return [c for group in offered.values() for c in sample(group, min(each, len(group)))]

    return choose
