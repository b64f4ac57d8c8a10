"""3×3 convolution by Winograd's minimal filtering, in three launches.

    V = Bᵀ d B     a thread for each tile and one or two channels, in registers
    M = V × U      the multistage GEMM, with a matrix for each position of a tile
    y = Aᵀ M A     a thread for each tile and one or two filters, straight into the epilogue

V and M go through global memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.statistics import match_statistics
from layoutc.codegen.common.conv.winograd import WinogradProblem, winograd_taps
from layoutc.codegen.cuda import costs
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
from layoutc.codegen.cuda.gpu import MAX_ELEMENTS, Gpu
from layoutc.codegen.cuda.kernel import CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import load, vector_along
from layoutc.codegen.cuda.winograd.offers import exact_tiles, suits_winograd, winograd_offers
from layoutc.codegen.cuda.winograd.planes import TRANSFORM_THREADS, thread_channels, transform_data
from layoutc.codegen.cuda.winograd.transforms import transform_tile, write_tile
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ir.sizes import highest
from layoutc.ops import Conv
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaWinograd(CudaGemm):
    """F(`tile`×`tile`, 3×3), not fused."""

    name = "winograd"
    ops = (Conv,)
    match = staticmethod(match_statistics)

    tile: int

    @classmethod
    def may_offer(cls, node: Node, machine: Gpu) -> bool:
        """Whether indices reach all of its scratch space, at the top of every range too."""
        op, (data, weights, *_) = node.op, node.input_types
        assert isinstance(op, Conv)
        conv, instruction = ConvProblem.of(op, data, weights), MathInstruction.of(op, data, machine)
        if winograd_taps(conv) != 3:
            return False
        gemms = (_gemm(WinogradProblem(conv, x), instruction) for x in exact_tiles(instruction))
        return all(highest(x.size) <= MAX_ELEMENTS for gemm in gemms for x in _scratch_types(gemm))

    @classmethod
    def candidates(cls, op: Conv, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        if not suits_winograd(op, node, options):
            return
        gpu, conv = options.machine, ConvProblem.of(op, *node.input_types[:2])
        instruction = MathInstruction.of(op, conv.data, gpu)
        packed = Layout((2, 3, 0, 1), ((1, instruction.vector),))
        for tile in exact_tiles(instruction):
            gemm = _gemm(WinogradProblem(conv, tile), instruction)
            inputs, sums = (type.nbytes for type in _scratch_types(gemm))
            weights = inputs // gemm.m * gemm.n
            memory = costs.cold(gpu, weights) + costs.traffic(gpu, inputs + sums)
            others = costs.streaming(gpu, conv.data.nbytes + inputs, serial_loads=2)
            others += costs.streaming(gpu, sums + epilogue_bytes(node), serial_loads=2)
            others += statistics_cost(gpu, node)
            for kernel in cls.shortlist(options, gemm, tile):
                cost = kernel.gemm_cost(gemm, memory) + others
                yield from winograd_offers(kernel, op, node, options, tile, packed, cost)

    def lower(self, op: Conv, routine: Routine) -> None:
        data, weights, *_ = routine.inputs
        problem = WinogradProblem(ConvProblem.of(op, data.type, weights.type), self.tile)
        gemm = _gemm(problem, MathInstruction.of(op, data.type, self.machine))
        inputs, sums = map(routine.scratch, _scratch_types(gemm))

        def operands(position: Expr) -> tuple[GemmOperand, GemmOperand]:
            y, x = position // problem.side, position % problem.side
            return (
                GemmOperand(inputs, gemm.m, gemm.k, Access.VECTORS, lambda m, k: (position, m, k)),
                GemmOperand(weights, gemm.n, gemm.k, Access.VECTORS, lambda n, k: (n, k, y, x)),
            )

        transform_data(routine, problem, data, inputs)
        write_gemm(self, routine, gemm, operands, GemmOutput(sums))
        self._transform_sums(op, routine, problem, sums)

    def _transform_sums(
        self, op: Conv, routine: Routine, problem: WinogradProblem, sums: View
    ) -> None:
        """For statistics a thread takes a whole row of tiles, so that there are few slots."""
        positions, tiles, channels = sums.type.shape
        operand = op.dtypes(routine.inputs[0].type).operand
        strip = problem.grid[-1] if op.statistics else 1
        epilogue = CudaEpilogue(op, routine, slots=tiles // strip)
        width = thread_channels(problem, channels)
        with (
            launch(routine, TRANSFORM_THREADS) as code,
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
                outputs = transform_tile(code, problem.matrices.output, values)
                corner = code.held(problem.output_corner(tile), tiles)
                write_tile(code, problem, epilogue, corner, channel, outputs, operand)
        epilogue.finish()


def _gemm(problem: WinogradProblem, instruction: MathInstruction) -> GemmProblem:
    """A matrix for each position of a tile, with the channels filled up to whole vectors."""
    k = ceil_div(problem.conv.group_inputs, instruction.vector) * instruction.vector
    return GemmProblem(problem.positions, problem.tiles, problem.conv.group_outputs, k, instruction)


def _scratch_types(gemm: GemmProblem) -> tuple[TensorType, TensorType]:
    """Of V and of M: by position, tile and channel."""
    dtypes = gemm.instruction.dtypes
    inputs = TensorType.plain(dtypes.operand, (gemm.batch, gemm.m, gemm.k))
    return inputs, TensorType.plain(dtypes.accumulator, (gemm.batch, gemm.m, gemm.n))
