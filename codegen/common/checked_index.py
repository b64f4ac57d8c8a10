"""The check of an index that is computed at run time."""

from tvm import tirx

from layoutc.codegen.tir.builder import Code, Expr, index
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import DType


def checked_index(code: Code, given: Expr, extent: int, fault: View) -> Expr:
    """A bad index raises the fault flag and becomes 0, so that the rest of the run is safe."""
    given = code.let(given)
    value = code.let(tirx.Select(given < 0, given + extent, given))
    is_bad = tirx.any(value < 0, value >= extent)
    with code.when(is_bad):
        fault.store(code, [], constant(1, DType.i32))
    return tirx.Select(is_bad, index(0), value)
