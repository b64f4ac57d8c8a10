"""3×3 integer convolution by Winograd's minimal filtering, exactly.

The stages are those of floats. Transformed inputs and weights are int16, and the sums int32.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from tvm import tirx

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.winograd import WinogradProblem
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.winograd import (
    CpuFusedWinograd,
    CpuPanelWinograd,
    CpuWinograd,
    WinogradWork,
)
from layoutc.codegen.cpu.conv.winograd_stages import WinogradStages
from layoutc.codegen.cpu.gemm.base import CpuGemm, block_sizes
from layoutc.codegen.cpu.gemm.main_loop import PanelProduct, SumLoop
from layoutc.codegen.cpu.gemm.prefetch import Prefetch
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.cpu.words.dots import Int16Dot
from layoutc.codegen.cpu.words.integers import FOLD
from layoutc.codegen.cpu.words.main_loop import WordLoop, word_cycles, word_tiles
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span
from layoutc.codegen.tir.formulas import wrapping
from layoutc.codegen.tir.view import View
from layoutc.codegen.tir.words import as_words
from layoutc.ir import DType, Layout, Node
from layoutc.ops import Convolution, IntegerConv
from layoutc.ops.integer_winograd import INTEGER_POINTS, TAPS, IntegerWinogradWeights
from layoutc.passes.selection import Candidate, Preparation


class IntegerWinogradStages(WinogradStages):
    """The stages, with a `WordLoop` in the second."""

    input_dtype, sum_dtype = DType.i16, DType.i32

    def __init__(self, gemm: CpuGemm, tile: int, op: Convolution, routine: Routine) -> None:
        super().__init__(gemm, tile, op, routine)
        self._transform = IntegerWinogradWeights(tile)
        self._matrices = (self._transform.matrices,) * 2

    def _multiply(
        self,
        code: Code,
        block: Expr,
        panel: Span,
        position: Expr,
        inputs: View,
        *ahead: Prefetch,
    ) -> SumLoop:
        gemm, words, first = self._gemm, self.inputs // 2, block * self._gemm.block_m
        rows = as_words(code, inputs, 3)
        filters = as_words(code, self._weights, 2).at((panel.start, position, 0))
        run = self.line // 2 if len(rows.strides.axes[-1]) > 1 else words  # that lie side by side
        product = PanelProduct(
            a=lambda tile, k: rows[0, 0, tile - first, k[0] * run + k[1]],
            b=lambda k, column: filters.shifted(column)[0, 0, k[0] * run + k[1]],
            n=panel.size,
            k_extents=[words // run, run],
            is_padded=True,
        )
        loop = WordLoop(
            gemm, Int16Dot(gemm.machine), code, self._routine, self._problem.tiles, block
        )
        return loop.multiply(
            product, [loop.prefetch_of(filters.shifted(words * gemm.tile_n), words)]
        )

    def _output(self, value: Expr) -> Expr:
        inverse = tirx.const(self._transform.inverse, "int32")
        return wrapping(tirx.Mul, value, inverse) >> self._transform.shift


@dataclass(frozen=True)
class CpuIntegerWinograd(CpuWinograd):
    """What integers change of a Winograd kernel."""

    ops = (IntegerConv,)
    stages = IntegerWinogradStages
    reads_weights = True

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        op, weights = node.op, node.inputs[1]
        assert isinstance(op, IntegerConv)
        suits = weights.shape[2:] == (TAPS, TAPS) and weights.shape[1] % 2 == 0
        is_plain = op.groups == 1 and set(op.strides) == {1}
        return (
            suits and is_plain and weights.type.dtype is DType.i8 and weights.constant is not None
        )

    @classmethod
    def candidates(
        cls, op: Convolution, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        conv, weights = ConvProblem.of(op, *node.input_types[:2]), node.inputs[1].constant
        assert weights is not None
        for tile in INTEGER_POINTS if options.choices.winograd else ():
            if IntegerWinogradWeights(tile).is_exact_for(weights):
                yield from cls._of_tile(op, node, options, conv, tile)

    @classmethod
    def _schedules(cls, machine: Machine, problem: WinogradProblem) -> Iterator[Self]:
        m, n = problem.tiles, problem.conv.group_outputs
        for tile_m, tile_n in word_tiles(Int16Dot(machine), m, n, gathers_rows=False):
            for block_m in sorted({*block_sizes(m, tile_m), *range(tile_m, min(m, 64), tile_m)}):
                yield cls(machine, tile_m, tile_n, block_m, problem.tile)

    def weight_layout(self, rank: int) -> Layout:
        return Layout((0, 2, 3, 1), ((0, self.tile_n), (1, 2)))

    def compute_cycles(self, m: int, n: int, k: int) -> float:
        return word_cycles(self, Int16Dot(self.machine), m, n, k // 2)

    def _offers(
        self, op: Convolution, node: Node, options: CpuLayoutOptions, conv: ConvProblem
    ) -> Iterator[Candidate]:
        """A vector of int16 spans two blocks of channels, and a block of bytes is a short store."""
        for offer in super()._offers(op, node, options, conv):
            gathering = conv.data.size * costs.SCATTER * bool(offer.inputs[0].blocks)
            storing = conv.result.size / 16 * bool(offer.outputs[0].blocks)
            yield replace(offer, cost=offer.cost + gathering + storing)

    def _transformed(self, candidate: Candidate, op: Convolution) -> Candidate:
        step = Preparation(1, IntegerWinogradWeights(self.tile), FOLD, self.weight_layout(4))
        return replace(candidate, op=replace(op, winograd=self.tile), prepare=(step,))

    def _work(self, conv: ConvProblem) -> WinogradWork:
        work = super()._work(conv)
        return replace(
            work,
            input_transform=0.6 * work.input_transform,
            output_transform=1.2 * work.output_transform,
            weights=work.weights // 2,
            inputs=work.inputs // 2,
        )


@dataclass(frozen=True)
class CpuIntegerFusedWinograd(CpuIntegerWinograd, CpuFusedWinograd):
    """It suits weights that stay in cache."""

    name = "integer_fused_winograd"


@dataclass(frozen=True)
class CpuIntegerPanelWinograd(CpuIntegerWinograd, CpuPanelWinograd):
    """It suits weights that outweigh the image."""

    name = "integer_winograd"
