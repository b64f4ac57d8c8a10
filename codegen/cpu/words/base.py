"""Convs and dense layers of narrow operands, as a GEMM over words.

copy the data, padded, widened or rounded, with its channels last   unless it lies so already
for each block of rows, group, and panel of filters:                a task
    the main loop, with k over taps and words
    the epilogue
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.common.words.problem import WordProblem
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.base import CpuGemm, block_sizes
from layoutc.codegen.cpu.gemm.epilogue import CpuEpilogue, epilogue_cost
from layoutc.codegen.cpu.gemm.main_loop import PanelProduct
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.loops.padding import copy_padded
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.cpu.words.dots import DotProduct
from layoutc.codegen.cpu.words.main_loop import SparseStepsOf, WordLoop, word_cycles, word_tiles
from layoutc.codegen.kernel.layout_options import unblocked_views
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.codegen.tir.words import WORD_BYTES, as_words
from layoutc.ir import Node, TensorType
from layoutc.ops import Contraction, Window
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CpuWordGemm(CpuGemm):
    """A subclass names the instruction, and what it wants of both operands."""

    instruction: ClassVar[type[DotProduct]]
    weight_storage: ClassVar[str] = ""

    @property
    def dot(self) -> DotProduct:
        return self.instruction(self.machine)

    @abstractmethod
    def packed(self, problem: WordProblem) -> TensorType:
        """The data as the instruction reads it."""

    def prepared(self, candidate: Candidate, node: Node) -> Candidate:
        """With whatever the weights go through first."""
        return candidate

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        assert isinstance(node.op, Contraction)
        problem = WordProblem.of(node.op, node, cls.instruction.per_word)
        return node.inputs[1].constant is not None and problem.has_whole_words

    @classmethod
    def candidates(
        cls, op: Contraction, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        yield from cls._cheapest(op, node, options, cls.instruction(options.machine))

    @classmethod
    def _cheapest(
        cls, op: Contraction, node: Node, options: CpuLayoutOptions, dot: DotProduct, *fields: Any
    ) -> Iterator[Candidate]:
        problem = WordProblem.of(op, node, dot.per_word)
        gathers_rows = any(window != Window() for window in problem.windows)
        kernels = [
            cls(options.machine, tile_m, tile_n, block_m, *fields)
            for tile_m, tile_n in word_tiles(dot, problem.m, problem.n, gathers_rows)
            for block_m in block_sizes(problem.m, tile_m)
        ]
        for kernel in options.shortlist(kernels, lambda x: x._cost(problem, node), cls.kind):
            yield from kernel._offers(problem, node, options)

    def sources(self, problem: WordProblem, options: CpuLayoutOptions) -> list[TensorType]:
        if problem.windows:
            return options.types(problem.data)
        layouts = dict.fromkeys([problem.data.layout, *unblocked_views(options, problem.data)])
        return list(map(problem.data.with_layout, layouts))

    def results(self, problem: WordProblem, options: CpuLayoutOptions) -> list[TensorType]:
        return options.types(problem.result) if problem.windows else [problem.result]

    def _offers(
        self, problem: WordProblem, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        product, machine = self._cost(problem, node), self.machine
        weights = problem.panels(self._panel_width(problem), self.weight_storage)
        for data in self.sources(problem, options):
            reading = product + self._packing_cost(problem, data)
            for result in self.results(problem, options):
                has_vectors = Strides.of(result).is_contiguous(problem.channel_axis)
                writing = epilogue_cost(machine, problem.op, node, has_vectors)
                writing += costs.traffic(machine, result.nbytes - problem.result.nbytes) / 2
                writing *= 1.1 if result.layout.blocks else 1  # a block is less than a cache line
                extras, results = epilogue_layouts(node, result.layout)
                offer = self.offer([data.layout, weights, *extras], results, reading + writing)
                yield self.prepared(offer, node)

    def lower(self, op: Contraction, routine: Routine) -> None:
        problem = WordProblem.of(op, routine, self.dot.per_word)
        (data, sparse), gemm = self.operands(problem, routine), self.balanced(problem.m)
        epilogue = CpuEpilogue(op, routine, self.machine.lanes, groups=problem.result_axes)
        grid = ceil_div(problem.m, gemm.block_m), problem.groups, ceil_div(problem.n, self.tile_n)
        with routine.launch() as code, code.tasks(*grid) as (block, group, panel):
            a = problem.patches(as_words(code, data, problem.channel_axis))
            b = problem.filters(as_words(code, routine.inputs[1], problem.k_axes[-1]))
            loop = WordLoop(gemm, self.dot, code, routine, problem.m, block)
            loop.sparse = partial(sparse, code, panel) if sparse else None
            for columns in code.spans(problem.n, self.tile_n, first=panel, count=1):
                first = group * problem.n + columns.start
                filters = b.at([first] + [0] * len(problem.k_axes))
                product = self._product(problem, a, filters, group, columns.size)
                ahead = loop.prefetch_of(filters.shifted(problem.k * self.tile_n), problem.k)
                for tile in loop.multiply(product, [ahead] * (gemm.tiles_per_block != 1)):
                    epilogue.store_tile(code, tile.shape, tile.index(first), tile.sums)

    def operands(self, problem: WordProblem, routine: Routine) -> tuple[View, SparseStepsOf | None]:
        """The data, after any launches that prepare it, and the steps that outliers add."""
        data, packed = routine.inputs[0], self.packed(problem)
        if self._reads_in_place(problem, data.type):
            return data, None
        copy = routine.scratch(packed)
        with routine.launch() as code:
            wide = replace(self.machine, lanes=self.machine.lanes * problem.per_word)
            copy_padded(code, wide, data, copy, problem.pads, problem.padding)
        return copy, None

    def _product(
        self, problem: WordProblem, a: View, filters: View, group: Expr, n: int
    ) -> PanelProduct:
        return PanelProduct(
            a=lambda row, k: a[row, *k[:-1], group * problem.words + k[-1]],
            b=lambda k, column: filters.shifted(column)[0, *k],
            n=n,
            k_extents=[*problem.taps, problem.words],
            is_padded=self._panel_width(problem) == self.tile_n,
        )

    def _panel_width(self, problem: WordProblem) -> int:
        """A panel never spans two groups."""
        return self.tile_n if problem.groups == 1 or problem.n % self.tile_n == 0 else problem.n

    def _reads_in_place(self, problem: WordProblem, data: TensorType) -> bool:
        packed = self.packed(problem)
        return packed.shape == data.shape and problem.has_words(data, packed)

    def _packing_cost(self, problem: WordProblem, data: TensorType) -> float:
        if self._reads_in_place(problem, data):
            return 0
        packed, block = self.packed(problem), data.layout.block(problem.channel_axis)
        per_element = 2 / (self.machine.lanes * problem.per_word)
        if block > 1 or not Strides.of(data).is_contiguous(problem.channel_axis):
            per_element = costs.SCATTER
        moving = costs.traffic(self.machine, data.nbytes + packed.nbytes)
        return costs.LAUNCH + costs.overlapped(packed.size * per_element, moving)

    def _cycles(self, problem: WordProblem, node: Node) -> float:
        """Of one group's product."""
        return word_cycles(self, self.dot, problem.m, problem.n, problem.k)

    def _cost(self, problem: WordProblem, node: Node) -> float:
        m, n, k = problem.m, problem.n, problem.k
        a_bytes = min(problem.data.size // problem.groups // problem.per_word, m * k) * WORD_BYTES
        memory = self.memory_cycles(m, n, a_bytes, n * k * WORD_BYTES)
        work = problem.groups * costs.overlapped(self._cycles(problem, node), memory)
        tasks = problem.groups * ceil_div(m, self.block_m) * ceil_div(n, self.tile_n)
        return costs.launch(work, tasks)
