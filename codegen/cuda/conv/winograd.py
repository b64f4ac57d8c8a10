"""3×3 convolution by Winograd's minimal filtering, with its transforms around a batched product."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.conv.weight_transform import WeightTransform
from layoutc.codegen.cuda.conv.winograd_transform import (
    TAPS,
    read_tile,
    transformed_inputs,
    write_tile,
)
from layoutc.codegen.cuda.gemm.epilogue import Epilogue, epilogue_bytes, statistics_cost
from layoutc.codegen.cuda.gemm.main_loop import Destination, Gemm, Product, precision_of
from layoutc.codegen.cuda.gemm.operand import Access, Factor
from layoutc.codegen.cuda.gemm.warp_tile import factor_dtype, pack_depth
from layoutc.codegen.cuda.gpu import WARP, CudaKernel, CudaMenu, Precision
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import load, pack_along, store
from layoutc.codegen.kernel.layout_options import epilogue_layouts
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Layout, Node, TensorType
from layoutc.ops import Conv, WinogradWeights
from layoutc.passes.selection import Candidate, Preparation

# F(4×4) magnifies rounding, and is not shown to stay within tolerance with factors of 11 bits.
_TILES: dict[Precision, tuple[int, ...]] = {"fp32": (2, 4), "tf32": (2,), "fp16": (2,)}
_TRANSFORM_THREADS = 4 * WARP


def suits_winograd(op: Conv, node: Node, menu: CudaMenu) -> bool:
    data, weights, *_ = node.inputs
    # Only a constant's last pack is filled up with zeros.
    has_whole_packs = weights.shape[1] % pack_depth(precision_of(op, menu.machine)) == 0
    can_transform = has_whole_packs and not op.mixed
    return (
        menu.choices.winograd
        and Geometry.of(op, data.type, weights.type).winograd_taps == TAPS
        and op.groups == 1
        and op.sum_dtype(data.type) is DType.f32
        and (weights.constant is not None or can_transform)
    )


def winograd_offers(
    kernel: CudaKernel, op: Conv, node: Node, menu: CudaMenu, tile: int, cost: float
) -> Iterator[Candidate]:
    """`cost` holds with channels innermost, since that is where a transform's threads spread."""
    gpu = menu.machine
    weights = Layout((2, 3, 0, 1), ((1, pack_depth(precision_of(op, gpu))),))
    preparing, transform, given = WinogradWeights(tile), WeightTransform(gpu), node.inputs[1]
    cost += transform.cost(preparing, given.type) * (given.constant is None)

    def scatter(type: TensorType) -> float:
        is_coalesced = Strides.of(type).is_contiguous(1)
        return 0 if is_coalesced else costs.traffic(gpu, 2 * costs.SCATTER * type.nbytes)

    for data in menu.types(node.inputs[0].type):
        for result in menu.types(node.types[0]):
            extras, results = epilogue_layouts(node, result.layout)
            total = cost + scatter(data) + scatter(result)
            yield replace(
                kernel.offer([data.layout, given.type.layout, *extras], results, total),
                op=replace(op, winograd=tile),
                prepare=(Preparation(1, preparing, transform.algorithm, weights),),
            )


def winograd_product(geometry: Geometry, tile: int, precision: Precision) -> Product:
    """A batch for each position of a tile, with the channels filled up to whole packs."""
    depth = ceil_div(geometry.group_inputs, pack_depth(precision)) * pack_depth(precision)
    positions = (tile + TAPS - 1) ** 2
    return Product(positions, geometry.tile_count(tile), geometry.group_outputs, depth, precision)


def filters_at(weights: View, product: Product, position: Expr) -> Factor:
    side = weights.type.shape[-1]
    place = position // side, position % side
    return Factor(
        weights, product.columns, product.depth, Access.PACKS, lambda column, k: (column, k, *place)
    )


