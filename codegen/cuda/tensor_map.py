"""Tensor maps, which tell Hopper's tensor memory accelerator how to cut boxes from a tensor.

A map holds an address, so the runtime encodes it as its step is launched or recorded, and passes
its 128 bytes as a parameter. Axes are listed innermost first, as the driver takes them. What a box
takes from outside the tensor is zeros.
"""

from dataclasses import dataclass
from typing import Literal

from tvm import ir, tirx

from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.view import View
from layoutc.ir import DType


@dataclass(frozen=True, kw_only=True)
class TensorMap:
    """Some of an operand's memory, as a tensor of `dims`. Those may be run-time sizes.

    In a run where one of them is 0 there is no map, and the kernel must not use it.
    """

    view: View  # an input, an output or scratch space, from its start
    offset: int = 0  # in bytes
    dtype: DType
    dims: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, for all axes but the innermost
    element_strides: tuple[int, ...] = ()  # the steps that a box takes; none stands for ones
    swizzle: Literal[0, 32, 64, 128] = 0  # the bytes of shared memory that its pattern spans
    rounds_to_tf32: bool = False

    def __post_init__(self) -> None:
        assert isinstance(self.view.base, int)
        assert self.view.base == 0
        assert len(self.strides) == len(self.dims) - 1

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.offset, *self.dims, *self.strides

    def passed(self, routine: Routine) -> Expr:
        """The address of the parameter that holds it, in any launch that uses this."""
        parameter = tirx.Var("tensor_map", ir.PointerType(tirx.TensorMapType()))
        address = tirx.address_of(routine.described(self.view, self, parameter))
        return tirx.reinterpret("handle", address)


@dataclass(frozen=True, kw_only=True)
class TiledMap(TensorMap):
    """A copy takes a `box` of elements from given coordinates."""

    box: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Im2colMap(TensorMap):
    """A copy takes so many `channels` of successive `pixels`, each moved by one tap of a filter.

    The pixels run through the spatial axes, from `lower` to the last index plus `upper`, and then
    through the batch.
    """

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    channels: int
    pixels: int

    @property
    def sizes(self) -> tuple[int, ...]:
        return *super().sizes, *self.lower, *self.upper
