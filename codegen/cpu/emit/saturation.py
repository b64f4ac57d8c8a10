"""Vectors of floats to narrow integers, which every requantising epilogue ends in."""

from typing import Any

import tvm_ffi
from tvm import ir, tirx

from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.saturation import SATURATE, clamped, lanes_of
from layoutc.ir import DType

_AVX2_LANES = 8


def lower_saturation(function: Any, machine: Machine) -> Any:
    def lowered(call: Expr) -> Expr:
        if not call.op.same_as(ir.Op.get(SATURATE)):
            return call
        (x,), dtype, lanes = call.args, DType(str(call.ty.dtype).partition("x")[0]), lanes_of(call)
        is_avx2 = machine.has_x86_vectors and machine.lanes == _AVX2_LANES
        has_vectors = str(x.ty.dtype) in ("float32x16", "float32x24", "float32x32")
        if is_avx2 and has_vectors and dtype.numpy.itemsize == 1:
            return _packed(x, dtype)
        vector = f"x{lanes}" * (lanes > 1)
        whole = tirx.call_llvm_pure_intrin(f"int32{vector}", "llvm.lrint", clamped(x, dtype))
        return whole.astype(dtype.value + vector)

    return function.with_body(tvm_ffi.structural_map(function.body, (ir.Call, lowered)))


def _packed(x: Expr, dtype: DType) -> Expr:
    """Up to four vectors in two thirds of the instructions that LLVM finds.

    NaN and whatever is too low convert to the lowest int32, so only the top needs a clamp. Packing
    works within halves of a vector, and one permutation at the end puts all in order.
    """

    def x86(result: str, intrinsic: str, *operands: Expr) -> Expr:
        return tirx.call_llvm_pure_intrin(result, f"llvm.x86.{intrinsic}", *operands)

    lanes, highest = (
        lanes_of(x),
        tirx.Broadcast(tirx.const(dtype.limits[1], "float32"), _AVX2_LANES),
    )
    starts = (min(first, lanes - _AVX2_LANES) for first in range(0, 4 * _AVX2_LANES, _AVX2_LANES))
    parts = (_taken(x, range(first, first + _AVX2_LANES)) for first in starts)
    a, b, c, d = (
        x86("int32x8", "avx.cvt.ps2dq.256", x86("float32x8", "avx.min.ps.256", highest, part))
        for part in parts
    )
    halves = x86("int16x16", "avx2.packssdw", a, b), x86("int16x16", "avx2.packssdw", c, d)
    packed = x86("int8x32", "avx2.packuswb" if dtype is DType.u8 else "avx2.packsswb", *halves)
    words = _taken(tirx.reinterpret("int32x8", packed), [0, 4, 1, 5, 2, 6, 3, 7][: lanes // 4])
    return tirx.reinterpret(f"{dtype.value}x{lanes}", words)


def _taken(vector: Expr, lanes: Any) -> Expr:
    return tirx.Shuffle([vector], [tirx.const(lane, "int32") for lane in lanes])
