"""Narrow elements, several at a time, as the 32-bit words that dot-product instructions take."""

from dataclasses import replace

from tvm import tirx

from layoutc.codegen.tir.builder import Code, Expr, ceil_div
from layoutc.codegen.tir.strides import Mode, Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ir.sizes import highest

WORD_BYTES = 4


def as_words(code: Code, view: View, axis: int) -> View:
    """The same memory as int32s. Along the axis, each word's elements must lie side by side."""
    per_word = 8 * WORD_BYTES // view.type.bits
    whole = TensorType.plain(DType.i32, (ceil_div(highest(view.type.nbytes), WORD_BYTES),))
    buffer = View.declare("words", whole).buffer
    code.emit(tirx.DeclBuffer(buffer, data=view.buffer.data))

    def in_words(modes: tuple[Mode, ...], is_packed: bool) -> tuple[Mode, ...]:
        scaled = [Mode(extent, stride // per_word) for extent, stride in modes]
        if is_packed and modes:
            scaled[-1] = Mode(ceil_div(modes[-1].extent, per_word), 1)
        return tuple(mode for mode in scaled if mode.extent != 1)

    axes = tuple(in_words(modes, at == axis) for at, modes in enumerate(view.strides.axes))
    type = replace(view.type, dtype=DType.i32, layout=view.type.layout.stored_as(""))
    return View(type, buffer, Strides(axes), view.base // per_word)


def field(word: Expr, number: int, dtype: DType) -> Expr:
    """One of the integers in a word, or in each of a vector of them, as an int32."""
    bits = 8 * dtype.numpy.itemsize
    if dtype.kind == "u":
        return word >> number * bits & (1 << bits) - 1
    return word << 32 - (number + 1) * bits >> 32 - bits


def dot(a: Expr, b: Expr, a_dtype: DType, b_dtype: DType) -> list[Expr]:
    """The products of two words' integers, for processors that have no instruction for them."""
    count = WORD_BYTES // a_dtype.numpy.itemsize
    return [field(a, at, a_dtype) * field(b, at, b_dtype) for at in range(count)]
