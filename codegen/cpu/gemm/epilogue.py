"""What happens to a vector of sums on its way from registers to memory."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from layoutc.codegen.common.conv.statistics import SQUARES, SUMS, Statistics
from layoutc.codegen.common.epilogue import AxisGroups, Epilogue
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.loops.register_tile import TileValues, reduce_tile
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import VECTORIZED, Code, Expr, Index, Span
from layoutc.codegen.tir.formulas import constant, dtype_of, operation_count
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Node, TensorType
from layoutc.ops import Contraction

TileIndex = Callable[[Expr, Expr], Index]  # of row and column

_LONG_FORMULA, _IN_STEP = 12, 4  # operations, and vectors


class CpuEpilogue(Epilogue):
    """Applies an op's epilogue, stores the result, and gathers its statistics if it has any.

    A task that gathers statistics first `open`s its slot, one of `slots`.
    """

    def __init__(
        self,
        op: Contraction,
        routine: Routine,
        lanes: int,
        slots: int = 0,
        groups: AxisGroups | None = None,
    ) -> None:
        super().__init__(op, routine, groups)
        self._routine, self._lanes = routine, lanes
        self._statistics = Statistics(routine, slots) if routine.outputs[1:] else None
        self._slot: Expr = 0
        is_packed = self.result.type.itemsize == 1  # which costs less for several vectors at once
        self.is_long = is_packed or operation_count(op.epilogue) >= _LONG_FORMULA

    def open(self, code: Code, slot: Expr, first_channel: Expr, channels: int) -> None:
        self._slot = slot
        if self._statistics:
            with code.loops([2, channels]) as (moment, channel):
                index = slot, moment, first_channel + channel
                self._statistics.partial.store(code, index, constant(0, DType.f64))

    def store(self, code: Code, index: Index, total: Expr) -> None:
        self._write(code, index, self.apply(code, total, [extra[index] for extra in self.extras]))

    def store_tile(
        self, code: Code, shape: tuple[int, int], index: TileIndex, sums: TileValues
    ) -> None:
        """A long formula is a chain of latencies, so it takes several vectors in step."""
        (rows, columns), lanes = shape, self._lanes
        if not self.is_long or columns % lanes:
            for row, column in code.tile(rows, columns, lanes):
                self.store(code, index(row, column), sums(row, column))
            return

        vectors = list(itertools.product(range(rows), range(0, columns, lanes)))
        for first in range(0, len(vectors), _IN_STEP):
            self._store_in_step(code, vectors[first : first + _IN_STEP], index, sums)

    def _store_in_step(
        self, code: Code, vectors: Sequence[tuple[int, int]], index: TileIndex, sums: TileValues
    ) -> None:
        """As one wide vector, each operation on which LLVM splits into some side by side."""
        lanes = self._lanes

        def elements() -> Iterator[tuple[Expr, Expr, Expr]]:
            for number, (row, column) in enumerate(vectors):
                for lane in code.vectors(lanes, lanes):
                    yield number * lanes + lane, code.index(row), column + lane

        def wide(dtype: DType) -> View:
            return View.local(code, TensorType.plain(dtype, (len(vectors) * lanes,)))

        totals, results = wide(dtype_of(sums(0, 0))), wide(self.result.type.dtype)
        extras = [wide(extra.type.dtype) for extra in self.extras]
        for at, row, column in elements():
            totals.store(code, [at], sums(row, column))
            for gathered, extra in zip(extras, self.extras, strict=True):
                gathered.store(code, [at], extra[index(row, column)])
        with code.loop(totals.type.size, kind=VECTORIZED) as at:
            results.store(code, [at], self.apply(code, totals[[at]], [x[[at]] for x in extras]))
        for at, row, column in elements():
            self._write(code, index(row, column), results[[at]])

    def _write(self, code: Code, index: Index, value: Expr) -> None:
        if self._statistics:
            sums, wide = self._statistics.partial, value.astype("float64")
            for moment, term in ((SUMS, wide), (SQUARES, wide * wide)):
                place = self._slot, moment, index[1]
                sums.store(code, place, sums[place] + term)
        self.result.store(code, index, value)

    def finish(self) -> None:
        """The launch that adds up the slots of the statistics, if there are any."""
        if self._statistics:
            with self._routine.launch() as code, code.tasks(1):
                for channels in code.spans(self._statistics.channels, self._lanes):
                    self._add_slots(code, self._statistics, channels)

    def _add_slots(self, code: Code, statistics: Statistics, channels: Span) -> None:
        def term(moment: Expr, lane: Expr, slot: Index) -> Expr:
            return statistics.partial[*slot, moment, channels.start + lane]

        sums = reduce_tile(code, (2, channels.size), self._lanes, [statistics.slots], term)
        for lane in code.vectors(channels.size, self._lanes):
            totals = sums(SUMS, lane), sums(SQUARES, lane)
            statistics.store_moments(code, channels.start + lane, *totals)


def epilogue_cost(machine: Machine, op: Contraction, node: Node, is_vectorised: bool) -> float:
    """The cost of the whole epilogue; more if the result's layout scatters a tile's vectors."""
    result = node.types[0]
    streams = 1 + sum(type.size == result.size for type in node.input_types[2:])
    per_access = 1 if is_vectorised else machine.lanes * costs.SCATTER * 1.5
    per_vector = operation_count(op.epilogue) / machine.vector_ports + streams * per_access
    memory = costs.traffic(machine, streams * result.nbytes)
    return result.size / machine.lanes * per_vector + 0.5 * memory
