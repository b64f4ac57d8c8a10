"""Non-maximum suppression: a task for each image and class.

The boxes that are not ruled out make a heap, so that only those that are tried get sorted. Each is
held against those kept so far, a block of vectors at a time, until one suppresses it. Most blocks
have no box that touches it, and are passed over without a division.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from tvm import tirx

from layoutc.codegen.common.detection.overlap import (
    COORDINATES,
    Box,
    decayed,
    intersection_over_union,
    load_box,
    may_overlap,
)
from layoutc.codegen.common.top_k import IndexHeap
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, ceil_div, index
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Node, TensorType
from layoutc.ir.sizes import maximum
from layoutc.ops import NonMaxSuppression
from layoutc.passes.selection import Candidate

_BLOCK = 64  # boxes


@dataclass(frozen=True)
class CpuNms(CpuKernel):
    """Its scratch space is a heap of indices, and the kept boxes by coordinate."""

    name = "nms"
    ops = (NonMaxSuppression,)

    @classmethod
    def candidates(
        cls, op: NonMaxSuppression, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        boxes, given, threshold = node.input_types
        for scores in options.arriving(given):
            cost = costs.LAUNCH + 3 * scores.size + costs.traffic(options.machine, scores.nbytes)
            layouts = [boxes.layout, scores.layout, threshold.layout]
            yield cls(options.machine).offer(layouts, [node.output.type.layout], cost)

    def lower(self, op: NonMaxSuppression, routine: Routine) -> None:
        (boxes, scores, given), (result,) = routine.inputs, routine.outputs
        *lines, total = scores.type.shape
        slots = routine.scratch(TensorType.plain(DType.i64, (total + 1,)), per_thread=True)
        blocks = maximum(ceil_div(op.count, _BLOCK), 1)
        kept = routine.scratch(
            boxes.type.with_shape((blocks, COORDINATES, _BLOCK)), per_thread=True
        )

        with routine.launch() as code, code.tasks(*lines) as line:
            heap = IndexHeap(code, slots, lambda at: [at], partial(_is_better, code, scores, line))
            left, found, threshold = (
                View.local(code, x.with_shape(())) for x in (slots.type, slots.type, given.type)
            )
            left.store(code, [], index(0))
            found.store(code, [], index(0))
            threshold.store(code, [], given[()])
            with code.loop(total) as at:
                slots.store(code, [left[()]], at)
                is_out = tirx.isnan(code.let(scores[(*line, at)]))
                left.store(code, [], left[()] + tirx.Select(is_out, index(0), index(1)))
            with code.loop(left[()] // 2) as done:
                parent = left[()] // 2 - 1 - done
                heap.sift_down(code.let(slots[(parent,)]), parent, left[()])

            with code.while_(tirx.all(left[()] > 0, found[()] < index(op.count))):
                best = code.let(slots[(0,)])
                left.store(code, [], left[()] - 1)
                heap.sift_down(code.let(slots[(left[()],)]), 0, left[()])
                box = load_box(code, boxes, line, best)
                with code.when(self._is_clear(code, box, kept, found[()], threshold[()])):
                    self._keep(code, box, kept, found[()])
                    result.store(code, [*line, found[()]], best)
                    found.store(code, [], found[()] + 1)
                    threshold.store(code, [], decayed(code, op, threshold[()]))
            with code.loop(index(op.count), start=found[()]) as at:
                result.store(code, [*line, at], index(-1))

    def _is_clear(self, code: Code, box: Box, kept: View, count: Expr, threshold: Expr) -> Expr:
        def suppresses(other: Box) -> Expr:
            return intersection_over_union(code, box, other) > threshold

        block, is_hit = (
            View.local(code, TensorType.plain(x, ())) for x in (DType.i64, DType.bool_)
        )
        block.store(code, [], index(0))
        is_hit.store(code, [], tirx.const(False, "bool"))
        with code.while_(tirx.all(block[()] * _BLOCK < count, tirx.Not(is_hit[()]))):
            others = kept.within(code.let(block[()]))
            with code.when(self._any(code, others, partial(may_overlap, box))):
                is_hit.store(code, [], self._any(code, others, suppresses))
            block.store(code, [], block[()] + 1)
        return tirx.Not(is_hit[()])

    def _any(self, code: Code, block: View, test: Callable[[Box], Expr]) -> Expr:
        lanes, (no, yes) = self.machine.lanes, (constant(x, DType.i32) for x in (0, 1))
        hits = code.local([lanes], "int32")
        for lane in code.vectors(lanes, lanes):
            code.store(hits, [lane], no)
        for vector, lane in code.tile(_BLOCK // lanes, lanes, lanes):
            other = [code.let(block[part, vector * lanes + lane]) for part in range(COORDINATES)]
            code.store(hits, [lane], hits[lane] | tirx.Select(test(other), yes, no))
        return reduce(tirx.bitwise_or, (hits[lane] for lane in range(lanes))) != no

    def _keep(self, code: Code, box: Box, kept: View, count: Expr) -> None:
        """A new block starts full of empty boxes, which overlap nothing."""
        block, place = code.let(count // _BLOCK), code.let(count % _BLOCK)
        with code.when(place == 0):
            for at in code.tile(COORDINATES, _BLOCK, self.machine.lanes):
                kept.store(code, [block, *at], constant(0, kept.type.dtype))
        for part, coordinate in enumerate(box):
            kept.store(code, [block, part, place], coordinate)


def _is_better(code: Code, scores: View, line: Sequence[Expr], a: Expr, b: Expr) -> Expr:
    x, y = (code.let(scores[(*line, at)]) for at in (a, b))
    return tirx.any(x > y, tirx.all(x == y, a < b))
