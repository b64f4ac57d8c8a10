"""Dense layers and batched matrix products."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add

from layoutc.codegen.common.batched_matmul import as_matrices, batches_and_rows
from layoutc.codegen.common.combiners import SUM
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.epilogue import Epilogue, epilogue_bytes
from layoutc.codegen.cuda.gemm.main_loop import Destination, Gemm, Product, precision_of
from layoutc.codegen.cuda.gemm.operand import Access, Factor
from layoutc.codegen.cuda.gemm.warp_tile import pack_depth
from layoutc.codegen.cuda.gpu import CudaKernel, CudaMenu, Precision
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.reduction_groups import Teams
from layoutc.codegen.cuda.loops.vectors import load, pack_along, pack_width
from layoutc.codegen.kernel.layout_options import epilogue_layouts
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div, unflatten
from layoutc.codegen.tir.formulas import converted
from layoutc.ir import DType, Layout, Node, TensorType
from layoutc.ops import MatMul
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Dense(Gemm):
    name = "dense"
    ops = (MatMul,)

    @classmethod
    def candidates(cls, op: MatMul, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        gpu, (data, weights, *_), result = menu.machine, node.input_types, node.output.type
        if op.sum_dtype(data) is not DType.f32:
            return
        precision, transposed = precision_of(op, gpu), _transposed(result.rank)
        rights = [transposed, weights.layout]
        if node.inputs[1].constant is not None:
            rights = [Layout(transposed.order, ((result.rank - 2, pack_depth(precision)),))]
        views = [x.layout for x in menu.views if x.shape == data.shape and not x.layout.blocks]
        memory = costs.cold(gpu, weights.nbytes)
        memory += costs.traffic(gpu, data.nbytes + epilogue_bytes(node))
        extras, results = epilogue_layouts(node, result.layout)
        for left in dict.fromkeys([data.layout, transposed, *views]):
            for right in rights:
                factors = data.with_layout(left), weights.with_layout(right)
                product = _product(*factors, result, precision)
                kernel = cls.best(gpu, product)
                cost = kernel.product_cost(product, memory)
                yield kernel.offer([left, right, *extras], results, cost)

    def lower(self, op: MatMul, routine: Routine) -> None:
        data, weights, groups = as_matrices(routine)
        precision = precision_of(op, self.machine)
        product = _product(data.type, weights.type, routine.outputs[0].type, precision)

        def factors(batch: Expr) -> tuple[Factor, Factor]:
            rows, columns, depth = product.rows, product.columns, product.depth
            return (
                Factor(data, rows, depth, product.left, lambda row, k: (batch, row, k)),
                Factor(
                    weights, columns, depth, product.right, lambda column, k: (batch, k, column)
                ),
            )

        destination = Destination(Epilogue(op, routine, groups=groups), lambda *index: index)
        self.multiply(routine, product, factors, destination)


@dataclass(frozen=True)
class Dot(CudaKernel):
    """A team of threads for each sum. It suits a few rows, and takes any dtype."""

    name = "dot"
    ops = (MatMul,)

    @classmethod
    def candidates(cls, op: MatMul, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        gpu, (data, weights, *_), result = menu.machine, node.input_types, node.output.type
        teams, _ = _teams(weights, result)
        products = result.size * data.shape[-1]
        reading = products * weights.dtype.numpy.itemsize / gpu.l2_rate
        cost = costs.streaming(gpu, data.nbytes, 4 * products, ceil_div(teams.share, 4))
        cost = max(cost, costs.LAUNCH + max(reading, costs.cold(gpu, weights.nbytes)))
        extras, results = epilogue_layouts(node, result.layout)
        yield cls(gpu).offer([data.layout, _transposed(result.rank), *extras], results, cost)

    def lower(self, op: MatMul, routine: Routine) -> None:
        (data, weights, groups), result = as_matrices(routine), routine.outputs[0].type
        (teams, width), dtype = _teams(weights.type, result), op.sum_dtype(data.type)
        epilogue = Epilogue(op, routine, groups=groups)
        batches, rows = batches_and_rows(weights.type, result)
        with launch(routine) as code, teams.assembled(code) as team:
            batch, column, row = unflatten(team.line, [batches, result.shape[-1], rows])
            with team.summing(SUM.accumulator_dtype(dtype, teams.share), 1) as tally:
                k = tally.position * width
                left = converted(load(code, data, pack_along((batch, row, k), 2, width)), dtype)
                right = load(code, weights, pack_along((batch, k, column), 1, width))
                pairs = zip(left, converted(right, dtype), strict=True)
                tally.add([reduce(add, (a * b for a, b in pairs))])
            with team.leader():
                epilogue.store(code, [(batch, row, column)], converted(tally.totals, dtype))


def _teams(weights: TensorType, result: TensorType) -> tuple[Teams, int]:
    """The teams, and the width of the packs that they count in."""
    width = pack_width(weights.dtype, weights.shape[-2])
    return Teams(result.size, weights.shape[-2] // width, is_along=True), width


def _transposed(rank: int) -> Layout:
    return Layout((*range(rank - 2), rank - 1, rank - 2))


def _product(
    data: TensorType, weights: TensorType, result: TensorType, precision: Precision
) -> Product:
    (depth, columns), last = weights.shape[-2:], result.rank - 1
    # A constant's last pack is filled up with zeros, so it too can be read whole.
    block = weights.layout.block(last - 1)
    left = Access.to(data, last, depth, precision)
    right = Access.to(weights, last - 1, ceil_div(depth, block) * block, precision)
    return Product(*batches_and_rows(weights, result), columns, depth, precision, left, right)
