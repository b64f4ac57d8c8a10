"""A tensor as a kernel addresses it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tvm import tirx

from layoutc.codegen.tir.builder import Buffer, Code, Expr, index
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import DType, Shape, TensorType
from layoutc.ir.sizes import highest
from layoutc.ir.storage import STORAGES


@dataclass(frozen=True, eq=False)
class View:
    """Loads and stores by logical index, whatever the layout. `type` is the whole tensor's."""

    type: TensorType
    buffer: Buffer
    strides: Strides
    base: Expr = 0

    @classmethod
    def declare(cls, name: str, type: TensorType) -> View:
        itemsize = type.itemsize
        size = index(highest(type.nbytes) // itemsize)
        # Callers' arrays have only their natural alignment.
        buffer = tirx.decl_buffer([size], _stored(type), name, data_alignment=itemsize, layout=None)
        return cls(type, buffer, Strides.of(type))

    @classmethod
    def local(cls, code: Code, type: TensorType) -> View:
        return cls(type, code.local([type.size], _stored(type)), Strides.of(type))

    def __getitem__(self, position: Sequence[Expr]) -> Expr:
        value = tirx.BufferLoad(self.buffer, [self.offset(position)])
        if self.type.layout.storage == "bf16":
            return tirx.reinterpret("float32", value.astype("uint32") << 16)
        if self.type.layout.storage == "f16":
            return value.astype("float32")
        return tirx.NE(value, tirx.const(0, "uint8")) if self.type.dtype is DType.bool_ else value

    def load_or(self, fill: Expr, position: Sequence[Expr], checked: Sequence[int]) -> Expr:
        """The element, or `fill` if it lies outside the tensor along one of the `checked` axes."""
        if inside := self.inside(position, checked):
            return tirx.if_then_else(tirx.all(*inside), self[position], fill)
        return self[position]

    def inside(self, position: Sequence[Expr], checked: Sequence[int]) -> list[Expr]:
        """The conditions under which a position lies within the tensor."""
        bounds = [(index(position[axis]), self.type.shape[axis]) for axis in checked]
        return [condition for at, extent in bounds for condition in (at >= 0, at < extent)]

    def store(self, code: Code, position: Sequence[Expr], value: Expr) -> None:
        if self.type.dtype is DType.bool_:
            value = tirx.Select(value, tirx.const(1, "uint8"), tirx.const(0, "uint8"))
        if self.type.layout.storage == "bf16":
            value = _bfloat16_bits(code.let(value))
        code.store(self.buffer, [self.offset(position)], value)

    def offset(self, position: Sequence[Expr]) -> Expr:
        return index(self.base + self.strides.offset(position))

    def at(self, position: Sequence[Expr]) -> View:
        """The view whose origin is this element. Later indices must not cross a block's end."""
        return replace(self, base=self.base + self.strides.offset(position))

    def within(self, first: Expr) -> View:
        """The view of one entry of the first axis, without that axis."""
        entry = self.at([first] + [0] * (len(self.strides.axes) - 1))
        return replace(entry, strides=Strides(self.strides.axes[1:]))

    def shifted(self, elements: Expr) -> View:
        """The view whose origin lies so many elements further in memory."""
        return replace(self, base=self.base + elements)

    def stretched(self, shape: Shape) -> View:
        """The view broadcast to a shape."""
        return replace(self, strides=self.strides.stretched(shape))

    def merged(self, groups: Sequence[Sequence[int]]) -> View:
        """The view with one axis for each group of axes."""
        return replace(self, strides=self.strides.merged(groups))

    def sampled(self, axis: int, count: int, step: int) -> View:
        """The view of every `step`-th element along an axis."""
        return replace(self, strides=self.strides.sampled(axis, count, step))


def _bfloat16_bits(x: Expr) -> Expr:
    """Of the nearest one, with ties to even. A NaN must not carry into an infinity or a zero."""
    bits = tirx.Select(
        tirx.isnan(x), tirx.const(0x7FC00000, "uint32"), tirx.reinterpret("uint32", x)
    )
    return (bits + (bits >> 16 & 1) + 0x7FFF >> 16).astype("uint16")


def _stored(type: TensorType) -> str:
    if type.layout.storage:
        return STORAGES[type.layout.storage].units
    return "uint8" if type.dtype is DType.bool_ else type.dtype.value
