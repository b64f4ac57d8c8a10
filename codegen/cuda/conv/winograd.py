"""3×3 convolution by Winograd's minimal filtering, in three launches.

    V = Bᵀ d B     a thread for each tile and one or two channels, in registers
    M = V × U      the multistage GEMM, with a matrix for each position of a tile
    y = Aᵀ M A     a thread for each tile and one or two filters, straight into the epilogue

V and M go through global memory.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.statistics import match_statistics
from layoutc.codegen.common.conv.winograd import WinogradProblem
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.conv.winograd_gemm import (
    filters_at,
    gemm_of,
    suits_winograd,
    winograd_offers,
)
from layoutc.codegen.cuda.conv.winograd_transform import read_tile, transform_inputs, write_tile
from layoutc.codegen.cuda.gemm.base import CudaGemm
from layoutc.codegen.cuda.gemm.epilogue import (
    CudaEpilogue,
    GemmOutput,
    epilogue_bytes,
    statistics_cost,
)
from layoutc.codegen.cuda.gemm.main_loop import write_gemm
from layoutc.codegen.cuda.gemm.operand import GemmOperand
from layoutc.codegen.cuda.gemm.problem import Access, GemmProblem, MathInstruction
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.kernel import CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import load, store, vector_along
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.view import View
from layoutc.ir import Node, TensorType
from layoutc.ops import Conv
from layoutc.passes.selection import Candidate

_TRANSFORM_THREADS = 4 * WARP


@dataclass(frozen=True)
class CudaWinograd(CudaGemm):
    """F(`tile`×`tile`, 3×3), not fused."""

    name = "winograd"
    ops = (Conv,)
    match = staticmethod(match_statistics)

    tile: int

    @classmethod
    def candidates(cls, op: Conv, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        if not suits_winograd(op, node, options):
            return
        gpu, conv = options.machine, ConvProblem.of(op, *node.input_types[:2])
        instruction = MathInstruction.of(op, conv.data, gpu)
        # F(4×4) magnifies rounding, and is not shown to keep the tolerance with 11-bit operands.
        for tile in (2,) if instruction.tensor_cores else (2, 4):
            gemm = gemm_of(WinogradProblem(conv, tile), instruction)
            inputs, sums = (type.nbytes for type in _scratch_types(gemm))
            weights = inputs // gemm.m * gemm.n
            kernel = cls.best(gpu, gemm, tile, may_split=False)
            memory = costs.cold(gpu, weights) + costs.traffic(gpu, inputs + sums)
            cost = kernel.gemm_cost(gemm, memory)
            cost += costs.streaming(gpu, conv.data.nbytes + inputs, serial_loads=2)
            cost += costs.streaming(gpu, sums + epilogue_bytes(node), serial_loads=2)
            cost += statistics_cost(gpu, node)
            yield from winograd_offers(kernel, op, node, options, tile, cost)

    def lower(self, op: Conv, routine: Routine) -> None:
        data, weights, *_ = routine.inputs
        problem = WinogradProblem(ConvProblem.of(op, data.type, weights.type), self.tile)
        gemm = gemm_of(problem, MathInstruction.of(op, data.type, self.machine))
        inputs, sums = map(routine.scratch, _scratch_types(gemm))

        def operands(position: Expr) -> tuple[GemmOperand, GemmOperand]:
            a = GemmOperand(inputs, gemm.m, gemm.k, Access.VECTORS, lambda m, k: (position, m, k))
            return a, filters_at(weights, gemm, position)

        self._transform_inputs(routine, problem, inputs)
        write_gemm(self, routine, gemm, operands, GemmOutput(sums))
        self._transform_sums(op, routine, problem, sums)

    def _width(self, channels: int) -> int:
        """The channels of one thread: fewer for the tile that takes more registers."""
        return math.gcd(2 if self.tile == 2 else 1, channels)

    def _transform_inputs(self, routine: Routine, problem: WinogradProblem, inputs: View) -> None:
        _, tiles, channels = inputs.type.shape
        width = self._width(problem.conv.group_inputs)
        with (
            launch(routine, _TRANSFORM_THREADS) as code,
            code.items([tiles, channels // width]) as (tile, number),
        ):
            channel = number * width
            seen = read_tile(code, problem, routine.inputs[0], tile, channel, width)
            transformed = transform_inputs(code, problem, seen, inputs.type.dtype)
            for position, values in enumerate(transformed):
                store(code, inputs, vector_along((position, tile, channel), 2, width), values)

    def _transform_sums(
        self, op: Conv, routine: Routine, problem: WinogradProblem, sums: View
    ) -> None:
        """For statistics a thread takes a whole row of tiles, so that there are few slots."""
        positions, tiles, channels = sums.type.shape
        strip = problem.grid[-1] if op.statistics else 1
        epilogue, width = CudaEpilogue(op, routine, slots=tiles // strip), self._width(channels)
        with (
            launch(routine, _TRANSFORM_THREADS) as code,
            code.items([tiles // strip, channels // width]) as (slot, number),
        ):
            channel = number * width
            with (
                epilogue.gathering_statistics(code, slot, [channel + at for at in range(width)]),
                code.loop(strip) as step,
            ):
                tile = slot * strip + step
                places = (vector_along((at, tile, channel), 2, width) for at in range(positions))
                values = [load(code, sums, vector) for vector in places]
                write_tile(code, problem, epilogue, tile, channel, values)
        epilogue.finish()


def _scratch_types(gemm: GemmProblem) -> tuple[TensorType, TensorType]:
    """Of V and of M: by position, tile and channel."""
    dtypes = gemm.instruction.dtypes
    inputs = TensorType.plain(dtypes.operand, (gemm.batch, gemm.m, gemm.k))
    return inputs, TensorType.plain(dtypes.accumulator, (gemm.batch, gemm.m, gemm.n))
