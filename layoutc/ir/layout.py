"""How a tensor's logical axes are arranged in memory."""

from __future__ import annotations

import re
import string
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutc.ir.storage import STORAGES

_CUSTOMARY_LETTERS = {2: "NC", 3: "NCW", 4: "NCHW", 5: "NCDHW"}


def _letters(rank: int) -> str:
    return _CUSTOMARY_LETTERS.get(rank, string.ascii_uppercase[:rank])


@dataclass(frozen=True)
class Layout:
    """A permutation of the axes, outermost first, then blocks cut from some of them.

    NCHW8c is `Layout((0, 1, 2, 3), ((1, 8),))`. A blocked axis is padded to whole blocks. The
    padding holds zeros in a constant and anything at all elsewhere; no result depends on it.
    A `storage` holds the elements in fewer bits, as "bf16" does float32.
    """

    order: tuple[int, ...]
    blocks: tuple[tuple[int, int], ...] = ()
    storage: str = ""

    @classmethod
    def plain(cls, rank: int) -> Layout:
        return cls(tuple(range(rank)))

    @classmethod
    def parse(cls, name: str) -> Layout:
        name, _, storage = name.partition("_")
        outer = re.sub(r"\d+[a-z]", "", name)
        letters = _letters(len(outer))
        blocks = re.findall(r"(\d+)([a-z])", name)
        return cls(
            tuple(letters.index(letter) for letter in outer),
            tuple((letters.index(letter.upper()), int(size)) for size, letter in blocks),
            storage,
        )

    def __str__(self) -> str:
        letters = _letters(len(self.order))
        outer = "".join(letters[axis] for axis in self.order)
        blocks = "".join(f"{size}{letters[axis].lower()}" for axis, size in self.blocks)
        return outer + blocks + (self.storage and f"_{self.storage}")

    def __repr__(self) -> str:
        """Tuning caches hold it."""
        storage = self.storage and f", storage={self.storage!r}"
        return f"Layout(order={self.order}, blocks={self.blocks}{storage})"

    @property
    def is_plain(self) -> bool:
        return self == Layout.plain(len(self.order))

    def fits(self, rank: int) -> bool:
        return (
            sorted(self.order) == list(range(rank))
            and self.storage in ("", *STORAGES)
            and len(dict(self.blocks)) == len(self.blocks)
            and all(axis in self.order and size > 0 for axis, size in self.blocks)
        )

    def stored_as(self, storage: str) -> Layout:
        return replace(self, storage=storage)

    def block(self, axis: int) -> int:
        return dict(self.blocks).get(axis, 1)

    def physical_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        outer = (-(-shape[axis] // self.block(axis)) for axis in self.order)
        return (*outer, *(size for _, size in self.blocks))

    def transposed(self, perm: tuple[int, ...]) -> Layout:
        """The layout under which the same memory holds `numpy.transpose(tensor, perm)`."""
        return Layout(
            tuple(perm.index(axis) for axis in self.order),
            tuple((perm.index(axis), size) for axis, size in self.blocks),
            self.storage,
        )

    def pack(self, array: NDArray[Any]) -> NDArray[Any]:
        """The elements of a logical array as this layout stores them."""
        blocks = [self.block(axis) for axis in range(array.ndim)]
        padding = [(0, -size % block) for size, block in zip(array.shape, blocks, strict=True)]
        if any(after for _, after in padding):
            array = np.pad(array, padding)
        split = [n for size, b in zip(array.shape, blocks, strict=True) for n in (size // b, b)]
        inner = [*dict(self.blocks), *(a for a in self.order if a not in dict(self.blocks))]
        digits = [*(2 * axis for axis in self.order), *(2 * axis + 1 for axis in inner)]
        packed = np.ascontiguousarray(array.reshape(split).transpose(digits))
        packed = packed.reshape(self.physical_shape(array.shape))
        return STORAGES[self.storage].encode(packed) if self.storage else packed
