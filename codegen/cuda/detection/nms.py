"""Non-maximum suppression: a block for each image and class, which sorts nothing.

Each box has a note of its worst overlap with a kept one. In each round the threads share out the
boxes whose note is within the threshold, hold them against the last one kept, and find the best
that is left, which is kept next.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.common.detection.overlap import decayed, intersection_over_union, load_box
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, index
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Node, TensorType
from layoutc.ops import NonMaxSuppression
from layoutc.passes.selection import Candidate

_NONE = -1


class BestBox:
    """The best of the boxes that a block's threads offer: by score, and then the earliest."""

    def __init__(self, code: Block, dtype: DType) -> None:
        self._code = code
        self._boxes, self._scores = (code.shared(x, [code.threads]) for x in (DType.i32, dtype))

    def clear(self) -> None:
        self._boxes.store(self._code, [self._code.thread], self._code.index(_NONE))
        self._scores.store(self._code, [self._code.thread], constant(0, self._scores.type.dtype))

    def offer(self, box: Expr, score: Expr) -> None:
        code, own = self._code, (self._code.thread,)
        best, highest = code.let(self._boxes[own]), code.let(self._scores[own])
        is_better = tirx.any(best == _NONE, score > highest, tirx.all(score == highest, box < best))
        with code.when(box != _NONE, is_better):
            self._boxes.store(code, own, box)
            self._scores.store(code, own, score)

    def winner(self) -> Expr:
        """Every thread gets it, by a tree of comparisons."""
        code, half = self._code, self._code.threads
        while half := half // 2:
            code.barrier()
            with code.when(code.thread < half):
                other = (code.thread + half,)
                self.offer(code.let(self._boxes[other]), code.let(self._scores[other]))
        code.barrier()
        winner = code.let(self._boxes[(0,)])
        code.barrier()
        return winner


@dataclass(frozen=True)
class CudaNms(CudaKernel):
    """Its scratch space holds the notes, which are NaN for boxes that are kept or ruled out."""

    name = "nms"
    ops = (NonMaxSuppression,)

    @classmethod
    def candidates(
        cls, op: NonMaxSuppression, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        cost = costs.streaming(options.machine, costs.bytes_of(node), serial_loads=op.count)
        layouts = [type.layout for type in node.input_types]
        yield cls(options.machine).offer(layouts, [node.output.type.layout], cost)

    def lower(self, op: NonMaxSuppression, routine: Routine) -> None:
        (boxes, scores, given), (result,) = routine.inputs, routine.outputs
        (*lines, total), dtype = scores.type.shape, scores.type.dtype
        notes = routine.scratch(scores.type)
        zero, nan = constant(0, dtype), constant(float("nan"), dtype)

        with launch(routine) as code, code.tasks(*lines) as line:
            best, threshold = BestBox(code, dtype), View.local(code, given.type)
            last, found = (View.local(code, TensorType.plain(DType.i32, ())) for _ in range(2))
            best.clear()
            with code.thread_loop([total]) as (at,):
                score = code.let(scores[(*line, at)])
                notes.store(code, [*line, at], tirx.Select(tirx.isnan(score), nan, zero))
                with code.when(tirx.Not(tirx.isnan(score))):
                    best.offer(at, score)
            last.store(code, [], best.winner())
            found.store(code, [], code.index(0))
            threshold.store(code, [], given[()])

            with code.while_(tirx.all(last[()] != _NONE, found[()] < code.index(op.count))):
                with code.when(code.thread == 0):
                    result.store(code, [*line, found[()]], last[()].astype("int64"))
                found.store(code, [], found[()] + 1)
                threshold.store(code, [], decayed(code, op, threshold[()]))
                box = load_box(code, boxes, line, last[()])
                best.clear()
                with code.thread_loop([total]) as (at,):
                    note = code.let(notes[(*line, at)])
                    with code.when(note <= threshold[()]):
                        overlap = intersection_over_union(
                            code, box, load_box(code, boxes, line, at)
                        )
                        worst = tirx.Select(overlap > note, overlap, note)
                        worst = code.let(tirx.Select(at == last[()], nan, worst))
                        notes.store(code, [*line, at], worst)
                        with code.when(worst <= threshold[()]):
                            best.offer(at, code.let(scores[(*line, at)]))
                last.store(code, [], best.winner())
            with code.thread_loop([op.count]) as (at,), code.when(at >= found[()]):
                result.store(code, [*line, at], index(_NONE))
