"""Rounding floats to the levels of a narrow integer type."""

from tvm import ir, tirx

from layoutc.codegen.tir.builder import Expr
from layoutc.ir import DType

_PURE = ir.Op.get("tirx.popcount").get_attr("TCallEffectKind")

# It stands for the whole until a CPU's loops are vectorised, and the width of its vectors is known.
SATURATE = "layoutc.saturate"
ir.register_op_attr(SATURATE, "TVectorizable", True)
ir.register_op_attr(SATURATE, "TCallEffectKind", _PURE)


def clamped(x: Expr, dtype: DType) -> Expr:
    """To what rounds into the type's range, with NaN as its lowest. `x` is read several times."""
    real, (low, high) = str(x.ty.dtype).partition("x")[0], dtype.limits
    # Not 0 itself, for which LLVM takes two instructions in place of a maximum.
    lowest, highest = tirx.const(low + 0.25, real), tirx.const(high, real)
    if (lanes := lanes_of(x)) > 1:
        lowest, highest = tirx.Broadcast(lowest, lanes), tirx.Broadcast(highest, lanes)
    raised = tirx.Select(x > lowest, x, lowest)
    return tirx.Select(raised < highest, raised, highest)


def lanes_of(x: Expr) -> int:
    return int(str(x.ty.dtype).partition("x")[2] or 1)
