"""Groups of threads, each of which reduces one line of values in a fixed order.

Each member accumulates every so many values in registers. A tree in shared memory then joins the
members' totals, with a barrier after each level.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.common.combiners import Combiner
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import THREADS, Block, launch
from layoutc.codegen.cuda.loops.vectors import Accumulators
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.codegen.tir.view import View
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
        with self.code.loop(self.grid.share) as turn:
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
        if self.grid.members == 1:
            return partial.values
        code, rows = self.code, range(len(partial.values))
        tree = code.shared(partial.dtype, (len(rows), THREADS))
        for row in rows:
            tree.store(code, (row, code.thread), partial.values[row])
        code.barrier()
        half = self.grid.members
        while half := half // 2:
            with code.when(self.member < half):
                for row in rows:
                    own, other = tree[row, code.thread], tree[row, code.thread + half * self.stride]
                    tree.store(code, (row, code.thread), partial.combiner.combine(own, other))
            code.barrier()
        return [code.let(tree[row, code.thread - self.member * self.stride]) for row in rows]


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
