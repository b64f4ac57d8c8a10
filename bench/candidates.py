"""One op in many of the ways that a target offers, all in one graph."""

import random
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from layoutc import Model, load
from layoutc.codegen import Target
from layoutc.ir import Arg, Array, Builder, DType, Graph, Op, Value, call, interpret, verify
from layoutc.ops import Elementwise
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
        builder, feeds, casts = Builder(), {}, {}

        def operand(name: str, given: Array | Fixed) -> Value:
            if isinstance(given, Fixed):
                return builder.constant(given.array)
            if DType.of(given.dtype) is not DType.bf16:
                feeds[name] = given
                return builder.input(name, given.shape, DType.of(given.dtype))
            # A graph's inputs cannot be bfloat16.
            wide = operand(name, given.astype("float32"))
            cast = builder.node(Elementwise(call("bf16", Arg(0))), [wide])
            casts[cast] = target.kernels.candidates(cast, Choices("nchw"))[0]
            return cast.output

        inputs = [operand(f"x{at}", x) for at, x in enumerate(operands)]
        probe = builder.node(op, inputs)
        results = interpret(builder.finish({str(v.index): v for v in probe.outputs}), feeds)
        chosen = list(choose(target.kernels.candidates(probe, Choices())))
        plan = {builder.node(op, inputs): candidate for candidate in chosen}
        outputs = {f"{n} {v.index}": v for n, node in enumerate(plan) for v in node.outputs}
        graph = FoldConstants()(
            Select(target.kernels).apply(builder.finish(outputs).pruned(), casts | plan)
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
