"""Attention with an online softmax, and vectors that lie across the queries.

    for each matrix of the batch, and block of queries:   a task
        for each block of keys:
            scoresᵀ = epilogue(keysᵀ × queriesᵀ)          into the thread's scratch space
            raise each query's maximum, and rescale its total and its result to that
            resultᵀ += valuesᵀ × exp(scoresᵀ - maximum)
        divide by the totals

Keys and values are broadcast from where they lie, and no sum or maximum crosses the lanes.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from layoutc.codegen.common.combiners import LONGEST_FLOAT32_SUM
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.dense import CpuDense
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.layout_options import unblocked_views
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, Span, ceil_div, index
from layoutc.codegen.tir.formulas import constant, lower_formula, operation_count
from layoutc.codegen.tir.polynomials import flushing_exp
from layoutc.codegen.tir.view import View
from layoutc.ir import Arg, Call, DType, Formula, Graph, Layout, Literal, Node, Op, TensorType
from layoutc.ir.sizes import highest, is_fixed
from layoutc.ops import Attention
from layoutc.passes.selection import Candidate, Choices, Match
from layoutc.passes.selection.attention import attention_at

_TILES_PER_KEY_BLOCK = 12
_SOFTMAX_OPERATIONS = 16
_LARGEST_DIVISOR = 1024
_ZERO, _LOWEST = (constant(x, DType.f32) for x in (0, float(np.finfo(np.float32).min)))


@dataclass(frozen=True)
class CpuFlashAttention(CpuKernel):
    """A register tile is `tile_m` keys, or columns of the values, by `tile_n` queries."""

    name = "flash_attention"
    ops = (Attention,)

    tile_m: int
    tile_n: int

    @classmethod
    def match(cls, node: Node, graph: Graph, choices: Choices) -> Iterator[Match]:
        if (match := attention_at(node, graph)) and _is_taken(match.op):
            yield match

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        """Each block of keys adds one term to a float32 sum."""
        queries, keys, values, *_ = node.input_types
        is_short = highest(keys.shape[-1]) <= LONGEST_FLOAT32_SUM * _TILES_PER_KEY_BLOCK
        return _is_taken(node.op) and is_short and is_fixed(queries.shape[-1], values.shape[-1])

    @classmethod
    def candidates(
        cls, op: Attention, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        machine, result = options.machine, node.output.type
        kernels = [
            cls(machine, min(machine.registers * 3 // 4 // vectors, 12), vectors * machine.lanes)
            for vectors in range(1, machine.registers // 8 + 1)
        ]
        queries, keys, values = (
            dict.fromkeys([type.layout, *unblocked_views(options, type)])
            for type in node.input_types[:3]
        )
        masks = [type.layout for type in node.input_types[3:]]
        # With the heads inside the rows, the reshape that joins them moves nothing.
        results = [result.layout, *[Layout((0, 2, 1, 3))] * (result.rank == 4)]
        for kernel in options.shortlist(kernels, lambda x: x._cost(op, node), lambda x: x.tile_n):
            cost = kernel._cost(op, node)
            for *operands, layout in itertools.product(queries, keys, values, results):
                yield kernel.offer([*operands, *masks], [layout], cost)

    def lower(self, op: Attention, routine: Routine) -> None:
        *batch, m, _ = routine.outputs[0].type.shape
        axes = [range(len(batch)), [len(batch)], [len(batch) + 1]]
        matrices = [
            view.stretched((*batch, *view.type.shape[-2:])).merged(axes)
            for view in (*routine.inputs, *routine.outputs)
        ]
        grid, lanes = (math.prod(batch), ceil_div(m, self.tile_n)), self.machine.lanes
        with routine.launch() as code, code.tasks(*grid) as (matrix, block):
            operands = [view.within(matrix) for view in matrices]
            # A last block has only as many vectors as it needs, if that is known.
            blocks = code.spans(ceil_div(m, lanes) * lanes, self.tile_n, first=block, count=1)
            for queries in blocks if is_fixed(m) else [Span(block * self.tile_n, self.tile_n)]:
                _QueryBlock(self, op, code, routine, operands, queries).compute()

    def _cost(self, op: Attention, node: Node) -> float:
        machine, (*batch, m, width) = self.machine, node.output.shape
        (k, n), vectors = node.inputs[1].shape[-2:], ceil_div(m, machine.lanes)
        gemm, padded = CpuDense(machine, self.tile_m, self.tile_n, 0), vectors * machine.lanes
        work = gemm.compute_cycles(n, padded, k) + gemm.compute_cycles(width, padded, n)
        operations = _SOFTMAX_OPERATIONS + operation_count(op.epilogue)
        gathers = sum(mask.shape[-2] > 1 for mask in node.input_types[3:]) * machine.lanes
        work += n * vectors * (operations / machine.vector_ports + gathers * costs.SCATTER)
        work += m * (k + width) * costs.SCATTER
        memory = costs.traffic(machine, sum(x.nbytes for x in (*node.input_types, *node.types)))
        count = math.prod(batch)
        return costs.launch(
            costs.overlapped(count * work, memory), count * ceil_div(m, self.tile_n)
        )


class _QueryBlock:
    """Writes one task. Lanes past the last query repeat it, and are not stored."""

    def __init__(
        self,
        kernel: CpuFlashAttention,
        op: Attention,
        code: Code,
        routine: Routine,
        operands: Sequence[View],
        queries: Span,
    ) -> None:
        self._op, self._code, self._span = op, code, queries
        self._lanes, self._tile_m = kernel.machine.lanes, kernel.tile_m
        self._queries, self._keys, self._values, *self._masks, self._result = operands
        self._k, self._n = self._queries.type.shape[-1], self._keys.type.shape[-1]
        self._m, self._width = self._result.type.shape[-2:]

        def scratch(*rows: int) -> View:
            type = TensorType.plain(DType.f32, (*rows, queries.size))
            return routine.scratch(type, per_thread=True)

        self._transposed, self._sums = scratch(self._k), scratch(self._width)
        self._scores = scratch(_TILES_PER_KEY_BLOCK * self._tile_m)
        self._maxima, self._totals, self._rescaling = scratch(), scratch(), scratch()

    def compute(self) -> None:
        code, step = self._code, _TILES_PER_KEY_BLOCK * self._tile_m
        self._start()
        with code.loop(ceil_div(self._n, step)) as block:
            first = block * step
            count = code.let(tirx.min(index(self._n) - first, index(step)))
            for keys in code.spans(
                self._n,
                self._tile_m,
                first=block * _TILES_PER_KEY_BLOCK,
                count=_TILES_PER_KEY_BLOCK,
                edges=(),
            ):
                self._score(keys, first)
            self._exponentiate(count)
            for columns in code.spans(self._width, self._tile_m):
                self._add_values(columns, first, count)
        self._finish()

    def _query(self, lane: Expr) -> Expr:
        return tirx.min(index(self._span.start + lane), index(self._m - 1))

    def _lanes_of_block(self) -> Iterator[Expr]:
        return self._code.vectors(self._span.size, self._lanes)

    def _start(self) -> None:
        code = self._code
        with code.loop(self._k) as k:
            for lane in self._lanes_of_block():
                self._transposed.store(code, (k, lane), self._queries[self._query(lane), k])
        with code.loop(self._width) as column:
            for lane in self._lanes_of_block():
                self._sums.store(code, (column, lane), _ZERO)
        for lane in self._lanes_of_block():
            # A finite start keeps a block whose keys are all masked from giving NaN.
            self._maxima.store(code, [lane], _LOWEST)
            self._totals.store(code, [lane], _ZERO)

    def _score(self, keys: Span, first: Expr) -> None:
        def term(row: Expr, lane: Expr, k: Index) -> Expr:
            return self._keys[*k, keys.start + row] * self._transposed[*k, lane]

        code, shape = self._code, (keys.size, self._span.size)
        sums = reduce_tile(code, shape, self._lanes, [self._k], term)
        for row, lane in code.tile(*shape, self._lanes):
            masks = [mask[self._query(lane), keys.start + row] for mask in self._masks]
            score = lower_formula(code, _by_products(self._op.epilogue), [sums(row, lane), *masks])
            self._scores.store(code, (keys.start - first + row, lane), score)

    def _exponentiate(self, count: Expr) -> None:
        """A NaN passes the maxima by, and ends in the total."""
        code = self._code
        largest, total = (code.local([self._span.size], "float32") for _ in range(2))

        def relative(score: Expr, lane: Expr) -> Expr:
            return code.let(flushing_exp(code.let(score - largest[lane]), code.let))

        for lane in self._lanes_of_block():
            code.store(largest, [lane], self._maxima[[lane]])
            code.store(total, [lane], _ZERO)
        with code.loop(count) as key:
            for lane in self._lanes_of_block():
                score, known = self._scores[key, lane], largest[lane]
                code.store(largest, [lane], tirx.Select(score > known, score, known))
        with code.loop(count) as key:
            for lane in self._lanes_of_block():
                weight = relative(self._scores[key, lane], lane)
                self._scores.store(code, (key, lane), weight)
                code.store(total, [lane], total[lane] + weight)
        for lane in self._lanes_of_block():
            factor = relative(self._maxima[[lane]], lane)
            self._rescaling.store(code, [lane], factor)
            self._maxima.store(code, [lane], largest[lane])
            self._totals.store(code, [lane], self._totals[[lane]] * factor + total[lane])

    def _add_values(self, columns: Span, first: Expr, count: Expr) -> None:
        code, shape = self._code, (columns.size, self._span.size)
        sums = View.local(code, TensorType.plain(DType.f32, shape))
        for at in code.tile(*shape, self._lanes):
            sums.store(code, at, _ZERO)
        with code.loop(count) as key:
            for row, lane in code.tile(*shape, self._lanes):
                term = self._values[first + key, columns.start + row] * self._scores[key, lane]
                sums.store(code, (row, lane), term + sums[row, lane])
        for row, lane in code.tile(*shape, self._lanes):
            at = columns.start + row, lane
            self._sums.store(code, at, self._sums[at] * self._rescaling[[lane]] + sums[row, lane])

    def _finish(self) -> None:
        code, span = self._code, self._span
        with code.loop(self._width) as column:
            for lane in self._lanes_of_block():
                total = self._totals[[lane]]
                has_weights = total > _ZERO if self._op.zeroes_nan else index(self._n) > 0
                value = tirx.Select(has_weights, self._sums[column, lane] / total, _ZERO)
                self._sums.store(code, (column, lane), value)
        with code.loop(tirx.min(index(self._m - span.start), index(span.size))) as lane:
            for columns in code.spans(self._width, self._lanes):
                for at in code.vectors(columns.size, self._lanes):
                    column = columns.start + at
                    self._result.store(code, (span.start + lane, column), self._sums[column, lane])


def _by_products(formula: Formula) -> Formula:
    """Exporters divide the scores by √k, which takes as long as all of an exponential."""
    match formula:
        case Call("div", (Arg(0), Literal(float(divisor)))) if 1 <= divisor <= _LARGEST_DIVISOR:
            return Arg(0) * (1 / divisor)
        case Call(function, operands):
            return Call(function, tuple(map(_by_products, operands)))
    return formula


def _is_taken(op: Op) -> bool:
    return isinstance(op, Attention) and op == Attention(op.epilogue, zeroes_nan=op.zeroes_nan)
