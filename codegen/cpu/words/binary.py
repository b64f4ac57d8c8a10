"""Binary convs and dense layers: XNOR and popcount, of four signs at a time, by table.

    pad the data with zeros
    for each two pixels, and four channels: a table   of how many agree with any four weights
    for each block of pixels, and panel of filters:   a task
        for each tap and four channels: look a vector of the weights' nibbles up in the table
        sum = 2 × agreeing - not zero, into the epilogue

A zero agrees with nothing, so padding and Sign(0) are exact. An entry holds the counts of its two
pixels in its two nibbles, where three steps fit. One lookup thus does eight products in each byte,
which is three times what counting the bits of a word does without a vector popcount.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from tvm import tirx

from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.common.words.problem import WordProblem
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.base import CpuGemm, block_sizes
from layoutc.codegen.cpu.gemm.epilogue import CpuEpilogue, epilogue_cost
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.cpu.words.binary_tables import ENTRIES, NIBBLE, PairedProblem, write_tables
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div, index
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Node, TensorType
from layoutc.ops import IntegerContraction, IntegerConv, IntegerMatMul
from layoutc.passes.selection import Candidate

_STEP = 3  # counts of up to 4 that fit a nibble
_CHUNK = 48  # and that fit a byte, with room to spare so that usual runs divide by it
_LOOKUPS = {
    ("x86_64", 8): "llvm.x86.avx2.pshuf.b",
    ("x86_64", 16): "llvm.x86.avx512.pshuf.b.512",
    ("aarch64", 4): "llvm.aarch64.neon.tbl1",
}


@dataclass(frozen=True)
class CpuBinary(CpuGemm):
    """m counts pairs of pixels, and a vector holds a byte for each of its filters."""

    name = "binary"
    ops = (IntegerConv, IntegerMatMul)

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        assert isinstance(node.op, IntegerContraction)
        words = WordProblem.of(node.op, node, NIBBLE)
        is_native = machine.has_x86_vectors or machine.architecture == "aarch64"
        can_look_up = is_native and (machine.architecture, machine.lanes) in _LOOKUPS
        suits = words.groups == 1 and NIBBLE * words.k < 2**16
        return node.op.binary and can_look_up and suits and node.inputs[1].constant is not None

    @classmethod
    def candidates(
        cls, op: IntegerContraction, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        machine, words = options.machine, WordProblem.of(op, node, NIBBLE)
        problem, width = PairedProblem(words), NIBBLE * machine.lanes
        tile_m = min(machine.registers // 8, problem.m)
        tile_n = width * min(2, ceil_div(words.n, width))
        kernels = (cls(machine, tile_m, tile_n, x) for x in block_sizes(problem.m, tile_m))
        for kernel in options.shortlist(kernels, lambda x: x._cost(problem), cls.kind):
            for data in options.types(words.data) if words.windows else [words.data]:
                is_in_rows = Strides.of(data).is_contiguous(words.channel_axis)
                cost = kernel._cost(problem) + data.size * (0.4 if is_in_rows else 1.5)
                for result in options.types(words.result) if words.windows else [words.result]:
                    has_vectors = Strides.of(result).is_contiguous(words.channel_axis)
                    extras, results = epilogue_layouts(node, result.layout)
                    layouts = [data.layout, words.panels(tile_n, "signs"), *extras]
                    writing = epilogue_cost(machine, op, node, has_vectors)
                    yield kernel.offer(layouts, results, cost + writing)

    def lower(self, op: IntegerContraction, routine: Routine) -> None:
        words = WordProblem.of(op, routine, NIBBLE)
        problem, lanes = PairedProblem(words), self.machine.lanes
        tables, nonzeros = write_tables(self.machine, problem, routine)
        epilogue = CpuEpilogue(op, routine, lanes, groups=words.result_axes)
        gemm = self.balanced(problem.m)
        grid = ceil_div(problem.m, gemm.block_m), ceil_div(words.n, self.tile_n)
        with routine.launch() as code, code.tasks(*grid) as (block, panel):
            for columns in code.spans(words.n, self.tile_n, first=panel, count=1):
                for pairs in gemm.row_tiles(code, problem.m, block):
                    agreeing = self._count(code, problem, tables, routine.inputs[1], pairs, panel)
                    with code.loops([pairs.size, 2]) as (pair, second):
                        row, exists = problem.row(pairs.start + pair, second)
                        with code.when(exists):
                            own = agreeing.at((pair, second, 0))
                            _store_row(code, epilogue, problem, own, nonzeros, row, columns)

    def _count(
        self,
        code: Code,
        problem: PairedProblem,
        tables: View,
        weights: View,
        pairs: Span,
        panel: Expr,
    ) -> View:
        """The agreeing products of a tile, by pair, pixel of the pair, and column."""
        width, (taps, run) = NIBBLE * self.machine.lanes, problem.runs
        cells = [(pair, at) for pair in range(pairs.size) for at in range(0, self.tile_n, width)]
        counters = {cell: _Counter(code, width) for cell in cells}
        with code.loops(taps) as tap:
            first = sum(at * math.prod(taps[axis + 1 :]) for axis, at in enumerate(tap)) * run
            filters = (panel * problem.words.k + first) * self.tile_n
            for chunk in code.spans(run, _CHUNK):
                for counter in counters.values():
                    counter.clear()
                for step in code.spans(chunk.size, _STEP):
                    nibbles = [chunk.start + step.start + at for at in range(step.size)]
                    for (pair, column), counter in counters.items():
                        own = problem.tables_of(tables, pairs.start + pair, tap)
                        found = (
                            self._look_up(
                                _vector(tables, own + k * ENTRIES, ENTRIES),
                                _vector(weights, filters + k * self.tile_n + column, width),
                            )
                            for k in nibbles
                        )
                        counter.add(reduce(tirx.Add, found))
                for counter in counters.values():
                    counter.flush()
        agreeing = View.local(code, TensorType.plain(DType.u16, (pairs.size, 2, self.tile_n)))
        for (pair, column), counter in counters.items():
            for second in range(2):
                place = tirx.Ramp(agreeing.offset((pair, second, column)), index(1), width)
                code.store(agreeing.buffer, [place], counter.totals(second))
        return agreeing

    def _look_up(self, table: Expr, nibbles: Expr) -> Expr:
        width = NIBBLE * self.machine.lanes
        repeated = tirx.Shuffle(
            [table] * (width // ENTRIES), [tirx.const(at % ENTRIES, "int32") for at in range(width)]
        )
        intrinsic = _LOOKUPS[self.machine.architecture, self.machine.lanes]
        return tirx.call_llvm_pure_intrin(f"uint8x{width}", intrinsic, repeated, nibbles)

    def _cost(self, problem: PairedProblem) -> float:
        words, machine = problem.words, self.machine
        panels = ceil_div(words.n, self.tile_n)
        lookups = problem.m * words.k * panels * self.tile_n // (NIBBLE * machine.lanes)
        memory = self.memory_cycles(problem.m, words.n, 2 * words.data.size, words.n * words.k)
        work = costs.overlapped(lookups * 3.2 / machine.integer_ports, memory)
        return 2 * costs.LAUNCH + costs.launch(work, ceil_div(problem.m, self.block_m) * panels)


class _Counter:
    """The running counts of a pair of pixels with a vector of filters.

    16 bits of a lookup hold four counts. Its bytes are added up as they are, and again after a
    shift by one nibble. Nibbles carry into each other then, but come apart from the top down.
    """

    def __init__(self, code: Code, width: int) -> None:
        self._code, self._width = code, width
        self._plain, self._shifted = (_Register(code, "uint8", width) for _ in range(2))
        self._totals = [_Register(code, "uint16", width // 2) for _ in range(4)]
        for total in self._totals:
            total.clear()

    def clear(self) -> None:
        self._plain.clear()
        self._shifted.clear()

    def add(self, found: Expr) -> None:
        self._plain.add(found)
        self._shifted.add(tirx.reinterpret(f"uint8x{self._width}", self._halves(found) >> _u16(4)))

    def flush(self) -> None:
        plain, shifted = self._halves(self._plain.value), self._halves(self._shifted.value)
        count = shifted >> _u16(8)
        self._totals[3].add(count)
        for total, mixed in zip(
            self._totals[2::-1], (plain >> _u16(8), shifted, plain), strict=True
        ):
            count = mixed - (count << _u16(4)) & _u16(255)
            total.add(count)

    def totals(self, second: int) -> Expr:
        """Of one of the pixels, in the order of the filters."""
        even, odd, half = (
            self._totals[second].value,
            self._totals[2 + second].value,
            self._width // 2,
        )
        order = [tirx.const(at // 2 + at % 2 * half, "int32") for at in range(self._width)]
        return tirx.Shuffle([even, odd], order)

    def _halves(self, vector: Expr) -> Expr:
        return tirx.reinterpret(f"uint16x{self._width // 2}", vector)


class _Register:
    """One vector that is added to."""

    def __init__(self, code: Code, dtype: str, lanes: int) -> None:
        self._code, self._buffer = code, code.local([lanes], dtype)
        self._whole = [tirx.Ramp(index(0), index(1), lanes)]
        self._zeros = tirx.Broadcast(tirx.const(0, dtype), lanes)
        self.value = tirx.BufferLoad(self._buffer, self._whole)

    def clear(self) -> None:
        self._code.store(self._buffer, self._whole, self._zeros)

    def add(self, vector: Expr) -> None:
        self._code.store(self._buffer, self._whole, self.value + vector)


def _u16(number: int) -> Expr:
    """A plain number would make TVM compute in 32 bits."""
    return tirx.const(number, "uint16")


def _vector(view: View, offset: Expr, count: int) -> Expr:
    return tirx.BufferLoad(view.buffer, [tirx.Ramp(index(offset), index(1), count)])


def _store_row(
    code: Code,
    epilogue: CpuEpilogue,
    problem: PairedProblem,
    agreeing: View,
    nonzeros: View,
    row: Expr,
    columns: Span,
) -> None:
    row, seen = code.let(index(row)), problem.words.patches(nonzeros)
    total = View.local(code, TensorType.plain(DType.i32, ()))
    total.store(code, (), tirx.const(0, "int32"))
    with code.loops(problem.words.taps) as tap:
        total.store(code, (), total[()] + seen[row, *tap, 0])
    epilogue.store_tile(
        code,
        (1, columns.size),
        lambda _, column: (row, columns.start + column),
        lambda _, column: 2 * agreeing[0, 0, column].astype("int32") - total[()],
    )
