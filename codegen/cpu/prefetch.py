"""Fetching the next weights a little at a time while a tile computes."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from layoutc.codegen.code import SERIAL, Buffer, Expr, Stmt, ceil_div, index
from layoutc.codegen.cpu.machine import CACHE_LINE

_TO_L2 = 2


@dataclass(frozen=True, eq=False)
class Prefetch:
    buffer: Buffer
    start: Expr
    count: int

    def spread_over(self, body: Stmt) -> Stmt:
        """Evenly over the steps of a reduction's rolled loops."""
        loops: list[Any] = []
        tvm_ffi.structural_walk(body, (tirx.For, loops.append))
        loops = [loop for loop in loops if loop.kind == SERIAL]
        if not loops:
            return body
        steps = math.prod(int(loop.extent) for loop in loops)
        step = reduce(lambda outer, x: outer * x.extent + x.loop_var, loops[::-1], index(0))
        stride = ceil_div(self.count, steps)
        line = CACHE_LINE * 8 // tvm.DataType(str(self.buffer.dtype)).bits
        fetches = [
            _fetch(self.buffer[self.start + step * stride + at]) for at in range(0, stride, line)
        ]

        def extend(loop: Any) -> Any:
            if not loop.loop_var.same_as(loops[0].loop_var):
                return loop
            extended = tirx.stmt_seq(*fetches, loop.body)
            return tirx.For(loop.loop_var, loop.min, loop.extent, SERIAL, extended)

        return tvm_ffi.structural_map(body, (tirx.For, extend))


def _fetch(element: Expr) -> Stmt:
    for_reading, is_data = 0, 1
    flags = (tirx.const(flag, "int32") for flag in (for_reading, _TO_L2, is_data))
    address = tirx.address_of(element)
    return tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", address, *flags))
