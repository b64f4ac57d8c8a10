"""The operands of a product, as the tensor maps through which their tiles are loaded."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from layoutc.codegen.cuda.hopper.base import K_BLOCK_BYTES
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.cuda.tensor_map import Im2colMap, TiledMap
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.codegen.tir.view import View
from layoutc.ir import DType
from layoutc.ir.sizes import highest, lowest
from layoutc.ops import Window

Locate = Callable[[Expr, Expr, Expr], Index]  # from a matrix, a tile's first row, and a k-block

_LONGEST_STRIDE = 8
_CORNER_BITS = 16  # which the spatial axes share


@dataclass(frozen=True, eq=False)
class TmaOperand:
    """A or B. A tile is some rows of 128 bytes of k, with zeros for all outside the tensor.

    `locate` gives its coordinates, innermost first, and after them im2col's offsets. Float32 is
    rounded to TF32 on the way: wgmma would cut off the low bits, a bias that grows with each layer.
    """

    tensor_map: Expr
    mode: str
    rank: int
    locate: Locate

    @classmethod
    def tiled(
        cls,
        routine: Routine,
        view: View,
        extents: Sequence[int],
        box: Sequence[int],
        locate: Locate,
    ) -> "TmaOperand":
        """Of an array of these `extents`, innermost first.

        `box` is a tile's shape along all axes but the first.
        """
        dtype = view.type.dtype
        tensor_map = TiledMap(
            view=view,
            dtype=dtype,
            dims=tuple(extents),
            strides=_strides(dtype, extents),
            box=(K_BLOCK_BYTES // dtype.numpy.itemsize, *box),
            swizzle=K_BLOCK_BYTES,
            rounds_to_tf32=dtype is DType.f32,
        )
        return cls(tensor_map.passed(routine), "tile", len(extents), locate)

    @classmethod
    def im2col(
        cls, routine: Routine, view: View, windows: Sequence[Window], pixels: int, locate: Locate
    ) -> "TmaOperand":
        """Of an image with its channels last. A tile has one tap of so many successive windows."""
        dtype, (batch, channels, *image) = view.type.dtype, view.type.shape
        extents = channels, *reversed(image), batch
        lower, upper = zip(*map(_corners, reversed(windows)), strict=True)
        tensor_map = Im2colMap(
            view=view,
            dtype=dtype,
            dims=extents,
            strides=_strides(dtype, extents),
            lower=lower,
            upper=upper,
            channels=K_BLOCK_BYTES // dtype.numpy.itemsize,
            pixels=pixels,
            element_strides=(1, *(window.stride for window in reversed(windows)), 1),
            swizzle=K_BLOCK_BYTES,
            rounds_to_tf32=dtype is DType.f32,
        )
        return cls(tensor_map.passed(routine), "im2col", len(extents), locate)

    def load(self, code: Block, to: Expr, barrier: Expr, *tile: Expr) -> None:
        """Start a load, whose bytes the mbarrier counts."""
        place = map(code.index, self.locate(*tile))
        code.call(f"lc_tma_{self.mode}{self.rank}", to, barrier, self.tensor_map, *place)

    def prefetch(self, code: Block, *tile: Expr) -> None:
        """Into L2, for a tiled operand of three axes."""
        place = map(code.index, self.locate(*tile))
        code.call(f"lc_tma_prefetch{self.rank}", self.tensor_map, *place)


def fits_im2col(windows: Sequence[Window]) -> bool:
    """Whether a tensor map can hold the windows, and an instruction their taps, in every run."""
    if len(windows) > 3:
        return False
    limit = 2 ** (_CORNER_BITS // len(windows) - 1)
    corners = [corner for window in windows for corner in _corners(window)]
    return all(-limit <= lowest(corner) and highest(corner) < limit for corner in corners) and all(
        window.stride <= _LONGEST_STRIDE and window.reach < 2 * limit for window in windows
    )


def _corners(window: Window) -> tuple[int, int]:
    """How far the first tap may lie from the axis's first element, and from its last."""
    before, after = window.pads
    return -before, after - (window.reach - 1)


def _strides(dtype: DType, extents: Sequence[int]) -> tuple[int, ...]:
    return tuple(dtype.numpy.itemsize * math.prod(extents[:at]) for at in range(1, len(extents)))
