"""The data of a binary layer as tables: for any four weights, how many of four signs agree."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from tvm import tirx

from layoutc.codegen.common.words.problem import WordProblem
from layoutc.codegen.cpu.loops.padding import copy_padded
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, ceil_div, index, unflatten
from layoutc.codegen.tir.view import View
from layoutc.codegen.tir.words import as_words
from layoutc.ir import DType, Shape, TensorType
from layoutc.ops import Window
from layoutc.ops.axes import replace_at

NIBBLE, ENTRIES = 4, 16
_LOW_BITS = 0x01010101  # of each byte of a word. -1 and 1 have them, and -1 the next as well
_GATHERING = 0x01041040  # brings two bits of each byte together, in the highest


@dataclass(frozen=True)
class PairedProblem:
    """A product's rows as lines along their last axis. Each pairs with one half a line further."""

    words: WordProblem

    @cached_property
    def rows(self) -> Shape:
        return tuple(self.words.result.shape[axis] for axis in self.words.row_axes)

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        """One for each axis of the rows."""
        return (Window(),) * (len(self.rows) - len(self.words.windows)) + self.words.windows

    @cached_property
    def half(self) -> int:
        return ceil_div(self.rows[-1], 2)

    @cached_property
    def m(self) -> int:
        return math.prod(self.rows[:-1]) * self.half

    @property
    def runs(self) -> tuple[Shape, int]:
        """k as some taps, and a run of nibbles whose tables and weights lie one after another."""
        taps, nibbles = self.words.taps, self.words.words
        is_dense = taps and self.windows[-1].dilation == 1
        return (taps[:-1], taps[-1] * nibbles) if is_dense else (taps, nibbles)

    def row(self, pair: Expr, second: Expr) -> tuple[Expr, Expr]:
        """One of a pair's rows, and whether it exists."""
        line, place = unflatten(pair, [math.prod(self.rows[:-1]), self.half])
        place = index(place + second * self.half)
        return line * self.rows[-1] + place, place < self.rows[-1]

    def tables_of(self, tables: View, pair: Expr, tap: Index) -> Expr:
        """The offset at which a pair's run starts."""
        place = unflatten(pair, [*self.rows[:-1], self.half])
        taps = [0] * (len(place) - len(self.words.taps)) + [*tap, 0]
        starts = (
            at * x.stride + own * x.dilation
            for at, x, own in zip(place, self.windows, taps, strict=False)
        )
        return tables.offset([*starts, 0, 0])


def write_tables(machine: Machine, problem: PairedProblem, routine: Routine) -> tuple[View, View]:
    """Gives the tables by padded pixel, nibble and entry, and each pixel's count of nonzeros."""
    words, last = problem.words, problem.windows[-1]
    axis, type = words.channel_axis, words.packed(DType.i8)
    padded, known = (
        routine.scratch(type),
        routine.scratch(TensorType.plain(DType.u8, (256, ENTRIES))),
    )
    with routine.launch() as code:
        wide = replace(machine, lanes=NIBBLE * machine.lanes)
        copy_padded(code, wide, routine.inputs[0], padded, words.pads, 0)
        with code.tasks(1):
            _write_every_table(code, known)

    *lines, width = (type.shape[at] for at in words.row_axes)
    distance, paired = problem.half * last.stride, (problem.half - 1) * last.stride + last.reach
    tables = routine.scratch(TensorType.plain(DType.u8, (*lines, paired, words.words, ENTRIES)))
    nonzeros = routine.scratch(
        replace(type, dtype=DType.i32, shape=replace_at(type.shape, axis, 1))
    )
    with routine.launch() as code, code.tasks(*lines, 2) as (*line, task):
        signs = as_words(code, padded, axis).merged([[at] for at in type.layout.order])
        with code.when(task == 0), code.loops([paired, words.words]) as (x, nibble):
            partner = tirx.min(index(x + distance), index(width - 1))
            first, second = (code.let(_code_of(signs[*line, at, nibble])) for at in (x, partner))
            for entry in code.vectors(ENTRIES, ENTRIES):
                both = known[first, entry] + (known[second, entry] << tirx.const(4, "uint8"))
                tables.store(code, (*line, x, nibble, entry), both)
        counts = nonzeros.merged([[at] for at in type.layout.order])
        with code.when(task == 1), code.loop(width) as x:
            total = View.local(code, TensorType.plain(DType.i32, ()))
            total.store(code, (), tirx.const(0, "int32"))
            with code.loop(words.words) as nibble:
                ones = signs[*line, x, nibble] & _LOW_BITS
                total.store(code, (), total[()] + tirx.popcount(ones))
            counts.store(code, (*line, x, 0), total[()])
    return tables, nonzeros


def _code_of(word: Expr) -> Expr:
    """Four signs in a byte, with the lowest two bits of each."""
    return (word & 3 * _LOW_BITS).astype("int64") * _GATHERING >> 24 & 255


def _write_every_table(code: Code, known: View) -> None:
    """A weight's bit is set if it is -1."""
    with code.loop(256) as signs:
        for entry in code.vectors(ENTRIES, ENTRIES):
            own, weights = signs.astype("int32"), index(entry).astype("int32")
            agree = (
                own >> 2 * at & ~(own >> 2 * at + 1 ^ weights >> at) & 1 for at in range(NIBBLE)
            )
            known.store(code, (signs, entry), reduce(tirx.Add, agree).astype("uint8"))
