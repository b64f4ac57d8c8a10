"""Winograd's F(2×2, 3×3) in one kernel, so that no transformed tensor touches global memory.

for each 32 tiles and 32 filters:   a block, with the sums of all 16 positions in registers
    for each k-block of channels:
        start to read the next k-block: the filters by cp.async, the data into registers
        each warp multiplies at two positions, from shared memory
        transform the data that was read, into the other stage of shared memory
    the sums go through shared memory, and a thread transforms one tile of one filter
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.winograd import WinogradProblem
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.conv.winograd_gemm import (
    filters_at,
    gemm_of,
    suits_winograd,
    winograd_offers,
)
from layoutc.codegen.cuda.conv.winograd_transform import (
    TileVectors,
    read_tile,
    transform_inputs,
    write_tile,
)
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue
from layoutc.codegen.cuda.gemm.operand import TileCopy, await_copies, commit_copies
from layoutc.codegen.cuda.gemm.problem import GemmProblem, MathInstruction
from layoutc.codegen.cuda.gemm.warp_tile import WarpTile
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import THREADS, Block, launch
from layoutc.codegen.cuda.loops.vectors import store, vector_along
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.ir import DType, Node
from layoutc.ops import Conv
from layoutc.passes.selection import Candidate

_TILE, _POSITIONS = 2, 16
_SIDE = 32  # a block's m and n
_POSITIONS_PER_WARP = _POSITIONS // (THREADS // WARP)
_STAGES, _VECTORS_PER_K_BLOCK = 2, 2


@dataclass(frozen=True)
class CudaFusedWinograd(CudaKernel):
    """It has one schedule, and gathers no statistics."""

    name = "fused_winograd"
    ops = (Conv,)

    @classmethod
    def candidates(cls, op: Conv, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        if op.statistics or not suits_winograd(op, node, options):
            return
        gpu, conv = options.machine, ConvProblem.of(op, *node.input_types[:2])
        gemm = gemm_of(WinogradProblem(conv, _TILE), MathInstruction.of(op, conv.data, gpu))
        k = _VECTORS_PER_K_BLOCK * gemm.instruction.vector
        arithmetic = _POSITIONS * _SIDE**2 * k / gpu.multiply_rate(gemm.instruction.name)
        k_block = max(arithmetic, costs.LATENCY) + 500  # transforming and fetching
        blocks = ceil_div(gemm.m, _SIDE) * ceil_div(gemm.n, _SIDE)
        block = ceil_div(gemm.k, k) * k_block + 4 * costs.LATENCY
        work = 1.1 * ceil_div(blocks, gpu.multiprocessors) * block
        cost = costs.LAUNCH + max(work, costs.traffic(gpu, costs.bytes_of(node)))
        yield from winograd_offers(cls(gpu), op, node, options, _TILE, cost)

    def lower(self, op: Conv, routine: Routine) -> None:
        data, weights, *_ = routine.inputs
        problem = WinogradProblem(ConvProblem.of(op, data.type, weights.type), _TILE)
        gemm = gemm_of(problem, MathInstruction.of(op, data.type, self.machine))
        epilogue = CudaEpilogue(op, routine)
        grid = ceil_div(gemm.m, _SIDE), ceil_div(gemm.n, _SIDE)
        with launch(routine) as code, code.tasks(*grid) as (down, across):
            top, left = down * _SIDE, across * _SIDE
            warp_sums = _main_loop(code, routine, problem, gemm, top, left)
            code.recycle_shared()
            sums = code.shared(DType.f32, (_POSITIONS, _SIDE, _SIDE), padding=8)
            for position, own in warp_sums:
                own.store_sums(sums.within(position))
            code.barrier()
            with code.thread_loop([_SIDE, _SIDE]) as (row, column):
                tile, channel = top + row, left + column
                with code.when(tile < gemm.m, channel < gemm.n):
                    values = [[code.let(sums[at, row, column])] for at in range(_POSITIONS)]
                    write_tile(code, problem, epilogue, tile, channel, values)


def _main_loop(
    code: Block,
    routine: Routine,
    problem: WinogradProblem,
    gemm: GemmProblem,
    top: Expr,
    left: Expr,
) -> list[tuple[Expr, WarpTile]]:
    """Gives this warp's positions, and its sums at each."""
    (data, weights, *_), instruction = routine.inputs, gemm.instruction
    block_k, dtype = _VECTORS_PER_K_BLOCK * instruction.vector, instruction.dtypes.operand
    shape, k_blocks = (_STAGES, _POSITIONS, _SIDE, block_k), ceil_div(gemm.k, block_k)
    inputs, filters = (code.shared(dtype, shape, instruction.vector) for _ in range(2))

    # Each thread transforms `width` channels of one tile.
    width = _SIDE * block_k // THREADS
    row, k = code.thread // (block_k // width), code.thread % (block_k // width) * width
    tile = tirx.min(top + row, gemm.m - 1)
    first = code.thread // WARP * _POSITIONS_PER_WARP
    positions = [first + own for own in range(_POSITIONS_PER_WARP)]
    sums = [(position, WarpTile.of(code, instruction, _SIDE, _SIDE)) for position in positions]

    def begin_fetch(k_block: Expr) -> TileVectors:
        with code.when(code.index(k_block) < k_blocks):
            for position in positions:
                stage = filters.within(k_block % _STAGES).within(position)
                b = filters_at(weights, gemm, position)
                copy = TileCopy(code, b, instruction, (_SIDE, block_k), left, group=WARP)
                copy.start(stage, k_block * block_k)
                copy.finish(stage)
        commit_copies(code, instruction)
        return read_tile(code, problem, data, tile, k_block * block_k + k, width)

    def end_fetch(k_block: Expr, seen: TileVectors) -> None:
        for position, values in enumerate(transform_inputs(code, problem, seen, dtype)):
            vector = vector_along((k_block % _STAGES, position, row, k), 3, width)
            store(code, inputs, vector, values)
        await_copies(code, instruction, pending=0)

    end_fetch(0, begin_fetch(0))
    with code.loop(k_blocks) as k_block:
        code.barrier()
        seen = begin_fetch(k_block + 1)
        for position, own in sums:
            a, b = (x.within(k_block % _STAGES).within(position) for x in (inputs, filters))
            own.multiply(a, b, block_k)
        end_fetch(k_block + 1, seen)
    return sums
