"""The blob that holds all of a library's constants."""

import hashlib
from collections.abc import Callable
from typing import BinaryIO

from layoutc.codegen.plan.arena import aligned
from layoutc.ir import Array, Layout, Value

WeightOffset = Callable[[Value], int]  # where a constant lies in the blob


class WeightBlob:
    """Packs each constant to its layout and appends it to a file. Equal ones are stored once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size = file, 0
        self._offsets: dict[bytes, int] = {}

    def reserve(self, nbytes: int) -> int:
        offset, self.size = self.size, self.size + aligned(nbytes)
        return offset

    def add(self, array: Array, layout: Layout) -> int:
        content = layout.pack(array).reshape(-1).view("uint8").data
        digest = hashlib.sha256(content).digest()
        if digest not in self._offsets:
            self._offsets[digest] = self.reserve(len(content))
            self._file.write(content)
            self._file.write(bytes(aligned(len(content)) - len(content)))
        return self._offsets[digest]
