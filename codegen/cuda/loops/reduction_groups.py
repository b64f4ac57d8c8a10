"""Teams of threads, each of which combines one line of values in a fixed order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.common.combiners import SUM, Combiner
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import THREADS, Block
from layoutc.codegen.cuda.loops.vectors import Totals
from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.ir import DType

_SHARE = 4  # a member takes about this many values before it is worth another


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


@dataclass(frozen=True)
class Teams:
    """Neighbouring threads read neighbours: in one line if `is_along`, or else in several."""

    lines: int
    length: int
    is_along: bool

    @property
    def members(self) -> int:
        side_by_side = 1 if self.is_along else min(_power_of_two(self.lines), WARP)
        return min(_power_of_two(ceil_div(self.length, _SHARE)), THREADS // side_by_side)

    @property
    def blocks(self) -> int:
        return ceil_div(self.lines, THREADS // self.members)

    @property
    def share(self) -> int:
        return ceil_div(self.length, self.members)

    @contextmanager
    def assembled(self, code: Block) -> Iterator["Team"]:
        count = THREADS // self.members
        with code.tasks(self.blocks) as (block,):
            if self.is_along:
                team, member, gap = code.thread // self.members, code.thread % self.members, 1
            else:
                team, member, gap = code.thread % count, code.thread // count, count
            yield Team(code, self, block * count + team, member, gap)


@dataclass(frozen=True, eq=False)
class Team:
    """A team past the last line takes no values, but still meets the others at barriers."""

    code: Block
    teams: Teams
    line: Expr
    member: Expr
    gap: int  # the threads from one member to the next

    @contextmanager
    def positions(self) -> Iterator[Expr]:
        """Loop over this member's share of the line."""
        with self.code.loop(self.teams.share) as turn:
            at = turn * self.teams.members + self.member
            with self.code.when(self.line < self.teams.lines, at < self.teams.length):
                yield at

    @contextmanager
    def leader(self) -> Iterator[None]:
        with self.code.when(self.line < self.teams.lines, tirx.EQ(self.member, 0)):
            yield

    @contextmanager
    def summing(self, dtype: DType, count: int, combiner: Combiner = SUM) -> Iterator["Tally"]:
        """A loop over `positions` whose body adds terms. After it, every member has the totals."""
        totals = Totals(self.code, dtype, count, combiner)
        with self.positions() as at:
            tally = Tally(at, totals.add, totals.values)
            yield tally
        if self.teams.members > 1:
            tally.totals = self._joined(totals.values, dtype, combiner)

    def _joined(self, values: Sequence[Expr], dtype: DType, combiner: Combiner) -> list[Expr]:
        code, rows = self.code, range(len(values))
        board = code.shared(dtype, (len(values), THREADS))
        for row in rows:
            board.store(code, (row, code.thread), values[row])
        code.barrier()
        half = self.teams.members
        while half := half // 2:
            with code.when(self.member < half):
                for row in rows:
                    own, other = board[row, code.thread], board[row, code.thread + half * self.gap]
                    board.store(code, (row, code.thread), combiner.combine(own, other))
            code.barrier()
        return [code.let(board[row, code.thread - self.member * self.gap]) for row in rows]


@dataclass(eq=False)
class Tally:
    position: Expr
    add: Callable[[Sequence[Expr]], None]
    totals: list[Expr]
