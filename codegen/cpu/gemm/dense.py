"""Dense layers and batched matrix products.

    for each matrix of the batch, block of rows and panel of columns:   a task
        the GEMM's main loop, and then the epilogue

A constant B is packed in panels. A computed one may also be read where it lies.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.batched_matmul import as_matrices, batch_and_m, transposed
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.base import CpuGemm, block_sizes, tile_shapes
from layoutc.codegen.cpu.gemm.epilogue import CpuEpilogue, epilogue_cost
from layoutc.codegen.cpu.gemm.main_loop import MainLoop, PanelProduct, SumLoop, unpacked_k_block
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.kernel.layout_options import unblocked_views
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ceil_div
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ir.sizes import is_fixed
from layoutc.ops import MatMul
from layoutc.passes.selection import Candidate

_THINNEST_K_BLOCK = 16  # or carrying the sums would cost more than it saves


@dataclass(frozen=True)
class CpuDense(CpuGemm):
    """A is the data, in any order of axes, and B the weights."""

    name = "dense"
    ops = (MatMul,)

    @classmethod
    def candidates(cls, op: MatMul, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        weights, result = node.input_types[1], node.output.type
        _, m = batch_and_m(weights, result)
        kernels = [
            cls(options.machine, tile_m, tile_n, block_m)
            for tile_m, tile_n in tile_shapes(options.machine, m, result.shape[-1])
            for block_m in block_sizes(m, tile_m)
        ]
        for kernel in options.shortlist(kernels, lambda x: x._cost(weights, result), cls.kind):
            yield from kernel._offers(op, node, options)

    def _offers(self, op: MatMul, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        (data, weights, *_), result = node.input_types, node.output.type
        cost = self._cost(weights, result)
        cost += epilogue_cost(options.machine, op, node, is_vectorised=True)

        plain, column_major, n_axis = result.layout, transposed(result.rank), result.rank - 1
        # Weights that are read once come from memory fastest in many streams: one to a vector.
        width = self.machine.lanes if self.tiles_per_block == 1 else self.tile_n
        panels = Layout(column_major.order, ((n_axis, width),))
        extras, results = epilogue_layouts(node, plain)
        for a in dict.fromkeys([plain, column_major, *unblocked_views(options, data)]):
            is_row_major = Strides.of(data.with_layout(a)).is_contiguous(n_axis)
            own = cost * (1.0 if is_row_major else 1.1)
            yield self.offer([a, panels, *extras], results, own)
            if node.inputs[1].constant is None:
                yield self.offer([a, plain, *extras], results, own * 1.1)

    def lower(self, op: MatMul, routine: Routine) -> None:
        a, b, groups = as_matrices(routine)
        result = routine.outputs[0].type
        (batch, m), n = batch_and_m(b.type, result), result.shape[-1]
        epilogue = CpuEpilogue(op, routine, self.machine.lanes, groups=groups)

        gemm = self.balanced(m)
        grid = batch, ceil_div(m, gemm.block_m), ceil_div(n, self.tile_n)
        edges = self.machine.lanes, 4
        with routine.launch() as code, code.tasks(*grid) as (matrix, block, panel):
            loop = MainLoop(gemm, code, routine, m, block)
            for columns in code.spans(n, self.tile_n, first=panel, count=1, edges=edges):
                operands = a.at((matrix, 0, 0)), b.at((matrix, 0, columns.start))
                for tile in self._multiply(loop, *operands, columns.size):
                    index = tile.index(columns.start, matrix)
                    epilogue.store_tile(code, tile.shape, index, tile.sums)

    def _multiply(self, loop: MainLoop, a: View, panel: View, n: int) -> SumLoop:
        is_packed = bool(panel.type.layout.blocks)
        product = PanelProduct(
            a=lambda row, k: a[0, row, *k],
            b=lambda k, column: panel[0, *k, column],
            n=n,
            k_extents=[a.type.shape[-1]],
            is_padded=is_packed and is_fixed(panel.type.shape[-1]),
        )
        # With one tile to a panel, the processor's own prefetcher streams the weights best.
        if self.tiles_per_block == 1 or not is_fixed(*panel.type.shape[-2:], product.k):
            return loop.multiply(product)
        if is_packed:
            return loop.multiply_packed(product, panel)
        if self._needs_k_blocks(panel.type):
            return loop.multiply_unpacked(product, panel)
        return loop.multiply(product)

    def _needs_k_blocks(self, weights: TensorType) -> bool:
        """Whether a matrix that is not packed would otherwise come from memory for every tile."""
        k, n = weights.shape[-2:]
        is_large = k * n * weights.dtype.numpy.itemsize > self.machine.l2_bytes
        return is_large and unpacked_k_block(k) >= _THINNEST_K_BLOCK

    def _cost(self, weights: TensorType, result: TensorType) -> float:
        (batch, m), (k, n) = batch_and_m(weights, result), weights.shape[-2:]
        itemsize = weights.dtype.numpy.itemsize
        memory = self.memory_cycles(m, n, m * k * itemsize, k * n * itemsize)
        if self.tiles_per_block == 1:
            memory *= 1 + self.machine.lanes / self.tile_n / 2  # more streams hide more latency
        tasks = batch * ceil_div(m, self.block_m) * ceil_div(n, self.tile_n)
        work = costs.overlapped(self.compute_cycles(m, n, k), memory)
        return costs.launch(batch * work, tasks)
