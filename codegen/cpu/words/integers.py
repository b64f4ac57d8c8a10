"""Integer convs and dense layers, by each instruction that a CPU may have for them.

    int8        four bytes at a time, by VNNI or Arm's dot products
    maddubs     the same through 16 bits, with the weights that could overflow in a sparse matrix
    int16       both operands widened, two at a time: on any CPU, and for any weights

All three give the exact sums.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from layoutc.codegen.common.words.problem import WordProblem
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.cpu.words.base import CpuWordGemm
from layoutc.codegen.cpu.words.dots import DotProduct, Int8Dot, Int16Dot, SaturatingDot
from layoutc.codegen.cpu.words.main_loop import SparseSteps, SparseStepsOf, step_cycles
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div, unflatten
from layoutc.codegen.tir.view import View
from layoutc.codegen.tir.words import as_words
from layoutc.ir import Algorithm, Arg, Array, Constant, DType, Layout, Node, TensorType, call
from layoutc.ops import Contraction, Elementwise, IntegerContraction, IntegerConv, IntegerMatMul
from layoutc.ops import outliers as sparse
from layoutc.passes.selection import Candidate, Preparation

FOLD = Algorithm("fold")  # only constants are prepared, so no kernel has this name
_LOOP_CYCLES = 4  # around one vector's outliers


@dataclass(frozen=True)
class CpuInt16(CpuWordGemm):
    """Half as fast as the instructions for bytes, and its weights are twice the size."""

    name = "int16"
    ops = (IntegerConv, IntegerMatMul)
    instruction = Int16Dot

    def packed(self, problem: WordProblem) -> TensorType:
        return problem.packed(DType.i16)

    def prepared(self, candidate: Candidate, node: Node) -> Candidate:
        widening = Preparation(1, Elementwise(call("i16", Arg(0))), FOLD, candidate.inputs[1])
        return replace(candidate, prepare=(widening,))


@dataclass(frozen=True)
class CpuInt8(CpuWordGemm):
    """One instruction for each word."""

    name = "int8"
    ops = (IntegerConv, IntegerMatMul)
    instruction = Int8Dot

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        dtypes = tuple(type.dtype for type in node.input_types[:2])
        return dtypes == (Int8Dot(machine).data, DType.i8) and super().may_offer(node, machine)

    def packed(self, problem: WordProblem) -> TensorType:
        return problem.packed(problem.data.dtype)


@dataclass(frozen=True)
class CpuMaddubs(CpuWordGemm):
    """`depth` words share their 16-bit sums. It pays where few weights are near the largest."""

    name = "maddubs"
    ops = (IntegerConv, IntegerMatMul)
    instruction = SaturatingDot
    reads_weights = True

    depth: int

    @property
    def dot(self) -> DotProduct:
        return SaturatingDot(self.machine, self.depth)

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        return has_only_maddubs(node, machine) and super().may_offer(node, machine)

    @classmethod
    def candidates(
        cls, op: Contraction, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        for depth in (1, 2):
            if WordProblem.of(op, node, sparse.WORD).words % depth == 0:
                dot = SaturatingDot(options.machine, depth)
                yield from cls._cheapest(op, node, options, dot, depth)

    def packed(self, problem: WordProblem) -> TensorType:
        return problem.packed(DType.u8)

    def prepared(self, candidate: Candidate, node: Node) -> Candidate:
        op = node.op
        assert isinstance(op, IntegerContraction)
        if not (count := self._outlier_blocks(node)):
            return candidate
        problem = WordProblem.of(op, node, sparse.WORD)
        split = sparse.SplitOutliers(
            problem.n_axis, problem.k_axes, self.depth, self.machine.lanes, count
        )
        others = tuple(map(Layout.plain, (1, 1, 3)))
        step = Preparation(1, split, FOLD, candidate.inputs[1], others)
        return replace(candidate, op=replace(op, outliers=True), prepare=(step,))

    def operands(self, problem: WordProblem, routine: Routine) -> tuple[View, SparseStepsOf | None]:
        assert isinstance(problem.op, IntegerContraction)

        def steps(code: Code, panel: Expr, rows: Span, vectors: range) -> Iterator[SparseSteps]:
            starts, places, values = routine.inputs[-sparse.OUTLIER_INPUTS :]
            words, extents = as_words(code, values, 2), [*problem.taps, problem.words]

            def of_vector(first: int) -> SparseSteps:
                own = starts.at([(panel * self.tile_n + first) // vectors.step])
                return SparseSteps(
                    code.let(own[[0]].astype("int64")),
                    code.let(own[[1]].astype("int64")),
                    range(first, first + 1),
                    k=lambda at: unflatten(code.let(places[[at]].astype("int64")), extents),
                    b=lambda at, column: words.shifted(column - first)[at, 0, 0],
                )

            return map(of_vector, vectors)

        data, _ = super().operands(problem, routine)
        return data, steps if problem.op.outliers else None

    def _cycles(self, problem: WordProblem, node: Node) -> float:
        dense = super()._cycles(problem, node)
        if not (blocks := self._outlier_blocks(node)):
            return dense
        step = step_cycles(SaturatingDot(self.machine), self.tile_m, vectors=1)
        each = blocks * (step + 1) + ceil_div(problem.n, self.machine.lanes) * _LOOP_CYCLES
        return dense + ceil_div(problem.m, self.tile_m) * each

    def _outlier_blocks(self, node: Node) -> int:
        return _blocks(node.op, node.inputs[1].node.op, self.depth, self.machine.lanes)


def has_only_maddubs(node: Node, machine: Machine) -> bool:
    """Whether it is the best that the machine has for bytes, and suits the node."""
    is_best = machine.architecture == "x86_64" and machine.lanes > 4 and not Int8Dot(machine).data
    dtypes = tuple(type.dtype for type in node.input_types[:2])
    has_groups = isinstance(node.op, IntegerConv) and node.op.groups > 1
    return is_best and dtypes == (DType.u8, DType.i8) and not has_groups


@lru_cache(maxsize=16)
def _blocks(op: Contraction, weights: Constant, depth: int, panel: int) -> int:
    return sum(sparse.count_blocks(flags, panel) for flags in _outliers(op, weights, depth))


@lru_cache(maxsize=2)
def _outliers(op: Contraction, weights: Constant, depth: int) -> list[Array]:
    """For each part but the safe one, which of its words are not zero."""
    rank = weights.array.ndim
    words = sparse.as_words(weights.array, op.channel_axes(rank)[0], op.k_axes(rank))
    parts = itertools.islice(sparse.split(words, depth), 1, None)
    return [part.view("int32")[..., 0] != 0 for part in parts]
