"""Vectors: a few elements that one thread handles, in one access if they lie side by side."""

import math
from collections.abc import Callable, Iterator, Sequence

from tvm import sym, tirx

from layoutc.codegen.common.combiners import SUM, Combiner
from layoutc.codegen.cuda.gpu import VECTOR_BYTES
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.tir.builder import SERIAL, UNROLLED, Code, Expr, Index
from layoutc.codegen.tir.formulas import converted
from layoutc.codegen.tir.strides import major_to_minor
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Size, TensorType
from layoutc.ir.sizes import is_fixed, known_divisor
from layoutc.ops.axes import replace_at

Vector = Sequence[Index]  # the index of each lane

_LONGEST_UNROLLED = 25


def vector_width(dtype: DType, extent: int) -> int:
    """The most elements that fit one access, and divide the extent in every run."""
    return math.gcd(min(VECTOR_BYTES // dtype.numpy.itemsize, 8), known_divisor(extent))


def vector_along(index: Index, axis: int, width: int) -> Vector:
    return [replace_at(index, axis, index[axis] + lane) for lane in range(width)]


def vectors(code: Block, type: TensorType) -> Iterator[Vector]:
    """Give each thread one vector of a tensor, in the order of its memory."""
    if type.size == 1:
        with code.items([1]):
            yield [[0] * type.rank]
        return
    *outer, axis = major_to_minor(type)
    extent = type.shape[axis]
    width = vector_width(type.dtype, extent)
    with code.items([*(type.shape[a] for a in outer), extent // width]) as (*digits, number):
        own = dict(zip(outer, digits, strict=True))
        first = [own.get(other, 0) for other in range(type.rank)]
        yield vector_along(replace_at(first, axis, number * width), axis, width)


def load(
    code: Block,
    view: View,
    vector: Vector,
    fill: Expr = None,
    checked: Sequence[int] = (),
    only_if: Sequence[Expr] = (),
) -> list[Expr]:
    """The elements, or `fill` for those outside the tensor along one of the `checked` axes.

    Unless the conditions `only_if` hold, nothing is read, and all are `fill`.
    """
    width, first = _access_width(view, vector), vector[0]
    if width == 1 or not all(_stays_together(view, vector, axis) for axis in checked):
        values = [view.load_or(fill, index, checked) for index in vector]
        if only_if:
            values = [tirx.if_then_else(tirx.all(*only_if), value, fill) for value in values]
        return [code.let(value) for value in values]
    conditions = [*only_if, *view.inside(first, checked)]
    held = View.local(code, view.type.with_shape((len(vector),)))
    if conditions:
        for lane in range(len(vector)):
            held.store(code, [lane], fill)
    move = _move("load", view, width)
    for lane in range(0, len(vector), width):
        own, source = address(held, [lane]), address(view, vector[lane])
        if conditions and view.type.dtype.is_half:
            # In words, or nvcc would choose between the fill and the load for each half apart.
            words = address(View.local(code, TensorType.plain(DType.u32, (width // 2,))), [0])
            code.call(move, words, own)
            with code.when(*conditions):
                code.call(move, words, source)
            code.call(move, own, words)
        else:
            with code.when(*conditions):
                code.call(move, own, source)
    return [held[(lane,)] for lane in range(len(vector))]


def store(code: Block, view: View, vector: Vector, values: Sequence[Expr]) -> None:
    if (width := _access_width(view, vector)) == 1:
        for index, value in zip(vector, values, strict=True):
            view.store(code, index, value)
        return
    held = View.local(code, view.type.with_shape((len(vector),)))
    for lane, value in enumerate(values):
        held.store(code, [lane], value)
    for lane in range(0, len(vector), width):
        code.call(_move("store", view, width), address(view, vector[lane]), address(held, [lane]))


def working_dtype(dtype: DType) -> DType:
    """Halves are only for storage."""
    return DType.f32 if dtype.is_half else dtype


class Accumulators:
    """Running totals in a thread's registers."""

    def __init__(self, code: Code, dtype: DType, count: int, combiner: Combiner = SUM) -> None:
        self._code, self.dtype, self.combiner = code, dtype, combiner
        self._held = View.local(code, TensorType.plain(dtype, (count,)))
        self.values = [self._held[(at,)] for at in range(count)]
        for at in range(count):
            self._held.store(code, [at], combiner.identity(dtype))

    def add(self, terms: Sequence[Expr]) -> None:
        for at, term in enumerate(converted(terms, self.dtype)):
            self._held.store(self._code, [at], self.combiner.combine(self.values[at], term))


def reduce_vector(
    code: Code,
    dtype: DType,
    count: int,
    extents: Sequence[int],
    terms: Callable[[Index], Sequence[Expr]],
    combiner: Combiner = SUM,
) -> list[Expr]:
    """Combine `count` terms at every position. Short loops are unrolled, so that loads overlap."""
    length = math.prod(extents)
    totals = Accumulators(code, combiner.accumulator_dtype(dtype, length), count, combiner)
    is_short = is_fixed(*extents) and length <= _LONGEST_UNROLLED
    with code.loops(extents, UNROLLED if is_short else SERIAL) as position:
        totals.add(terms(position))
    return converted(totals.values, dtype)


def _access_width(view: View, vector: Vector) -> int:
    """Every buffer starts aligned, so it is enough to prove this of the offsets.

    They are taken before any swizzle, which moves only whole vectors.
    """
    if (width := vector_width(view.type.dtype, len(vector))) == 1:
        return 1
    first, *later = (View.offset(view, index) for index in vector)
    if not _is_zero(first % width):
        return 1
    is_contiguous = all(_is_zero(offset - first - lane) for lane, offset in enumerate(later, 1))
    return width if is_contiguous else 1


def _stays_together(view: View, vector: Vector, axis: int) -> bool:
    """Whether the vector lies wholly within the tensor along an axis, or wholly outside it."""
    first, count = vector[0][axis], len(vector)
    if all(_is_zero(index[axis] - first) for index in vector):
        return True
    is_run = all(_is_zero(index[axis] - first - lane) for lane, index in enumerate(vector))
    return is_run and _is_zero(first % count) and view.type.shape[axis] % count == 0


def _is_zero(value: Expr) -> bool:
    if isinstance(value, int | Size):
        return value == 0
    simplest = sym.Analyzer().simplify(value)
    return isinstance(simplest, tirx.IntImm) and simplest.value == 0


def _move(direction: str, view: View, width: int) -> str:
    return f"lc_{direction}{width * view.type.dtype.numpy.itemsize}"