@dataclass(frozen=True)
class Winograd(Gemm):
    name = "winograd"
    ops = (Conv,)

    tile: int

    @classmethod
    def candidates(cls, op: Conv, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        gpu, geometry = menu.machine, Geometry.of(op, *node.input_types[:2])
        precision = precision_of(op, gpu)
        for tile in _TILES[precision] if suits_winograd(op, node, menu) else ():
            product = winograd_product(geometry, tile, precision)
            inputs, sums = (type.nbytes for type in _scratch_types(product))
            weights = inputs // product.rows * product.columns
            kernel = cls.best(gpu, product, tile, may_split=False)
            cost = kernel.product_cost(
                product, costs.cold(gpu, weights) + costs.traffic(gpu, inputs + sums)
            )
            cost += costs.streaming(gpu, geometry.data.nbytes + inputs, serial_loads=2)
            cost += costs.streaming(gpu, sums + epilogue_bytes(node), serial_loads=2)
            yield from winograd_offers(
                kernel, op, node, menu, tile, cost + statistics_cost(gpu, node)
            )

    def lower(self, op: Conv, routine: Routine) -> None:
        data, weights, *_ = routine.inputs
        geometry = Geometry.of(op, data.type, weights.type)
        product = winograd_product(geometry, self.tile, precision_of(op, self.machine))
        inputs, sums = map(routine.scratch, _scratch_types(product))

        def factors(position: Expr) -> tuple[Factor, Factor]:
            tiles = Factor(
                inputs, product.rows, product.depth, Access.PACKS, lambda *at: (position, *at)
            )
            return tiles, filters_at(weights, product, position)

        self._transform_inputs(routine, geometry, inputs)
        self.multiply(routine, product, factors, Destination(sums, lambda *index: index))
        self._transform_sums(op, routine, geometry, sums)

    def _width(self, channels: int) -> int:
        """The channels of one thread: fewer for the tile that takes more registers."""
        return math.gcd(2 if self.tile == 2 else 1, channels)

    def _transform_inputs(self, routine: Routine, geometry: Geometry, inputs: View) -> None:
        _, tiles, channels = inputs.type.shape
        width = self._width(geometry.group_inputs)
        with (
            launch(routine, _TRANSFORM_THREADS) as code,
            code.items([tiles, channels // width]) as (tile, number),
        ):
            channel = number * width
            seen = read_tile(code, geometry, routine.inputs[0], self.tile, tile, channel, width)
            for at, values in enumerate(
                transformed_inputs(code, self.tile, seen, inputs.type.dtype)
            ):
                store(code, inputs, pack_along((at, tile, channel), 2, width), values)

    def _transform_sums(self, op: Conv, routine: Routine, geometry: Geometry, sums: View) -> None:
        """For statistics a thread takes a whole row of tiles, so that there are few slots."""
        positions, tiles, channels = sums.type.shape
        strip = geometry.tile_grid(self.tile)[-1] if op.statistics else 1
        epilogue, width = Epilogue(op, routine, slots=tiles // strip), self._width(channels)
        with (
            launch(routine, _TRANSFORM_THREADS) as code,
            code.items([tiles // strip, channels // width]) as (slot, number),
            epilogue.tallying(code, slot, [number * width + lane for lane in range(width)]),
            code.loop(strip) as step,
        ):
            tile, channel = slot * strip + step, number * width
            packs = (pack_along((at, tile, channel), 2, width) for at in range(positions))
            values = [load(code, sums, pack) for pack in packs]
            write_tile(code, geometry, epilogue, self.tile, tile, channel, values)
        epilogue.finish()


def _scratch_types(product: Product) -> tuple[TensorType, TensorType]:
    """Of the transformed inputs and of the sums: by position, tile and channel."""
    return (
        TensorType.plain(
            factor_dtype(product.precision), (product.batches, product.rows, product.depth)
        ),
        TensorType.plain(DType.f32, (product.batches, product.rows, product.columns)),
    )
