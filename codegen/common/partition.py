"""A stable partition of positions, in chunks that are independent of each other.

One launch counts each chunk's true flags. In the next, each chunk adds up the counts before it,
which tells it where its positions go.
"""

from tvm import tirx

from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, ceil_div, index
from layoutc.ir import DType, TensorType


class ChunkedPartition:
    """The two steps of one chunk, of a fixed number of `chunks`."""

    def __init__(self, routine: Routine, chunks: int) -> None:
        (flags,), (self._positions, self._total) = routine.inputs, routine.outputs
        self._flags, self._size = flags.merged([range(flags.type.rank)]), flags.type.size
        self._counts = routine.scratch(TensorType.plain(DType.i64, (chunks,)))
        self.chunks = chunks

    def count(self, code: Code, chunk: Expr) -> None:
        found, (start, stop) = _counter(code), self._ends(code, chunk)
        with code.loop(stop, start=start) as at:
            code.store(found, [0], found[0] + self._flag(at))
        self._counts.store(code, [chunk], found[0])

    def place(self, code: Code, chunk: Expr) -> None:
        before, total, (start, stop) = _counter(code), _counter(code), self._ends(code, chunk)
        with code.loop(self.chunks) as other:
            with code.when(other == chunk):
                code.store(before, [0], total[0])
            code.store(total, [0], total[0] + self._counts[(other,)])
        with code.loop(stop, start=start) as at:
            flag, position = code.let(self._flag(at)), at.astype("int64")
            place = code.let(tirx.Select(flag > 0, before[0], total[0] + position - before[0]))
            self._positions.store(code, [place], position)
            code.store(before, [0], before[0] + flag)
        with code.when(code.index(chunk) == 0):
            self._total.store(code, [], total[0])

    def _ends(self, code: Code, chunk: Expr) -> tuple[Expr, Expr]:
        size, length = code.index(self._size), code.index(ceil_div(self._size, self.chunks))
        return tirx.min(chunk * length, size), tirx.min((chunk + 1) * length, size)

    def _flag(self, at: Expr) -> Expr:
        return tirx.Select(self._flags[(at,)], index(1), index(0))


def _counter(code: Code) -> Expr:
    counter = code.local([1], "int64")
    code.store(counter, [0], index(0))
    return counter
