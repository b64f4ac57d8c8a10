"""The blob that holds all of a library's constants."""

import hashlib
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from layoutc.codegen.plan.arena import aligned
from layoutc.ir import Array, Layout, Value

WeightOffset = Callable[[Value], int]  # where a constant lies in the blob


class WeightBlob:
    """Packs each constant to its layout and appends it to a file. Equal ones are stored once.

    Those that are computed at load lie before the blob, at negative offsets.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size = file, 0
        self._offsets: dict[bytes, int] = {}
        self._loaded: dict[tuple[bytes, Layout], int] = {}
        self._lowest = 0

    def reserve(self, nbytes: int) -> int:
        offset, self.size = self.size, self.size + aligned(nbytes)
        return offset

    def reserve_loaded(self, value: Value) -> int:
        key = hashlib.sha256(np.ascontiguousarray(value.constant).data).digest(), value.type.layout
        if key not in self._loaded:
            self._loaded[key] = self._lowest = self._lowest - aligned(value.type.nbytes)
        return self._loaded[key]

    def add(self, array: Array, layout: Layout) -> int:
        content = layout.pack(array).reshape(-1).view("uint8").data
        digest = hashlib.sha256(content).digest()
        if digest not in self._offsets:
            self._offsets[digest] = self.reserve(len(content))
            self._file.write(content)
            self._file.write(bytes(aligned(len(content)) - len(content)))
        return self._offsets[digest]
