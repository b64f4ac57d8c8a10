"""Dense layers whose weights stay in 8 or 4 bits, and are widened to float32 as they are used.

for each block of rows, and panel of columns:   a task
    with one tile of rows: widen each vector in the main loop, so that only its bits are read
    with more: widen the panel once, into the thread's scratch space
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.common.words.problem import WordProblem
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.base import CpuGemm, block_sizes, tile_shapes
from layoutc.codegen.cpu.gemm.epilogue import CpuEpilogue, epilogue_cost
from layoutc.codegen.cpu.gemm.main_loop import MainLoop, PanelProduct
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.kernel.layout_options import unblocked_views
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import UNROLLED, Code, Expr, Index, ceil_div
from layoutc.codegen.tir.view import View
from layoutc.codegen.tir.words import as_words
from layoutc.ir import DType, Layout, Node, TensorType
from layoutc.ops import NarrowMatMul
from layoutc.passes.selection import Candidate

_WIDENING = 4  # instructions, for each vector


@dataclass(frozen=True)
class CpuNarrowDense(CpuGemm):
    """k goes over the blocks that share a scale, their words, and the weights in a word."""

    name = "narrow_dense"
    ops = (NarrowMatMul,)

    @classmethod
    def candidates(
        cls, op: NarrowMatMul, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        problem, machine = WordProblem.of(op, node, 32 // op.bits), options.machine
        kernels = [
            cls(machine, tile_m, tile_n, block_m)
            for tile_m, tile_n in tile_shapes(machine, problem.m, problem.n)
            for block_m in block_sizes(problem.m, tile_m)
            if tile_n <= 4 * machine.lanes  # each vector has a word and a scale in registers
        ]
        extras, results = epilogue_layouts(node, problem.result.layout)
        for kernel in options.shortlist(kernels, lambda x: x._cost(problem), cls.kind):
            weights = problem.panels(kernel.tile_n, "int4" if op.bits == 4 else "")
            scales = Layout(weights.order, weights.blocks[:1])
            cost = kernel._cost(problem) + epilogue_cost(machine, op, node, is_vectorised=True)
            for data in dict.fromkeys(
                [problem.data.layout, *unblocked_views(options, problem.data)]
            ):
                yield kernel.offer([data, weights, *extras[:-2], scales, scales], results, cost)

    def lower(self, op: NarrowMatMul, routine: Routine) -> None:
        problem = WordProblem.of(op, routine, 32 // op.bits)
        epilogue = CpuEpilogue(op, routine, self.machine.lanes, groups=problem.result_axes)
        gemm = self.balanced(problem.m)
        grid = ceil_div(problem.m, gemm.block_m), ceil_div(problem.n, self.tile_n)
        with routine.launch() as code, code.tasks(*grid) as (block, panel):
            loop = MainLoop(gemm, code, routine, problem.m, block)
            for columns in code.spans(problem.n, self.tile_n, first=panel, count=1):
                product = _product(code, problem, routine, columns.start, columns.size)
                if self.tiles_per_block > 1:
                    product = self._widened(code, routine, product)
                for tile in loop.multiply(product):
                    epilogue.store_tile(code, tile.shape, tile.index(columns.start), tile.sums)

    def _widened(self, code: Code, routine: Routine, product: PanelProduct) -> PanelProduct:
        (*outer, per_word), lanes = product.k_extents, self.machine.lanes
        type = TensorType.plain(DType.f32, (*product.k_extents, self.tile_n))
        wide = routine.scratch(type, per_thread=True)
        with code.loops(outer) as k, code.loop(per_word, kind=UNROLLED) as place:
            for column in code.vectors(ceil_div(product.n, lanes) * lanes, lanes):
                wide.store(code, (*k, place, column), product.b([*k, place], column))
        return replace(product, b=lambda k, column: wide[*k, column])

    def _cost(self, problem: WordProblem) -> float:
        machine, m, n, k = self.machine, problem.m, problem.n, problem.channels
        blocks = ceil_div(m, self.block_m)
        widening = blocks * k * n / machine.lanes * _WIDENING / machine.integer_ports
        memory = self.memory_cycles(m, n, 4 * m * k, 4 * problem.k * n)
        work = costs.overlapped(self.compute_cycles(m, n, k) + widening, memory)
        return costs.launch(work, blocks * ceil_div(n, self.tile_n))


def _product(
    code: Code, problem: WordProblem, routine: Routine, first: Expr, n: int
) -> PanelProduct:
    data, levels, *_, scales, offsets = routine.inputs
    rows, per_word = data.merged(problem.result_axes), problem.per_word
    blocks, bits = scales.type.shape[-2], 32 // per_word
    words = problem.words // blocks  # of one block

    def panel(view: View) -> View:
        return problem.filters(view).at((first, 0))

    def weight(k: Index, column: Expr) -> Expr:
        block, word, place = k
        packed = panel(in_words).shifted(column)[0, block * words + word]
        level = packed >> (bits * place).astype("int32") & (1 << bits) - 1
        scale, offset = (panel(x).shifted(column)[0, block] for x in (scales, offsets))
        return level.astype("float32") * scale + offset

    in_words = as_words(code, levels, problem.k_axes[-1])
    return PanelProduct(
        a=lambda row, k: rows[row, (k[0] * words + k[1]) * per_word + k[2]],
        b=weight,
        n=n,
        k_extents=[blocks, words, per_word],
        is_padded=True,
    )
