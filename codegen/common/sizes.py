"""The elements of tensors that are made of run-time sizes alone."""

from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import DType
from layoutc.ops import Sizes


def write_sizes(code: Code, op: Sizes, result: View) -> None:
    flat = result.merged([range(result.type.rank)])
    for at, size in enumerate(op.values):
        flat.store(code, [at], constant(size, DType.i64))


def iota_element(position: Expr) -> Expr:
    return constant(position, DType.i64) if isinstance(position, int) else position.astype("int64")
