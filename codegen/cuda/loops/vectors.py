"""Packs: a few elements that one thread handles, in one access if they lie side by side."""

import math
from collections.abc import Callable, Iterator, Sequence

from tvm import sym, tirx

from layoutc.codegen.common.combiners import SUM, Combiner
from layoutc.codegen.cuda.gpu import PACK_BYTES
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.kernel.layout_options import axes_inward
from layoutc.codegen.tir.builder import SERIAL, UNROLLED, Code, Expr
from layoutc.codegen.tir.formulas import converted
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ops.axes import replace_at

Index = Sequence[Expr]
Pack = Sequence[Index]

_LONGEST_UNROLLED = 25


def pack_width(dtype: DType, extent: int) -> int:
    """The most elements that fit one access, and divide the extent."""
    return math.gcd(min(PACK_BYTES // dtype.numpy.itemsize, 8), extent)


def pack_along(index: Index, axis: int, width: int) -> Pack:
    return [replace_at(index, axis, index[axis] + lane) for lane in range(width)]


def packs(code: Block, type: TensorType) -> Iterator[Pack]:
    """Give each thread one pack of a tensor, in the order of its memory."""
    *outer, axis = axes_inward(type) or [0]
    extent = math.prod(type.shape[axis : axis + 1])
    width = pack_width(type.dtype, extent)
    with code.items([*(type.shape[a] for a in outer), extent // width]) as (*digits, number):
        own = dict(zip(outer, digits, strict=True))
        yield [
            [number * width + lane if a == axis else own.get(a, 0) for a in range(type.rank)]
            for lane in range(width)
        ]


def load(
    code: Block, view: View, pack: Pack, fill: Expr = None, checked: Sequence[int] = ()
) -> list[Expr]:
    """The elements, or `fill` for those outside the tensor along one of the `checked` axes."""
    width, first = _access_width(view, pack), pack[0]
    if width == 1 or not all(_stays_together(view, pack, axis) for axis in checked):
        return [code.let(view.load_or(fill, index, checked)) for index in pack]
    held = View.local(code, view.type.with_shape((len(pack),)))
    for lane in range(len(pack)) if checked else ():
        held.store(code, [lane], fill)
    with code.when(*view.inside(first, checked)):
        for lane in range(0, len(pack), width):
            code.call(_move("load", view, width), address(held, [lane]), address(view, pack[lane]))
    return [held[(lane,)] for lane in range(len(pack))]


def store(code: Block, view: View, pack: Pack, values: Sequence[Expr]) -> None:
    if (width := _access_width(view, pack)) == 1:
        for index, value in zip(pack, values, strict=True):
            view.store(code, index, value)
        return
    held = View.local(code, view.type.with_shape((len(pack),)))
    for lane, value in enumerate(values):
        held.store(code, [lane], value)
    for lane in range(0, len(pack), width):
        code.call(_move("store", view, width), address(view, pack[lane]), address(held, [lane]))


def working_dtype(dtype: DType) -> DType:
    """float16 is only for storage."""
    return DType.f32 if dtype is DType.f16 else dtype


class Totals:
    """Running totals in a thread's registers."""

    def __init__(self, code: Code, dtype: DType, count: int, combiner: Combiner = SUM) -> None:
        self._code, self._dtype, self._combiner = code, dtype, combiner
        self._held = View.local(code, TensorType.plain(dtype, (count,)))
        self.values = [self._held[(at,)] for at in range(count)]
        for at in range(count):
            self._held.store(code, [at], combiner.identity(dtype))

    def add(self, terms: Sequence[Expr]) -> None:
        for at, term in enumerate(converted(terms, self._dtype)):
            self._held.store(self._code, [at], self._combiner.combine(self.values[at], term))


def reduce_pack(
    code: Code,
    dtype: DType,
    count: int,
    extents: Sequence[int],
    terms: Callable[[Index], Sequence[Expr]],
    combiner: Combiner = SUM,
) -> list[Expr]:
    """Combine `count` terms at every position. Short loops are unrolled, so that loads overlap."""
    length = math.prod(extents)
    totals = Totals(code, combiner.accumulator_dtype(dtype, length), count, combiner)
    with code.loops(extents, UNROLLED if length <= _LONGEST_UNROLLED else SERIAL) as position:
        totals.add(terms(position))
    return converted(totals.values, dtype)


def _access_width(view: View, pack: Pack) -> int:
    """Every buffer starts aligned, so it is enough to prove this of the offsets."""
    width, first = pack_width(view.type.dtype, len(pack)), view.offset(pack[0])
    is_whole = width > 1 and _is_zero(first % width)
    lanes = enumerate(pack[1:], 1)
    return width if is_whole and all(_is_zero(view.offset(x) - first - n) for n, x in lanes) else 1


def _stays_together(view: View, pack: Pack, axis: int) -> bool:
    """Whether the pack lies wholly within the tensor along an axis, or wholly outside it."""
    first, count = pack[0][axis], len(pack)
    if all(_is_zero(index[axis] - first) for index in pack):
        return True
    is_run = all(_is_zero(index[axis] - first - lane) for lane, index in enumerate(pack))
    return is_run and _is_zero(first % count) and view.type.shape[axis] % count == 0


def _is_zero(value: Expr) -> bool:
    if isinstance(value, int):
        return value == 0
    simplest = sym.Analyzer().simplify(value)
    return isinstance(simplest, tirx.IntImm) and simplest.value == 0


def _move(direction: str, view: View, width: int) -> str:
    return f"lc_{direction}{width * view.type.dtype.numpy.itemsize}"
