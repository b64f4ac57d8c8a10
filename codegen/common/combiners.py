"""How each kind of reduction joins two values."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.formulas import constant, maximum, minimum
from layoutc.ir import DType
from layoutc.ir.sizes import highest
from layoutc.ops.reduce import ReduceKind, identity

# Over more terms than this, the rounding of float32 can pile up past the tolerance.
LONGEST_FLOAT32_SUM = 4096


@dataclass(frozen=True)
class Combiner:
    """A reduction's binary operator, and its identity."""

    combine: Callable[[Expr, Expr], Expr]
    kind: ReduceKind

    def identity(self, dtype: DType) -> Expr:
        return constant(identity(self.kind, dtype), dtype)

    def accumulator_dtype(self, dtype: DType, terms: int) -> DType:
        rounds = dtype is DType.f32 and self.kind in ("sum", "product")
        return DType.f64 if rounds and highest(terms) > LONGEST_FLOAT32_SUM else dtype


SUM = Combiner(operator.add, "sum")
PRODUCT = Combiner(operator.mul, "product")
MAX = Combiner(maximum, "max")
MIN = Combiner(minimum, "min")
FIRST = Combiner(tirx.min, "min")  # of integers
COMBINERS = {"sum": SUM, "mean": SUM, "product": PRODUCT, "max": MAX, "min": MIN}
