"""The best k elements of one line, found with a binary heap.

The first k make the heap. Each later element replaces its root if it is better, and a heapsort
then puts the best first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.tir.builder import Code, Expr, index
from layoutc.codegen.tir.view import View
from layoutc.ops import TopK
from layoutc.ops.axes import replace_at


@dataclass(frozen=True)
class IndexHeap:
    """A binary heap of indices, which lies in `slots` at the positions that `slot` gives."""

    code: Code
    slots: View
    slot: Callable[[Expr], Sequence[Expr]]
    is_above: Callable[[Expr, Expr], Expr]

    def sift_down(self, element: Expr, start: Expr, size: Expr) -> None:
        """Put an element in the hole at `start`, or as far below it as it belongs."""
        code, slots, slot = self.code, self.slots, self.slot
        hole, child = code.local([1], "int64"), code.local([1], "int64")
        element, start, size = (index(x).astype("int64") for x in (element, start, size))
        code.store(hole, [0], start)
        code.store(child, [0], 2 * start + 1)
        with code.while_(child[0] < size):
            left, right = code.let(child[0]), code.let(tirx.min(child[0] + 1, size - 1))
            first, second = (code.let(slots[slot(at)]) for at in (left, right))
            place = code.let(tirx.Select(self.is_above(second, first), right, left))
            higher = code.let(slots[slot(place)])
            code.store(child, [0], size)
            with code.when(self.is_above(higher, element)):
                slots.store(code, slot(hole[0]), higher)
                code.store(hole, [0], place)
                code.store(child, [0], 2 * place + 1)
        slots.store(code, slot(hole[0]), element)


def write_top_k(
    code: Code, op: TopK, line: Sequence[Expr], data: View, values: View, indices: View
) -> None:
    """`indices` holds the heap, with its worst element on top, until it is sorted in place."""

    def along(at: Expr) -> tuple[Expr, ...]:
        return replace_at(line, op.axis, at)

    def is_worse(a: Expr, b: Expr) -> Expr:
        x, y = (code.let(data[along(at)]) for at in ((a, b) if op.largest else (b, a)))
        is_tie = tirx.any(x == y, tirx.all(tirx.isnan(x), tirx.isnan(y)))
        return tirx.any(_is_below(x, y), tirx.all(is_tie, a > b))

    sift_down = IndexHeap(code, indices, along, is_worse).sift_down
    with code.loop(op.count) as done:
        sift_down(op.count - 1 - done, op.count - 1 - done, op.count)
    with code.loop(data.type.shape[op.axis], start=op.count) as element:
        top = code.let(indices[along(0)])
        with code.when(is_worse(top, element)):
            sift_down(element, 0, op.count)
    with code.loop(op.count) as done:
        last = op.count - 1 - done
        top, element = code.let(indices[along(0)]), code.let(indices[along(last)])
        sift_down(element, 0, last)
        indices.store(code, along(last), top)
        values.store(code, along(last), data[along(top)])


def _is_below(x: Expr, y: Expr) -> Expr:
    return tirx.any(x < y, tirx.all(tirx.isnan(y), tirx.Not(tirx.isnan(x))))
