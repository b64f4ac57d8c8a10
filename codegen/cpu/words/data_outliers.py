"""`pmaddubsw` on any weights, for data that is mostly small, as it is after a ReLU.

Two bytes that add up to at most 255 cannot make it saturate. So the outliers are the data's here:

    split each pair of bytes into such a part, and a rest that is mostly 0
    for each tile of rows: list the words of k at which any row has a rest
    the GEMM, in which each tile takes one more step for each word in its list

The sums are exact whatever the data, but data that is large throughout takes twice as long.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from tvm import tirx

from layoutc.codegen.common.combiners import Combiner
from layoutc.codegen.common.words.problem import WordProblem
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.loops.lanes import across_lanes
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.cpu.words.base import CpuWordGemm
from layoutc.codegen.cpu.words.dots import SaturatingDot
from layoutc.codegen.cpu.words.integers import has_only_maddubs
from layoutc.codegen.cpu.words.main_loop import SparseSteps, SparseStepsOf
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Buffer, Code, Expr, Span, ceil_div, index, unflatten
from layoutc.codegen.tir.formulas import wrapping
from layoutc.codegen.tir.view import View
from layoutc.codegen.tir.words import as_words, field
from layoutc.ir import DType, Node, TensorType
from layoutc.ops import IntegerContraction, IntegerConv, IntegerMatMul

_HIGHEST_ZERO, _FEWEST_CHANNELS = 16, 16  # an image's few channels are seldom small
_USUAL_STEPS = 1.1  # with the outliers' own: from 1.0 to 1.1 after a ReLU, and more after ReLU6
_TASK_BYTES = 16 << 10
_ANY = Combiner(operator.or_, "sum")


@dataclass(frozen=True)
class CpuMaddubsSmallData(CpuWordGemm):
    """It is offered where the data's zero point shows that it has next to no negative values."""

    name = "maddubs_small_data"
    ops = (IntegerConv, IntegerMatMul)
    instruction = SaturatingDot

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        assert isinstance(node.op, IntegerContraction)
        is_small = node.op.zero is not None and node.op.zero <= _HIGHEST_ZERO
        is_wide = WordProblem.of(node.op, node, 4).channels >= _FEWEST_CHANNELS
        suits = is_small and is_wide and has_only_maddubs(node, machine)
        return suits and super().may_offer(node, machine)

    def packed(self, problem: WordProblem) -> TensorType:
        return problem.packed(DType.u8)

    def operands(self, problem: WordProblem, routine: Routine) -> tuple[View, SparseStepsOf | None]:
        safe, rest = self._split(super().operands(problem, routine)[0], routine)
        lists = self._lists(problem, rest, routine)

        def steps(code: Code, panel: Expr, rows: Span, vectors: range) -> Iterator[SparseSteps]:
            own = lists.at((rows.start // self.tile_m, 0))
            patches = problem.patches(as_words(code, rest, problem.channel_axis))
            extents = [*problem.taps, problem.words]
            yield SparseSteps(
                0,
                code.let(own[0, problem.k].astype("int64")),
                vectors,
                k=lambda at: unflatten(code.let(own[0, at].astype("int64")), extents),
                a=lambda row, k: patches[row, *k],
            )

        return safe, steps

    def _split(self, data: View, routine: Routine) -> tuple[View, View]:
        """A pair's second byte keeps at most the first's complement."""
        safe, rest = routine.scratch(data.type), routine.scratch(data.type)
        count, share = data.type.size // 4, _TASK_BYTES // 4 // self.machine.lanes
        tasks = ceil_div(ceil_div(count, self.machine.lanes), share)
        with routine.launch() as code, code.tasks(tasks) as (task,):
            flat = (x.merged([x.type.layout.order]) for x in (data, safe, rest))
            source, kept, left = (as_words(code, view, 0) for view in flat)
            for span in code.spans(count, self.machine.lanes, first=task * share, count=share):
                for lane in code.vectors(span.size, self.machine.lanes):
                    word = code.let(source[[span.start + lane]])
                    pairs = (
                        field(word, at, DType.u8) + field(word, at + 1, DType.u8) for at in (0, 2)
                    )
                    low, high = (tirx.max(total - 255, 0) for total in pairs)
                    over = code.let(low << 8 | high << 24)
                    kept.store(code, [span.start + lane], wrapping(tirx.Sub, word, over))
                    left.store(code, [span.start + lane], over)
        return safe, rest

    def _lists(self, problem: WordProblem, rest: View, routine: Routine) -> View:
        """For each tile, its words and then, after room for all, how many there are."""
        tiles, lanes = ceil_div(problem.m, self.tile_m), self.machine.lanes
        lists = routine.scratch(TensorType.plain(DType.i32, (tiles, problem.k + 1)))
        share = ceil_div(_TASK_BYTES, 4 * problem.k * self.tile_m)
        with routine.launch() as code, code.tasks(ceil_div(tiles, share)) as (task,):
            patches = problem.patches(as_words(code, rest, problem.channel_axis))
            for tile in code.spans(tiles, 1, first=task * share, count=share):
                own, count = lists.at((tile.start, 0)), code.local([1], "int32")
                code.store(count, [0], tirx.const(0, "int32"))
                last = code.index(problem.m - 1)
                rows = [
                    code.let(tirx.min(code.index(tile.start * self.tile_m + row), last))
                    for row in range(self.tile_m)
                ]
                with code.loops(problem.taps) as tap:
                    first = sum(at * math.prod(problem.taps[a + 1 :]) for a, at in enumerate(tap))
                    for span in code.spans(problem.words, lanes):
                        flags = code.local([span.size], "int32")
                        for lane in code.vectors(span.size, lanes):
                            words = (patches[row, *tap, span.start + lane] for row in rows)
                            code.store(flags, [lane], reduce(operator.or_, words))
                        _append(code, own, count, flags, span, first * problem.words)
                own.store(code, (0, problem.k), count[0])
        return lists

    def _packing_cost(self, problem: WordProblem, data: TensorType) -> float:
        words, lanes = self.packed(problem).size / 4, self.machine.lanes
        splitting = costs.overlapped(5 * words / lanes, costs.traffic(self.machine, 12 * words))
        listing = problem.m * problem.k * (0.7 + 4 / self.tile_m) / lanes
        return super()._packing_cost(problem, data) + 2 * costs.LAUNCH + splitting + listing

    def _cycles(self, problem: WordProblem, node: Node) -> float:
        return _USUAL_STEPS * super()._cycles(problem, node)


def _append(code: Code, own: View, count: Buffer, flags: Buffer, span: Span, first: Expr) -> None:
    """The words of a span whose flags are set. Most spans have none."""
    any_set = across_lanes(code, lambda _, lane: flags[index(lane)], span.size, span.size, _ANY)
    with code.when(tirx.NE(any_set, 0)), code.loop(span.size) as lane:
        own.store(
            code, (0, count[0].astype("int64")), index(first + span.start + lane).astype("int32")
        )
        code.store(count, [0], count[0] + tirx.Select(tirx.NE(flags[index(lane)], 0), 1, 0))
