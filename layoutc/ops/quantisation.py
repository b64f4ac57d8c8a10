"""The formulas between real numbers and quantised ones.

They are plain `Elementwise` ops, so whatever no pass takes up runs as it stands. Each reads a
tensor, then its scale if it has one, and then its zero point.
"""

from layoutc.ir import Arg, DType, Formula, call
from layoutc.ir.scalars import SATURATING
from layoutc.ops.elementwise import Elementwise

BYTES = DType.u8, DType.i8


def saturated(dtype: DType, x: Formula) -> Formula:
    return call(f"saturate_{dtype}", x)


def unclamped_level(x: Formula, scale: Formula, zero: Formula) -> Formula:
    """The quotient is rounded to float32 first, since that decides ties."""
    return call("rint", call("f32", x / scale)) + call("f32", zero)


QUANTIZE = {
    dtype: Elementwise(saturated(dtype, unclamped_level(Arg(0), Arg(1), Arg(2))))
    for dtype in SATURATING.values()
}
DEQUANTIZE = Elementwise((call("f32", Arg(0)) - call("f32", Arg(2))) * Arg(1))
CENTRE = Elementwise(call("i32", Arg(0)) - call("i32", Arg(1)))

# Between int8 and uint8, by adding or subtracting 128.
TO_UNSIGNED = Elementwise(call("bit_xor", call("u8", Arg(0)), 128))
TO_SIGNED = Elementwise(call("i8", call("bit_xor", Arg(0), 128)))
