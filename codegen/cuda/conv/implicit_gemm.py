"""Convolution as a matrix product whose left factor is gathered from the input as it streams."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.epilogue import Epilogue, epilogue_bytes, statistics_cost
from layoutc.codegen.cuda.gemm.main_loop import Destination, Gemm, Product, precision_of
from layoutc.codegen.cuda.gemm.operand import Access, Factor
from layoutc.codegen.cuda.gemm.warp_tile import factor_dtype, pack_depth
from layoutc.codegen.cuda.gpu import CudaMenu, Precision
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import Index, load, pack_along, store
from layoutc.codegen.kernel.layout_options import epilogue_layouts
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div, unflatten
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Layout, Node, TensorType
from layoutc.ops import Conv
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Implicit(Gemm):
    """Rows are pixels, columns are filters, and the depth counts taps and then channels.

    With `repack`, a first launch copies the input channels-last, in whole packs of the factors'
    dtype. That pays for a network's three input channels.
    """

    name = "implicit"
    ops = (Conv,)

    repack: int

    @classmethod
    def candidates(cls, op: Conv, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        gpu, (given, weights, *_) = menu.machine, node.input_types
        if op.sum_dtype(given) is not DType.f32:
            return
        geometry, precision = Geometry.of(op, given, weights), precision_of(op, gpu)
        memory = costs.cold(gpu, weights.nbytes)
        memory += costs.traffic(gpu, given.nbytes + epilogue_bytes(node))
        for data in menu.types(given):
            is_packed = Access.to(data, 1, geometry.group_inputs, precision) is Access.PACKS
            may_repack = not is_packed and op.groups == 1 and node.inputs[1].constant is not None
            for repack in range(1 + may_repack):
                source = _repacked(data, precision) if repack else data
                # A filter may be an odd number of packs, so pairs of them share whole sectors.
                blocks = ((0, 2), (1, pack_depth(precision))) * repack
                filters = weights.with_layout(Layout(_channels_last(data.rank).order, blocks))
                product = _product(geometry, source, filters, precision)
                kernel = cls.best(gpu, product, repack, may_split=not op.statistics)
                cost = kernel.product_cost(product, memory) + statistics_cost(gpu, node)
                if repack:
                    is_coalesced = Strides.of(data).is_contiguous(1) or data.shape[1] <= 8
                    reading = data.nbytes * (1 if is_coalesced else costs.SCATTER)
                    cost += costs.streaming(gpu, reading + source.nbytes)
                for result in menu.types(node.types[0]):
                    # Only along the channels are results stored in packs.
                    scalars = 0 if Strides.of(result).is_contiguous(1) else result.nbytes
                    extras, results = epilogue_layouts(node, result.layout)
                    layouts = [data.layout, filters.layout, *extras]
                    yield kernel.offer(layouts, results, cost + costs.traffic(gpu, scalars))

    def lower(self, op: Conv, routine: Routine) -> None:
        (data, weights, *_), result = routine.inputs, routine.outputs[0].type
        geometry, precision = (
            Geometry.of(op, data.type, weights.type),
            precision_of(op, self.machine),
        )
        if self.repack:
            data = _repack(routine, data, precision)
        product = _product(geometry, data.type, weights.type, precision)
        channels, taps = data.type.shape[1] // op.groups, weights.type.shape[2:]
        leader = data.type if product.left is Access.ALONG_ROWS else result
        pixel_axes = [axis for axis in leader.layout.order if axis != 1]

        def factors(group: Expr) -> tuple[Factor, Factor]:
            def pixel(row: Expr, k: Expr) -> Index:
                digits = unflatten(row, [result.shape[axis] for axis in pixel_axes])
                sample, *position = (digits[pixel_axes.index(a)] for a in sorted(pixel_axes))
                *tap, channel = unflatten(k, [*taps, channels])
                seen = tap_index(geometry.windows, position, tap)
                return sample, group * channels + channel, *seen

            def filter(column: Expr, k: Expr) -> Index:
                *tap, channel = unflatten(k, [*taps, channels])
                return group * product.columns + column, channel, *tap

            checked = [axis for axis, pads in enumerate(geometry.pads) if any(pads)]
            return (
                Factor(data, product.rows, product.depth, product.left, pixel, checked),
                Factor(weights, product.columns, product.depth, product.right, filter),
            )

        epilogue = Epilogue(op, routine, ceil_div(product.rows, self.rows), [pixel_axes, [1]])
        destination = Destination(
            epilogue,
            lambda group, row, column: (row, group * product.columns + column),
            along_columns=Strides.of(result).is_contiguous(1),
        )
        self.multiply(routine, product, factors, destination)
        epilogue.finish()


def _channels_last(rank: int) -> Layout:
    return Layout((0, *range(2, rank), 1))


def _product(
    geometry: Geometry, data: TensorType, weights: TensorType, precision: Precision
) -> Product:
    channels = data.shape[1] // geometry.groups
    depth = channels * math.prod(weights.shape[2:])
    left = Access.to(data, 1, channels, precision)
    right = Access.to(weights, 1, channels, precision)
    right = Access.ALONG_DEPTH if right is Access.ALONG_ROWS else right  # one channel, many taps
    sizes = geometry.groups, geometry.pixels, geometry.group_outputs, depth
    return Product(*sizes, precision, left, right)


def _repacked(data: TensorType, precision: Precision) -> TensorType:
    pack = pack_depth(precision)
    shape = replace_at(data.shape, 1, ceil_div(data.shape[1], pack) * pack)
    return TensorType(factor_dtype(precision), shape, _channels_last(data.rank))


def _repack(routine: Routine, data: View, precision: Precision) -> View:
    copy, pack = routine.scratch(_repacked(data.type, precision)), pack_depth(precision)
    batch, channels, *image = copy.type.shape
    checked = [1] * (channels > data.type.shape[1])
    with launch(routine) as code, code.items([batch, *image, channels // pack]) as digits:
        own = pack_along([digits[0], digits[-1] * pack, *digits[1:-1]], 1, pack)
        values = load(code, data, own, constant(0, data.type.dtype), checked)
        store(code, copy, own, converted(values, copy.type.dtype))
    return copy
