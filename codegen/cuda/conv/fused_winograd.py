"""Winograd's F(2×2, 3×3) in one kernel, so that no transformed tensor touches global memory."""

from collections.abc import Iterator
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.conv.winograd import (
    filters_at,
    suits_winograd,
    winograd_offers,
    winograd_product,
)
from layoutc.codegen.cuda.conv.winograd_transform import (
    Packs,
    read_tile,
    transformed_inputs,
    write_tile,
)
from layoutc.codegen.cuda.gemm.epilogue import Epilogue
from layoutc.codegen.cuda.gemm.main_loop import Product, precision_of
from layoutc.codegen.cuda.gemm.warp_tile import WarpTile, factor_dtype, pack_depth
from layoutc.codegen.cuda.gpu import WARP, CudaKernel, CudaMenu
from layoutc.codegen.cuda.loops.block import THREADS, Block, launch
from layoutc.codegen.cuda.loops.vectors import Index, pack_along, store
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.ir import DType, Node
from layoutc.ops import Conv
from layoutc.passes.selection import Candidate

_TILE, _POSITIONS = 2, 16
_SIDE = 32  # the tiles of a block, and its filters
_PER_WARP = _POSITIONS // (THREADS // WARP)
_STAGES, _PACKS_PER_STEP = 2, 2


@dataclass(frozen=True)
class FusedWinograd(CudaKernel):
    """Each warp multiplies at two positions, while the block reads the next channels."""

    name = "fused_winograd"
    ops = (Conv,)

    @classmethod
    def candidates(cls, op: Conv, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        if op.statistics or not suits_winograd(op, node, menu):
            return
        gpu, geometry = menu.machine, Geometry.of(op, *node.input_types[:2])
        product = winograd_product(geometry, _TILE, precision_of(op, gpu))
        depth = _PACKS_PER_STEP * pack_depth(product.precision)
        arithmetic = _POSITIONS * _SIDE**2 * depth / gpu.multiply_rate(product.precision)
        step = max(arithmetic, costs.LATENCY) + 500  # transforming and fetching
        blocks = ceil_div(product.rows, _SIDE) * ceil_div(product.columns, _SIDE)
        block = ceil_div(product.depth, depth) * step + 4 * costs.LATENCY
        work = 1.1 * ceil_div(blocks, gpu.multiprocessors) * block
        cost = costs.LAUNCH + max(work, costs.traffic(gpu, costs.bytes_of(node)))
        yield from winograd_offers(cls(gpu), op, node, menu, _TILE, cost)

    def lower(self, op: Conv, routine: Routine) -> None:
        geometry = Geometry.of(op, *(view.type for view in routine.inputs[:2]))
        product = winograd_product(geometry, _TILE, precision_of(op, self.machine))
        epilogue = Epilogue(op, routine)
        grid = ceil_div(product.rows, _SIDE), ceil_div(product.columns, _SIDE)
        with launch(routine) as code, code.tasks(*grid) as (down, across):
            corner = down * _SIDE, across * _SIDE
            warp_sums = _accumulate(code, routine, geometry, product, corner)
            code.recycle_shared()
            sums = code.shared(DType.f32, (_POSITIONS, _SIDE, _SIDE), padding=8)
            for position, own in warp_sums:
                own.spill(sums.within(position))
            code.barrier()
            with code.shared_out([_SIDE, _SIDE]) as (row, column):
                tile, channel = corner[0] + row, corner[1] + column
                with code.when(tile < product.rows, channel < product.columns):
                    values = [[code.let(sums[at, row, column])] for at in range(_POSITIONS)]
                    write_tile(code, geometry, epilogue, _TILE, tile, channel, values)


def _accumulate(
    code: Block, routine: Routine, geometry: Geometry, product: Product, corner: Index
) -> list[tuple[Expr, WarpTile]]:
    (data, weights, *_), precision = routine.inputs, product.precision
    depth, dtype = _PACKS_PER_STEP * pack_depth(precision), factor_dtype(precision)
    shape, steps = (_STAGES, _POSITIONS, _SIDE, depth), ceil_div(product.depth, depth)
    inputs, filters = (code.shared(dtype, shape, pack_depth(precision)) for _ in range(2))
    width = _SIDE * depth // THREADS
    row, k = code.thread // (depth // width), code.thread % (depth // width) * width
    tile = tirx.min(corner[0] + row, product.rows - 1)
    positions = [code.thread // WARP * _PER_WARP + own for own in range(_PER_WARP)]
    sums = [(position, WarpTile.of(code, precision, _SIDE, _SIDE)) for position in positions]

    def begin_fetch(step: Expr) -> Packs:
        with code.when(code.index(step) < steps):
            for position in positions:
                stage = filters.within(step % _STAGES).within(position)
                factor = filters_at(weights, product, position)
                factor.fetch(code, stage, (_SIDE, depth), (corner[1], step * depth), WARP)
        code.call("lc_commit")
        return read_tile(code, geometry, data, _TILE, tile, step * depth + k, width)

    def end_fetch(step: Expr, seen: Packs) -> None:
        for at, values in enumerate(transformed_inputs(code, _TILE, seen, dtype)):
            store(code, inputs, pack_along((step % _STAGES, at, row, k), 3, width), values)
        code.call("lc_await", 0)

    end_fetch(0, begin_fetch(0))
    with code.loop(steps) as step:
        code.barrier()
        seen = begin_fetch(step + 1)
        for position, own in sums:
            left, right = (x.within(step % _STAGES).within(position) for x in (inputs, filters))
            own.multiply(left, right, depth)
        end_fetch(step + 1, seen)
    return sums
