"""Bounds that keep a damaged file from taking all memory or time. Real models lie far within."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from layoutc.ir import require

MAX_RANK = 24
MAX_ELEMENTS = 2**40
MAX_MADE_ELEMENTS = 2**29  # of one constant that is computed, and not stored in the file
MAX_FOLDING = 2**36  # elements and products of all such constants
MAX_NODES = 200_000  # with functions expanded
MAX_NESTING = 64
MAX_TRANSPOSED_REACH = 2**16  # and stride, of a transposed convolution

_most_made = ContextVar("most_made", default=MAX_MADE_ELEMENTS)


def require_tensor(shape: Sequence[int]) -> None:
    require(len(shape) <= MAX_RANK, f"a tensor has rank {len(shape)}, and the limit is {MAX_RANK}")
    require(
        math.prod(max(size, 1) for size in shape) <= MAX_ELEMENTS,
        f"a tensor has shape {tuple(shape)}, and the limit is {MAX_ELEMENTS:,} elements",
    )


def made(*shape: int) -> int:
    """The size of a constant that is about to be computed, if it may be."""
    size, most = math.prod(map(int, shape)), _most_made.get()
    require(
        size <= most, f"it would make a constant of {size:,} elements, and the limit is {most:,}"
    )
    return size


@contextmanager
def making_at_most(elements: int) -> Iterator[None]:
    token = _most_made.set(min(elements, MAX_MADE_ELEMENTS))
    try:
        yield
    finally:
        _most_made.reset(token)
