"""Bounds that keep a damaged file from taking all memory or time. Real models lie far within."""

import math
from collections.abc import Sequence

from layoutc.ir import require
from layoutc.ir.sizes import highest

MAX_RANK = 24
MAX_ELEMENTS = 2**40
MAX_MADE_ELEMENTS = 2**29  # of one constant that is computed, and not stored in the file
MAX_FOLDING = 2**36  # elements and products of all such constants
MAX_NODES = 200_000  # with functions expanded
MAX_NESTING = 64
MAX_TRANSPOSED_REACH = 2**16  # and stride, of a transposed convolution


def require_tensor(shape: Sequence[int]) -> None:
    require(len(shape) <= MAX_RANK, f"a tensor has rank {len(shape)}, and the limit is {MAX_RANK}")
    require(
        highest(math.prod(size for size in shape if size != 0)) <= MAX_ELEMENTS,
        f"a tensor has shape {tuple(shape)}, and the limit is {MAX_ELEMENTS:,} elements",
    )


def made(*shape: int) -> int:
    """The size of a constant that is about to be computed, if it may be."""
    size = math.prod(map(int, shape))
    require(
        size <= MAX_MADE_ELEMENTS,
        f"it would make a constant of {size:,} elements, and the limit is {MAX_MADE_ELEMENTS:,}",
    )
    return size
