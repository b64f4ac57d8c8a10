"""Matrix products with few rows, as dot products.

for each element of the result:   a group of threads
    each member sums every so many vectors of k, straight from global memory
    a tree in shared memory adds the members' sums
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from layoutc.codegen.common.batched_matmul import as_matrices, batch_and_m, transposed
from layoutc.codegen.common.combiners import SUM
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.reduction_groups import ReductionGrid
from layoutc.codegen.cuda.loops.vectors import Accumulators, load, vector_along, vector_width
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ceil_div, unflatten
from layoutc.codegen.tir.formulas import converted
from layoutc.ir import DType, Node, TensorType
from layoutc.ops import IntegerMatMul, MatMul, PrefixMatMul
from layoutc.ops.matmul import MatrixProduct
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaGemv(CudaKernel):
    """Keeps nothing for reuse, and takes any dtype."""

    name = "gemv"
    ops = (MatMul, IntegerMatMul)

    @classmethod
    def candidates(
        cls, op: MatrixProduct, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        gpu, (data, weights, *_), result = options.machine, node.input_types, node.output.type
        grid, _ = _grid(op, data.shape[-1], weights.dtype, result)
        products = result.size * data.shape[-1]
        reading = products * weights.dtype.numpy.itemsize / gpu.l2_rate
        cost = costs.streaming(gpu, data.nbytes, 4 * products, ceil_div(grid.share, 4))
        cost = max(cost, costs.LAUNCH + max(reading, costs.cold(gpu, weights.nbytes)))
        extras, results = epilogue_layouts(node, result.layout)
        b = weights.layout if isinstance(op, PrefixMatMul) else transposed(result.rank)
        yield cls(gpu).offer([data.layout, b, *extras], results, cost)

    def lower(self, op: MatrixProduct, routine: Routine) -> None:
        a, b, groups = as_matrices(routine)
        result, dtype = routine.outputs[0].type, op.dtypes(a.type).accumulator
        grid, width = _grid(op, a.type.shape[-1], b.type.dtype, result)
        batch, m = batch_and_m(b.type, result)
        epilogue = CudaEpilogue(op, routine, groups=groups)
        with launch(routine) as code, grid.groups(code) as group:
            matrix, column, row = unflatten(group.line, [batch, result.shape[-1], m])
            own = Accumulators(code, SUM.accumulator_dtype(dtype, grid.share), 1)
            with group.positions() as position:
                k = position * width
                left = load(code, a, vector_along((matrix, row, k), 2, width))
                right = load(code, b, vector_along((matrix, k, column), 1, width))
                pairs = zip(converted(left, dtype), converted(right, dtype), strict=True)
                own.add([reduce(operator.add, (x * y for x, y in pairs))])
            total = converted(group.all_reduce(own), dtype)
            with group.leader():
                epilogue.store(code, [(matrix, row, column)], total)


def _grid(op: MatrixProduct, k: int, dtype: DType, result: TensorType) -> tuple[ReductionGrid, int]:
    """The groups, and the width of the vectors that they count in."""
    if isinstance(op, PrefixMatMul):  # a cache is read as it lies, with its columns side by side
        return ReductionGrid(result.size, k, is_contiguous=False), 1
    width = vector_width(dtype, k)
    return ReductionGrid(result.size, k // width, is_contiguous=True), width
