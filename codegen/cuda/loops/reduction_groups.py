"""Groups of threads, each of which reduces one line of values in a fixed order.

Each member accumulates every so many values in registers. Shuffles then join the totals of the
members within a warp, and shared memory those of the warps.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.common.combiners import Combiner
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import THREADS, Block, launch
from layoutc.codegen.cuda.loops.vectors import Accumulators
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div, unflatten
from layoutc.codegen.tir.strides import major_to_minor, minor_axis
from layoutc.codegen.tir.view import View
from layoutc.ir import Axes, TensorType
from layoutc.ir.sizes import usual

Finish = Callable[[Block, Expr, Sequence[Expr]], None]  # stores a line's totals

_SHARE = 4  # a member takes about this many values before it is worth another


@dataclass(frozen=True)
class ReductionGrid:
    """A group for each of so many `lines` of a `length`.

    Neighbouring threads read neighbours: in one line if it `is_contiguous`, or else in several.
    """

    lines: int
    length: int
    is_contiguous: bool

    @property
    def members(self) -> int:
        """Any count is right, so it is the one that suits the usual sizes."""
        lines, length = usual(self.lines), usual(self.length)
        side_by_side = 1 if self.is_contiguous else min(_power_of_two(lines), WARP)
        return min(_power_of_two(ceil_div(length, _SHARE)), THREADS // side_by_side)

    @property
    def blocks(self) -> int:
        return ceil_div(self.lines, THREADS // self.members)

    @property
    def share(self) -> int:
        """The values that one member takes."""
        return ceil_div(self.length, self.members)

    @contextmanager
    def groups(self, code: Block) -> Iterator["ReductionGroup"]:
        """Give each thread its place in a group."""
        count = THREADS // self.members
        with code.tasks(self.blocks) as (block,):
            if self.is_contiguous:
                group, member, stride = code.thread // self.members, code.thread % self.members, 1
            else:
                group, member, stride = code.thread % count, code.thread // count, count
            yield ReductionGroup(code, self, block * count + group, member, stride)


@dataclass(frozen=True, eq=False)
class ReductionGroup:
    """One thread's view of its group. One past the last line only meets the others at barriers."""

    code: Block
    grid: ReductionGrid
    line: Expr
    member: Expr
    stride: int  # the threads from one member to the next

    @contextmanager
    def positions(self) -> Iterator[Expr]:
        """Loop over this member's share of the line."""
        with self.code.loop(self.grid.share) as turn, self.position(turn) as at:
            yield at

    @contextmanager
    def position(self, turn: Expr) -> Iterator[Expr]:
        """Code for one value of this member's share, if the line has it."""
        at = turn * self.grid.members + self.member
        with self.code.when(self.line < self.grid.lines, at < self.grid.length):
            yield at

    @contextmanager
    def leader(self) -> Iterator[None]:
        """Code for one member alone."""
        with self.code.when(self.line < self.grid.lines, tirx.EQ(self.member, 0)):
            yield

    def all_reduce(self, partial: Accumulators) -> list[Expr]:
        """The totals of all members' accumulators, for every member."""
        code, combine = self.code, partial.combiner.combine
        in_warp = min(self.grid.members, max(WARP // self.stride, 1))  # members of one group
        totals, half = partial.values, in_warp
        while half := half // 2:
            others = [code.from_lane_xor(total, half * self.stride) for total in totals]
            totals = [code.opaque(combine(*pair)) for pair in zip(totals, others, strict=True)]
        if in_warp == self.grid.members:
            return totals

        shared = code.shared(partial.dtype, (len(totals), THREADS))
        for row, total in enumerate(totals):
            shared.store(code, (row, code.thread), total)
        code.barrier()
        first = code.thread - self.member * self.stride
        joined = Accumulators(code, partial.dtype, len(totals), partial.combiner)
        for member in range(0, self.grid.members, in_warp):
            joined.add([shared[row, first + member * self.stride] for row in range(len(totals))])
        return joined.values


@dataclass(frozen=True)
class ReducedLines:
    """A tensor as lines along the reduced axes, both counted in the order of its memory."""

    type: TensorType
    axes: Axes

    @property
    def grid(self) -> ReductionGrid:
        length = math.prod(self.type.shape[axis] for axis in self.axes)
        lines = math.prod(x for axis, x in enumerate(self.type.shape) if axis not in self.axes)
        return ReductionGrid(lines, length, minor_axis(self.type) in self.axes)

    def index(self, line: Expr, at: Expr = 0) -> list[Expr]:
        index: dict[int, Expr] = {}
        for flat, is_reduced in ((line, False), (at, True)):
            own = [axis for axis in major_to_minor(self.type) if (axis in self.axes) == is_reduced]
            index |= zip(own, unflatten(flat, [self.type.shape[a] for a in own]), strict=True)
        return [index.get(axis, 0) for axis in range(self.type.rank)]


def combine_parts(routine: Routine, parts: View, combiner: Combiner, finish: Finish) -> None:
    """A launch that finishes totals which lie by part, moment and line."""
    count, moments, lines = parts.type.shape
    grid = ReductionGrid(lines, count, is_contiguous=False)
    with launch(routine) as code, grid.groups(code) as group:
        own = Accumulators(code, parts.type.dtype, moments, combiner)
        with group.positions() as part:
            own.add([parts[part, moment, group.line] for moment in range(moments)])
        totals = group.all_reduce(own)
        with group.leader():
            finish(code, group.line, totals)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
