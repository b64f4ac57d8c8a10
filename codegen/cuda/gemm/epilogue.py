"""What happens to vectors of sums on their way to memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from layoutc.codegen.common.combiners import SUM
from layoutc.codegen.common.conv.statistics import SQUARES, SUMS, Statistics
from layoutc.codegen.common.epilogue import AxisGroups, Epilogue
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.cuda.loops.reduction_groups import combine_parts
from layoutc.codegen.cuda.loops.vectors import Accumulators, Vector, load, store, vector_width
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Node
from layoutc.ops import Contraction


class CudaEpilogue(Epilogue):
    """Applies an op's epilogue, stores the result, and gathers its statistics if it has any.

    Each of the statistics' `slots` is summed by one thread.
    """

    def __init__(
        self, op: Contraction, routine: Routine, slots: int = 0, groups: AxisGroups | None = None
    ) -> None:
        super().__init__(op, routine, groups)
        self._routine = routine
        self.statistics = Statistics(routine, slots) if routine.outputs[1:] else None
        self._totals: Accumulators | None = None

    def store(self, code: Block, vector: Vector, sums: Sequence[Expr]) -> list[Expr]:
        """Gives the results. Within `gathering_statistics`, they are also counted."""
        values = self.results(code, vector, sums)
        store(code, self.result, vector, values)
        self.count(code, values)
        return values

    def results(
        self, code: Block, vector: Vector, sums: Sequence[Expr], is_own: Sequence[Expr] = ()
    ) -> list[Expr]:
        """Unless the vector `is_own`, another thread may be writing its result over an extra."""
        extras = [
            load(code, x, vector, constant(0, x.type.dtype), only_if=() if _repeats(x) else is_own)
            for x in self.extras
        ]
        return [self.apply(code, total, rest) for total, *rest in zip(sums, *extras, strict=True)]

    @contextmanager
    def gathering_statistics(self, code: Block, slot: Expr, channels: Index) -> Iterator[None]:
        """Sum in registers what is counted within, and then store that in the slot."""
        if not self.statistics:
            yield
            return
        self._totals = totals = Accumulators(code, DType.f64, 2 * len(channels))
        yield
        self._totals = None
        places = [(slot, moment, channel) for moment in (SUMS, SQUARES) for channel in channels]
        for place, total in zip(places, totals.values, strict=True):
            self.statistics.partial.store(code, place, total)

    def count(self, code: Block, values: Sequence[Expr]) -> None:
        if self._totals:
            wide = [code.let(value) for value in converted(values, DType.f64)]
            self._totals.add([*wide, *(value * value for value in wide)])

    def finish(self) -> None:
        """The launch that adds up the slots of the statistics, if there are any."""
        if statistics := self.statistics:

            def write(code: Block, channel: Expr, totals: Sequence[Expr]) -> None:
                statistics.store_moments(code, channel, totals[SUMS], totals[SQUARES])

            combine_parts(self._routine, statistics.partial, SUM, write)


@dataclass(frozen=True, eq=False)
class GemmOutput:
    """Where C goes: through an epilogue, or as it is into a view.

    `locate` gives the index there of a matrix, row and column.
    """

    sink: CudaEpilogue | View
    locate: Callable[[Expr, Expr, Expr], Index] = lambda *index: index
    is_row_major: bool = True  # whether columns are neighbours there

    @property
    def counting(self) -> CudaEpilogue | None:
        """The epilogue, if it gathers statistics."""
        return self.sink if isinstance(self.sink, CudaEpilogue) and self.sink.statistics else None

    @property
    def view(self) -> View:
        return self.sink.result if isinstance(self.sink, CudaEpilogue) else self.sink

    def results(
        self,
        code: Block,
        matrix: Expr,
        vector: Vector,
        sums: list[Expr],
        is_own: Sequence[Expr] = (),
    ) -> list[Expr]:
        if not isinstance(self.sink, CudaEpilogue):
            return sums
        return self.sink.results(code, self._places(matrix, vector), sums, is_own)

    def store_results(self, code: Block, matrix: Expr, vector: Vector, results: list[Expr]) -> None:
        store(code, self.view, self._places(matrix, vector), results)

    def store(self, code: Block, matrix: Expr, vector: Vector, sums: list[Expr]) -> list[Expr]:
        """Gives the results."""
        results = self.results(code, matrix, vector, sums)
        self.store_results(code, matrix, vector, results)
        return results

    def vector_width(self, n: int) -> int:
        return vector_width(self.view.type.dtype, n) if self.is_row_major else 1

    def _places(self, matrix: Expr, vector: Vector) -> Vector:
        return [self.locate(matrix, *index) for index in vector]


def _repeats(extra: View) -> bool:
    """Whether it is broadcast, and so too small to be overwritten by the result."""
    return any(mode.stride == 0 for modes in extra.strides.axes for mode in modes)


def epilogue_bytes(node: Node) -> int:
    return sum(type.nbytes for type in (*node.input_types[2:], node.types[0]))


def statistics_cost(gpu: Gpu, node: Node) -> float:
    return costs.streaming(gpu, 0, serial_loads=2) if node.types[1:] else 0
