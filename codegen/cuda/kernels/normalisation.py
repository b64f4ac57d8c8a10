"""Layer norm and its like in one launch, which reads each line once.

A group of threads holds a line in registers, a few vectors each. It takes one mean after another,
and then stores the formula of the line and its means.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.common.normalisation import match_normalisation
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.reduction_groups import ReducedLines, ReductionGrid, ReductionGroup
from layoutc.codegen.cuda.loops.vectors import (
    Accumulators,
    Vector,
    load,
    store,
    vector_along,
    vector_width,
)
from layoutc.codegen.kernel.layout_options import broadcast_layout
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import UNROLLED, Expr
from layoutc.codegen.tir.formulas import constant, lower_formula, operation_count
from layoutc.codegen.tir.strides import minor_axis
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Graph, Node, TensorType
from layoutc.ops import Normalisation
from layoutc.passes.selection import Candidate, Choices, Match

_MOST_HELD = 96  # of a thread's registers


@dataclass(frozen=True)
class CudaNormalisation(CudaKernel):
    """For lines that lie innermost, and fit a block's registers."""

    name = "normalisation"
    ops = (Normalisation,)

    @classmethod
    def match(cls, node: Node, graph: Graph, choices: Choices) -> Iterator[Match]:
        return match_normalisation(node, graph)

    @classmethod
    def candidates(
        cls, op: Normalisation, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        operations = sum(map(operation_count, (*op.terms, op.formula)))
        instructions = node.output.type.size * operations
        cost = costs.streaming(options.machine, costs.bytes_of(node), instructions, serial_loads=2)
        for result in options.arriving(node.output.type):
            grid, width = _grid(result, op.axis)
            fits = grid.share * width * len(_averaged(op, len(node.inputs))) <= _MOST_HELD
            if fits and minor_axis(result) == op.axis and not result.layout.blocks:
                inputs = [broadcast_layout(result.layout, type) for type in node.input_types]
                yield cls(options.machine).offer(inputs, [result.layout], cost)

    def lower(self, op: Normalisation, routine: Routine) -> None:
        (result,) = routine.outputs
        inputs = [view.stretched(result.type.shape) for view in routine.inputs]
        lines, length = ReducedLines(result.type, (op.axis,)), result.type.shape[op.axis]
        grid, width = _grid(result.type, op.axis)
        with launch(routine) as code, grid.groups(code) as group:
            line = _HeldLine(group, lines, width, inputs, _averaged(op, len(inputs)))
            means: list[Expr] = []
            for term in op.terms:
                sums = Accumulators(code, DType.f32, 1)
                for _, lanes in line.vectors(term.arguments):
                    for lane in lanes:
                        sums.add([lower_formula(code, term, [*lane, *means])])
                (total,) = group.all_reduce(sums)
                means.append(code.opaque(total / code.opaque(constant(length, DType.f32))))
            for vector, lanes in line.vectors(op.formula.arguments):
                values = [lower_formula(code, op.formula, [*lane, *means]) for lane in lanes]
                store(code, result, vector, values)


class _HeldLine:
    """A thread's share of a line. The `held` inputs are loaded once, into registers."""

    def __init__(
        self,
        group: ReductionGroup,
        lines: ReducedLines,
        width: int,
        inputs: Sequence[View],
        held: Sequence[int],
    ) -> None:
        self._group, self._lines, self._width, self._inputs = group, lines, width, inputs
        code, shape = group.code, (group.grid.share, width)
        self._held = {at: View.local(code, inputs[at].type.with_shape(shape)) for at in held}
        for turn, vector in self._places():
            for at, registers in self._held.items():
                for lane, value in enumerate(load(code, inputs[at], vector)):
                    registers.store(code, (turn, lane), value)

    def vectors(self, wanted: Sequence[int]) -> Iterator[tuple[Vector, list[tuple[Expr, ...]]]]:
        """Loop over the vectors, with all inputs for each lane. Only those `wanted` are real."""
        for turn, vector in self._places():
            columns = []
            for at, view in enumerate(self._inputs):
                if at not in wanted:
                    columns.append([constant(0, view.type.dtype)] * self._width)
                elif at in self._held:
                    columns.append([self._held[at][turn, lane] for lane in range(self._width)])
                else:
                    columns.append(load(self._group.code, view, vector))
            yield vector, list(zip(*columns, strict=True))

    def _places(self) -> Iterator[tuple[Expr, Vector]]:
        group, (axis,) = self._group, self._lines.axes
        with group.code.loop(group.grid.share, kind=UNROLLED) as turn, group.position(turn) as at:
            first = self._lines.index(group.line, at * self._width)
            yield turn, vector_along(first, axis, self._width)


def _averaged(op: Normalisation, inputs: int) -> list[int]:
    """The inputs that some mean reads."""
    return sorted({at for term in op.terms for at in term.arguments if at < inputs})


def _grid(result: TensorType, axis: int) -> tuple[ReductionGrid, int]:
    """A grid whose lines are of vectors, and their width."""
    lines = ReducedLines(result, (axis,)).grid
    width = vector_width(DType.f32, lines.length)
    return ReductionGrid(lines.lines, lines.length // width, is_contiguous=True), width
