"""Winograd's F(2×2, 3×3) and F(4×4, 3×3) in one kernel: `fused_main_loop`, `fused_epilogue`.

No transformed activation touches global memory. In return a block must have the sums of all
positions in its registers, which leaves room for few tiles and filters.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.winograd import WinogradProblem
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue, epilogue_bytes
from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.winograd.fused_epilogue import write_outputs
from layoutc.codegen.cuda.winograd.fused_main_loop import FusedMainLoop
from layoutc.codegen.cuda.winograd.fused_shape import FusedBlockShape
from layoutc.codegen.cuda.winograd.offers import exact_tiles, suits_winograd, winograd_offers
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir import DType, Layout, Node
from layoutc.ops import Conv
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaFusedWinograd(CudaKernel):
    """F(2×2). A block takes `tile_m` tiles and `tile_n` filters. It gathers no statistics."""

    name = "fused_winograd"
    ops = (Conv,)
    tile: ClassVar[int] = 2
    blocks: ClassVar[tuple[tuple[int, int], ...]] = (32, 64), (32, 32), (16, 64), (16, 32)

    # The first release had this schedule alone, so its IR text names none.
    tile_m: int = 32
    tile_n: int = 32

    @classmethod
    def candidates(cls, op: Conv, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        if op.statistics or not suits_winograd(op, node, options):
            return
        gpu, conv = options.machine, ConvProblem.of(op, *node.input_types[:2])
        instruction = MathInstruction.of(op, conv.data, gpu)
        needs_pin = cls.tile not in exact_tiles(instruction)
        if needs_pin and instruction.dtypes.operand is not DType.f16:
            return
        kernels = (cls(gpu, *block) for block in cls.blocks)
        cost = {x: x._cost(node, conv, instruction) for x in kernels if x._shape(instruction).fits}
        for kernel in options.shortlist(cost, cost.__getitem__, kind=lambda x: x):
            packed = _filter_layout(node, kernel._shape(instruction))
            for offer in winograd_offers(kernel, op, node, options, cls.tile, packed, cost[kernel]):
                yield replace(offer, needs_pin=needs_pin)

    def lower(self, op: Conv, routine: Routine) -> None:
        data, weights, *_ = routine.inputs
        problem = WinogradProblem(ConvProblem.of(op, data.type, weights.type), self.tile)
        shape = self._shape(MathInstruction.of(op, data.type, self.machine))
        with launch(routine, shape.threads) as code, code.tasks(*self._grid(problem)) as task:
            code.resident, (down, across) = 1, task
            first = down * shape.m, across * shape.n
            sums = FusedMainLoop(code, shape, problem, *first).write(data, weights)
            write_outputs(code, shape, problem, first, sums, CudaEpilogue(op, routine))

    def _cost(self, node: Node, conv: ConvProblem, instruction: MathInstruction) -> float:
        gpu, problem = self.machine, WinogradProblem(conv, self.tile)
        blocks = math.prod(self._grid(problem))
        busy = self._shape(instruction).cycles(conv.group_inputs, blocks)
        weights = problem.positions * conv.group_inputs * conv.group_outputs * instruction.itemsize
        # Every wave reads the filters, and from memory if they do not stay in L2.
        readings = 1 if weights <= gpu.l2_bytes / 2 else ceil_div(blocks, gpu.multiprocessors)
        memory = costs.cold(gpu, readings * weights)
        memory += costs.traffic(gpu, conv.data.nbytes + epilogue_bytes(node))
        return costs.LAUNCH + max(busy, memory) + 0.1 * busy

    def _shape(self, instruction: MathInstruction) -> FusedBlockShape:
        return FusedBlockShape(self.machine, instruction, self.tile + 2, self.tile_m, self.tile_n)

    def _grid(self, problem: WinogradProblem) -> tuple[int, int]:
        tiles, filters = problem.tiles, problem.conv.group_outputs
        return ceil_div(tiles, self.tile_m), ceil_div(filters, self.tile_n)


@dataclass(frozen=True)
class CudaFusedWinograd4x4(CudaFusedWinograd):
    """F(4×4). It has a name of its own so that it can be pinned, as in float16 it must be."""

    name = "fused_winograd_4x4"
    tile = 4
    blocks = (32, 32), (16, 64), (16, 32)


def _filter_layout(node: Node, shape: FusedBlockShape) -> Layout:
    """As a stage lies, so that a warp copies one run. Only a constant is filled up with zeros."""
    weights = node.inputs[1]
    is_constant = weights.constant is not None
    if shape.instruction.tensor_cores:
        channels = shape.k if is_constant else math.gcd(shape.k, weights.shape[1])
        return Layout((2, 3, 1, 0), ((1, channels),))
    return Layout((2, 3, 0, 1), ((0, WARP),)) if is_constant else Layout((2, 3, 1, 0))
