"""How each kind of reduction joins two values."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.code import Expr
from layoutc.codegen.formulas import constant, maximum, minimum
from layoutc.ir import DType
from layoutc.ops.reduce import ReduceKind, identity


@dataclass(frozen=True)
class Combiner:
    combine: Callable[[Expr, Expr], Expr]
    kind: ReduceKind

    def identity(self, dtype: DType) -> Expr:
        return constant(identity(self.kind, dtype), dtype)


SUM = Combiner(operator.add, "sum")
PRODUCT = Combiner(operator.mul, "product")
MAX = Combiner(maximum, "max")
MIN = Combiner(minimum, "min")
FIRST = Combiner(tirx.min, "min")  # of integers
COMBINERS = {"sum": SUM, "mean": SUM, "product": PRODUCT, "max": MAX, "min": MIN}
