"""Winograd's minimal filtering, with fast inner products in the GEMM at each position.

A position's rows are packed once for all the panels, so both algorithms go position by position:

    fip_fused_winograd    a task takes a block of tiles through all three stages
    fip_staged_winograd   a launch for each stage
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.winograd import WinogradProblem
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.winograd import CpuStagedWinograd, WinogradWork
from layoutc.codegen.cpu.conv.winograd_stages import WinogradStages
from layoutc.codegen.cpu.fip.base import CpuFipGemm, fip_tiles, takes_fip
from layoutc.codegen.cpu.fip.main_loop import FipLoop, FipMatrix
from layoutc.codegen.cpu.gemm.base import block_sizes
from layoutc.codegen.cpu.gemm.packed_rows import RowElements, row_of
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.machine import LINE, Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span
from layoutc.codegen.tir.view import View
from layoutc.ir import Node
from layoutc.ops import Convolution, FipWeights
from layoutc.passes.selection import Candidate

_OVER_CHANNELS = FipWeights(0, (1,))


class FipWinogradStages(WinogradStages):
    """The stages, with a `FipLoop` in the second."""

    def multiply_position(
        self, code: Code, block: Expr, position: Expr, inputs: View, sums: View
    ) -> None:
        gemm, first = self._gemm, block * self._gemm.block_m
        source, target = inputs.at((block, position, 0, 0)), sums.at((block, position, 0, 0))

        def elements(tile: Expr) -> RowElements:
            return row_of(code, self.inputs, self._lanes, lambda k: source[0, 0, tile - first, k])

        b = FipMatrix.of(self._routine, _OVER_CHANNELS, at=position)
        loop = FipLoop(gemm, code, self._routine, self._problem.tiles, self.inputs, block)
        loop.pack(elements, b)
        for panel in code.spans(self.outputs, gemm.tile_n):
            ahead = self._next_position(inputs, block, position, panel)
            for totals in loop.multiply(b, panel, [ahead]):
                self._store_sums(code, block, totals, target, panel.start)


@dataclass(frozen=True)
class CpuFipStagedWinograd(CpuStagedWinograd, CpuFipGemm):
    """It suits layers whose weights and image are both too large for a cache."""

    name = "fip_staged_winograd"
    stages = FipWinogradStages

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        has_taps = max(node.inputs[1].shape[2:]) > 1
        return has_taps and super().may_offer(node, machine) and takes_fip(node, machine)

    @classmethod
    def _schedules(cls, machine: Machine, problem: WinogradProblem) -> Iterator[Self]:
        m = problem.tiles
        for tile_m, tile_n in fip_tiles(machine, m, problem.conv.group_inputs):
            for block_m in sorted({*block_sizes(m, tile_m), *range(tile_m, min(m, 64), tile_m)}):
                yield cls(machine, tile_m, tile_n, block_m, problem.tile)

    def _offers(
        self, op: Convolution, node: Node, options: CpuLayoutOptions, conv: ConvProblem
    ) -> Iterator[Candidate]:
        for offer in super()._offers(op, node, options, conv):
            yield self.prepared(offer, op, _OVER_CHANNELS)

    def _work(self, conv: ConvProblem) -> WinogradWork:
        work, problem = super()._work(conv), WinogradProblem(conv, self.tile)
        packing = problem.positions * self.packing_cycles(problem.tiles, conv.group_inputs)
        return replace(work, gemms=work.gemms + packing)


@dataclass(frozen=True)
class CpuFipFusedWinograd(CpuFipStagedWinograd):
    """It suits few channels, since a block's inputs and sums must stay in cache together."""

    name = "fip_fused_winograd"

    @classmethod
    def suits(cls, conv: ConvProblem) -> bool:
        return True

    def lower(self, op: Convolution, routine: Routine) -> None:
        stages = FipWinogradStages(self, self.tile, op, routine)
        inputs, sums = (stages.planes(x, per_thread=True) for x in (stages.inputs, stages.outputs))
        with routine.launch() as code, code.tasks(stages.blocks) as (block,):
            for line in code.spans(stages.inputs, LINE):
                stages.transform_inputs(code, block, line, inputs)
            with code.loop(stages.positions) as position:
                stages.prefetch_result(code, block, position, Span(0, stages.outputs))
                stages.prefetch_data(code, block + 1, position)
                stages.multiply_position(code, block, position, inputs, sums)
            for line in code.spans(stages.outputs, LINE):
                stages.transform_sums(code, block, line, sums.at((0, 0, 0, line.start)))

    def cost(self, conv: ConvProblem, work: WinogradWork) -> float:
        staged = work.inputs + work.sums
        own = staged / work.blocks
        products = costs.overlapped(work.gemms, self._weights_again(work, own))
        staging = costs.traffic(self.machine, staged, resident=0.7 * own) / 2  # half is prefetched
        total = work.input_transform + products + work.output_transform + staging
        return costs.launch(total, work.blocks)
