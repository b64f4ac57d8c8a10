"""Dense layers and batched matrix products."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.batched_matmul import as_matrices, batches_and_rows
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.epilogue import Epilogue, epilogue_cost
from layoutc.codegen.cpu.gemm.main_loop import Gemm, block_sizes, thin_slab, tile_shapes
from layoutc.codegen.cpu.kernel import CpuMenu
from layoutc.codegen.kernel.layout_options import epilogue_layouts
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, ceil_div
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import MatMul
from layoutc.passes.selection import Candidate

_THINNEST_SLAB = 16  # or carrying the sums would cost more than it saves


@dataclass(frozen=True)
class Dense(Gemm):
    name = "dense"
    ops = (MatMul,)

    @classmethod
    def candidates(cls, op: MatMul, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        (data, weights, *_), result = node.input_types, node.output.type
        _, rows = batches_and_rows(weights, result)
        kernels = [
            cls(menu.machine, height, width, block)
            for height, width in tile_shapes(menu.machine, rows, result.shape[-1], True)
            for block in block_sizes(rows, height)
        ]
        for kernel in menu.shortlist(kernels, lambda x: x._cost(data, weights, result), cls.shape):
            yield from kernel._offers(op, node, menu)

    def _offers(self, op: MatMul, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        (data, weights, *_), result = node.input_types, node.output.type
        cost = self._cost(data, weights, result)
        cost += epilogue_cost(menu.machine, op, node, is_vectorised=True)

        plain, last = result.layout, result.rank - 1
        # Weights that are read once come from memory fastest in many streams: one to a vector.
        width = self.machine.lanes if self.block == self.rows else self.columns
        panels = Layout((*range(last - 1), last, last - 1), ((last, width),))
        transposed = Layout(panels.order)
        extras, results = epilogue_layouts(node, plain)
        views = [view.layout for view in menu.views if view.shape == data.shape]
        for left in dict.fromkeys([plain, transposed, *(x for x in views if not x.blocks)]):
            left_penalty = 1.0 if Strides.of(data.with_layout(left)).is_contiguous(last) else 1.1
            yield self.offer([left, panels, *extras], results, cost * left_penalty)
            if node.inputs[1].constant is None:
                yield self.offer([left, plain, *extras], results, cost * left_penalty * 1.1)

    def lower(self, op: MatMul, routine: Routine) -> None:
        data, weights, groups = as_matrices(routine)
        shape = routine.outputs[0].type.shape
        batches, rows = batches_and_rows(weights.type, routine.outputs[0].type)
        epilogue = Epilogue(op, routine, self.machine.lanes, groups=groups)

        grid = batches, ceil_div(rows, self.block), ceil_div(shape[-1], self.columns)
        with routine.launch() as code, code.tasks(*grid) as (batch, block, panel):
            for columns in code.spans(shape[-1], self.columns, first=panel, count=1):
                operands = data.at((batch, 0, 0)), weights.at((batch, 0, columns.start))
                sums = self._block(code, routine, rows, block, columns.size, *operands)
                for row, column, total in sums:
                    epilogue.store(code, (batch, row, columns.start + column), total)

    def _block(
        self,
        code: Code,
        routine: Routine,
        rows: int,
        block: Expr,
        columns: int,
        data: View,
        panel: View,
    ) -> Iterator[tuple[Expr, Expr, Expr]]:
        is_packed = bool(panel.type.layout.blocks)
        is_sliced = not is_packed and self._takes_thin_slabs(panel.type)
        return self.multiply_block(
            code,
            routine,
            rows,
            block,
            columns,
            [data.type.shape[-1]],
            left=lambda row, at: data[0, row, at[0]],
            right=lambda at, column: panel[0, at[0], column],
            # With one tile to a panel, the processor's own prefetcher streams the weights best.
            panel=panel if (is_packed and self.block > self.rows) or is_sliced else None,
            is_padded=is_packed,
            pitch=panel.type.shape[-1] if is_sliced else None,
        )

    def _takes_thin_slabs(self, weights: TensorType) -> bool:
        """Whether a matrix that is not packed would otherwise come from memory for every tile."""
        depth, columns = weights.shape[-2:]
        is_large = depth * columns * weights.dtype.numpy.itemsize > self.machine.l2_bytes
        return is_large and self.block > self.rows and thin_slab(depth) >= _THINNEST_SLAB

    def _cost(self, data: TensorType, weights: TensorType, result: TensorType) -> float:
        (batches, rows), (depth, columns) = batches_and_rows(weights, result), weights.shape[-2:]
        itemsize = data.dtype.numpy.itemsize
        memory = self.streaming(rows, columns, rows * depth * itemsize, depth * columns * itemsize)
        if self.block == self.rows:
            memory *= 1 + self.machine.lanes / self.columns / 2  # more streams hide more latency
        tasks = batches * ceil_div(rows, self.block) * ceil_div(columns, self.columns)
        work = costs.overlapped(self.arithmetic(rows, columns, depth), memory)
        return costs.launch(batches * work, tasks)
