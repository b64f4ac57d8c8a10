"""Attention, a block of queries at a time, so that its scores never leave the core's cache.

for each matrix of the batch, and block of queries:   a task
    scores = epilogue(queries × keys)                 into the thread's scratch space
    the softmax of each row, in place
    result = scores × values
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from tvm import tirx

from layoutc.codegen.common.batched_matmul import transposed
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.dense import CpuDense
from layoutc.codegen.cpu.gemm.main_loop import MainLoop, PanelProduct
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.kernels.reduction import SOFTMAX_CYCLES, softmax_of_row
from layoutc.codegen.cpu.machine import odd_lines
from layoutc.codegen.kernel.layout_options import unblocked_views
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, ceil_div, index
from layoutc.codegen.tir.formulas import lower_formula, operation_count
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Graph, Layout, Node, Op, TensorType
from layoutc.ir.sizes import highest, is_fixed
from layoutc.ops import Attention
from layoutc.passes.selection import Candidate, Choices, Match
from layoutc.passes.selection.attention import attention_at

_BLOCK_M = 24  # a multiple of every tile's rows


def match_attention(node: Node, graph: Graph, choices: Choices) -> Iterator[Match]:
    if (match := attention_at(node, graph)) and _is_plain(match.op):
        yield match


@dataclass(frozen=True)
class CpuAttention(CpuKernel):
    """The keys come in panels. Queries and values are read where they lie."""

    name = "attention"
    ops = (Attention,)
    match = staticmethod(match_attention)

    @classmethod
    def candidates(
        cls, op: Attention, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        if not _is_plain(op):
            return
        kernel, (queries, keys, values, *extras) = cls(options.machine), node.input_types
        result, last = node.output.type, node.output.type.rank - 1
        panels = Layout(transposed(last + 1).order, ((last, kernel._gemm(keys.shape[-1]).tile_n),))
        cost, masks = kernel._cost(op, node), [extra.layout for extra in extras]

        def with_whole_rows(type: TensorType) -> list[Layout]:
            layouts = dict.fromkeys([type.layout, *unblocked_views(options, type)])
            return [x for x in layouts if x.order[-1] == last]

        # With the heads inside the rows, the reshape that joins them moves nothing.
        results = [result.layout, *[Layout((0, 2, 1, 3))] * (result.rank == 4)]
        for a in with_whole_rows(queries):
            for b in with_whole_rows(values):
                yield from (kernel.offer([a, panels, b, *masks], [x], cost) for x in results)

    def lower(self, op: Attention, routine: Routine) -> None:
        (*batch, m, width), n = routine.outputs[0].type.shape, routine.inputs[1].type.shape[-1]
        axes = [range(len(batch)), [len(batch)], [len(batch) + 1]]
        queries, keys, values, *extras, result = (
            view.stretched((*batch, *view.type.shape[-2:])).merged(axes)
            for view in (*routine.inputs, *routine.outputs)
        )
        pitch = odd_lines(highest(n))
        scores = routine.scratch(TensorType.plain(DType.f32, (1, _BLOCK_M, pitch)), per_thread=True)
        first = self._gemm(keys.type.layout.block(len(batch) + 1))

        grid = math.prod(batch), ceil_div(m, _BLOCK_M)
        with routine.launch() as code, code.tasks(*grid) as (matrix, block):
            own = scores.shifted(-block * _BLOCK_M * pitch)  # by the rows of the whole matrix
            a, b = queries.at((matrix, 0, 0)), keys.at((matrix, 0, 0))
            loop = MainLoop(first, code, routine, m, block)
            for row, column, total in self._product(code, loop, first, a, b):
                masks = [extra[matrix, row, column] for extra in extras]
                own.store(code, (0, row, column), lower_formula(code, op.epilogue, [total, *masks]))

            with code.loop(tirx.min(index(m) - block * _BLOCK_M, _BLOCK_M)) as row:
                softmax_of_row(code, self.machine, scores.at((0, row, 0)), n)

            second = self._gemm(highest(width))
            loop, b = MainLoop(second, code, routine, m, block), values.at((matrix, 0, 0))
            for row, column, total in self._product(code, loop, second, own, b):
                result.store(code, (matrix, row, column), total)

    def _product(
        self, code: Code, loop: MainLoop, gemm: CpuDense, a: View, b: View
    ) -> Iterator[tuple[Expr, Expr, Expr]]:
        """The block's rows of A, times each panel of B."""
        k, n = b.type.shape[-2:]
        for columns in code.spans(n, gemm.tile_n, edges=(self.machine.lanes, 4)):
            panel = b.at((0, 0, columns.start))
            product = PanelProduct(
                a=lambda row, at: a[0, row, *at],
                b=partial(_element, panel),
                n=columns.size,
                k_extents=[k],
                is_padded=bool(b.type.layout.blocks) and is_fixed(n),
            )
            for tile in loop.multiply(product):
                for row, column, total in tile.elements(code, self.machine.lanes):
                    yield row, columns.start + column, total

    def _gemm(self, n: int) -> CpuDense:
        """The largest tile that leaves a quarter of the registers for the operands."""
        machine = self.machine
        vectors = min(ceil_div(n, machine.lanes), machine.registers // 8)
        rows = min(machine.registers * 3 // 4 // vectors, 12)
        return CpuDense(machine, rows, vectors * machine.lanes, _BLOCK_M)

    def _cost(self, op: Attention, node: Node) -> float:
        machine, (*batch, m, width) = self.machine, node.output.shape
        k, n = node.inputs[1].shape[-2:]
        work = self._gemm(n).compute_cycles(m, n, k) + self._gemm(width).compute_cycles(m, width, n)
        per_vector = SOFTMAX_CYCLES + operation_count(op.epilogue) / machine.vector_ports
        work += m * costs.vector_count(machine, n) * per_vector
        memory = costs.traffic(machine, sum(x.nbytes for x in (*node.input_types, *node.types)))
        count = math.prod(batch)
        return costs.launch(costs.overlapped(count * work, memory), count * ceil_div(m, _BLOCK_M))


def _is_plain(op: Op) -> bool:
    return isinstance(op, Attention) and op == Attention(op.epilogue)


def _element(panel: View, k: Index, column: Expr) -> Expr:
    return panel[0, *k, column]
