"""Fetching what comes next a little at a time, while a tile computes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import tvm_ffi
from tvm import tirx

from layoutc.codegen.cpu.machine import CACHE_LINE
from layoutc.codegen.tir.builder import SERIAL, Buffer, Code, Expr, Stmt, ceil_div, index
from layoutc.codegen.tir.view import View
from layoutc.ir.sizes import is_fixed

_TO_L2 = 2


@dataclass(frozen=True, eq=False)
class Prefetch:
    """One tile's share: so many cache `lines` of `pitch` elements each."""

    buffer: Buffer
    start: Expr
    lines: int
    pitch: int

    def for_tile(self, number: Expr) -> Prefetch:
        return replace(self, start=self.start + number * (self.lines * self.pitch))

    def at_step(self, step: Expr, steps: int) -> list[Stmt]:
        """With more steps than lines, some fetch a line again, which costs less than a branch."""
        stride = ceil_div(self.lines * self.pitch, steps)
        if not is_fixed(stride):
            line, count = tirx.Var("line", "int64"), index(ceil_div(stride, self.pitch))
            one = _fetch(self.buffer[self.start + step * stride + line * self.pitch])
            return [tirx.For(line, index(0), count, SERIAL, one)]
        offsets = (step * stride + at for at in range(0, stride, self.pitch))
        return [_fetch(self.buffer[self.start + offset]) for offset in offsets]


def spread_over(prefetches: Sequence[Prefetch], body: Stmt) -> Stmt:
    """Evenly over the steps of a reduction's rolled loops, or all at once if it has none."""
    if not prefetches:
        return body
    loops: list[Any] = []
    tvm_ffi.structural_walk(body, (tirx.For, loops.append))
    loops = [loop for loop in loops if loop.kind == SERIAL and int(loop.extent) > 1]
    steps = math.prod(int(loop.extent) for loop in loops)
    step = reduce(lambda outer, x: outer * x.extent + x.loop_var, loops[::-1], index(0))
    fetches = [x for prefetch in prefetches for x in prefetch.at_step(step, steps)]
    if not loops:
        return tirx.stmt_seq(*fetches, body)

    def extend(loop: Any) -> Any:
        if not loop.loop_var.same_as(loops[0].loop_var):
            return loop
        extended = tirx.stmt_seq(*fetches, loop.body)
        return tirx.For(loop.loop_var, loop.min, loop.extent, SERIAL, extended)

    return tvm_ffi.structural_map(body, (tirx.For, extend))


def fetch_rows(code: Code, view: View, shape: tuple[int, int], pitch: int) -> None:
    """All at once, from the view's origin on. Rows lie `pitch` elements apart."""
    (rows, columns), line = shape, CACHE_LINE // view.type.dtype.numpy.itemsize
    for row, column in itertools.product(range(rows), range(0, columns, line)):
        fetch(code, view.buffer[index(view.base + row * pitch + column)])


def fetch(code: Code, element: Expr) -> None:
    code.emit(_fetch(element))


def _fetch(element: Expr) -> Stmt:
    for_reading, is_data = 0, 1
    flags = (tirx.const(flag, "int32") for flag in (for_reading, _TO_L2, is_data))
    address = tirx.address_of(element)
    return tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", address, *flags))
