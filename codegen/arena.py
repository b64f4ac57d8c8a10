"""Packing buffers whose lifetimes are known into one block of memory."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

ALIGNMENT = 128  # a GPU's cache line, and two of a CPU's


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


@dataclass(eq=False)
class Lifetime:
    """A buffer that is in use from step `first` to step `last`, inclusive."""

    nbytes: int
    first: int
    last: int


def peak(buffers: Sequence[Lifetime]) -> int:
    changes = [(x.first, x.nbytes) for x in buffers] + [(x.last + 1, -x.nbytes) for x in buffers]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


def pack(buffers: Sequence[Lifetime]) -> tuple[dict[Lifetime, int], int]:
    """Each buffer's offset, and the size of the whole. The largest take the lowest gaps first."""
    neighbours: dict[Lifetime, list[Lifetime]] = {}
    live: list[Lifetime] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        live = [other for other in live if other.last >= buffer.first]
        neighbours[buffer] = list(live)
        for other in live:
            neighbours[other].append(buffer)
        live.append(buffer)

    offsets: dict[Lifetime, int] = {}
    for buffer in sorted(buffers, key=lambda buffer: -buffer.nbytes):
        taken = sorted((offsets[x], aligned(x.nbytes)) for x in neighbours[buffer] if x in offsets)
        offset = 0
        for start, size in taken:
            if start - offset >= buffer.nbytes:
                break
            offset = max(offset, start + size)
        offsets[buffer] = offset
    return offsets, max((offset + aligned(x.nbytes) for x, offset in offsets.items()), default=0)
