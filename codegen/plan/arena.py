"""Packing buffers whose lifetimes are known into one block of memory."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

K = TypeVar("K")

ALIGNMENT = 128  # a GPU's cache line, and two of a CPU's
_TRIES, _NEAR = 24, 1.03


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def end_to_end(sizes: Mapping[K, int]) -> dict[K, int]:
    """The offsets of buffers that all live at once."""
    starts = itertools.accumulate(map(aligned, sizes.values()), initial=0)
    return dict(zip(sizes, starts, strict=False))


@dataclass(eq=False)
class Lifetime:
    """A buffer that is in use from step `first` to step `last`, inclusive."""

    nbytes: int
    first: int
    last: int


def peak(buffers: Sequence[Lifetime]) -> int:
    """The most bytes that are live at once."""
    births = [(buffer.first, buffer.nbytes) for buffer in buffers]
    deaths = [(buffer.last + 1, -buffer.nbytes) for buffer in buffers]
    return max(itertools.accumulate(change for _, change in sorted(births + deaths)), default=0)


def pack(buffers: Sequence[Lifetime]) -> tuple[dict[Lifetime, int], int]:
    """Each buffer's offset, and the size of the whole.

    The largest take the lowest gaps first. Those that end up highest then move ahead in the order,
    until the whole is near the peak or the tries are spent.
    """
    neighbours = neighbours_of(buffers)
    priority, least = {buffer: float(buffer.nbytes) for buffer in buffers}, peak(buffers)
    packings = []
    for _ in range(_TRIES):
        offsets = _first_fit(sorted(buffers, key=lambda buffer: -priority[buffer]), neighbours)
        ends = {buffer: offset + aligned(buffer.nbytes) for buffer, offset in offsets.items()}
        packings.append((offsets, max(ends.values(), default=0)))
        highest = [buffer for buffer, end in ends.items() if end > _NEAR * aligned(least)]
        if not highest:
            break
        for buffer in highest:
            priority[buffer] *= 2
    return min(packings, key=lambda packing: packing[1])


def neighbours_of(buffers: Sequence[Lifetime]) -> dict[Lifetime, list[Lifetime]]:
    """For each buffer, the others that are live at some time when it is."""
    neighbours: dict[Lifetime, list[Lifetime]] = {}
    live: list[Lifetime] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        live = [other for other in live if other.last >= buffer.first]
        neighbours[buffer] = list(live)
        for other in live:
            neighbours[other].append(buffer)
        live.append(buffer)
    return neighbours


def _first_fit(
    order: Sequence[Lifetime], neighbours: Mapping[Lifetime, Sequence[Lifetime]]
) -> dict[Lifetime, int]:
    offsets: dict[Lifetime, int] = {}
    for buffer in order:
        taken = sorted((offsets[x], aligned(x.nbytes)) for x in neighbours[buffer] if x in offsets)
        offset = 0
        for start, size in taken:
            if start - offset >= buffer.nbytes:
                break
            offset = max(offset, start + size)
        offsets[buffer] = offset
    return offsets
