"""An arena whose offsets follow the sizes of each run, so that a small input stays in cache.

The buffers are packed at their usual sizes. That gives an order from the bottom up, and in a run
each buffer lies right on top of those below it that are live at the same time.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from layoutc.codegen.plan.arena import Lifetime, aligned, neighbours_of, pack
from layoutc.ir import Symbol
from layoutc.ir.sizes import highest, is_fixed, maximum, symbols_of, usual

Floors = Mapping[Symbol, tuple[int, ...]]  # an offset is the largest of these, in order


@dataclass(frozen=True)
class ArenaPlan:
    """Each buffer's offset, and the most that the whole can take."""

    offsets: Mapping[Lifetime, int]
    nbytes: int
    floors: Floors


def place(buffers: Sequence[Lifetime], known: Collection[Symbol]) -> ArenaPlan:
    """A buffer whose size is not `known` as the run starts gets room for its largest."""
    if is_fixed(*(buffer.nbytes for buffer in buffers)):
        return ArenaPlan(*pack(buffers), floors={})

    # In a branch that is not taken, guards are not checked, and a size may come out negative.
    sizes = {x: maximum(aligned(x.nbytes), 0) for x in buffers}
    sizes |= {x: highest(n) for x, n in sizes.items() if not set(symbols_of(n)) <= set(known)}
    samples = {x: replace(x, nbytes=usual(sizes[x])) for x in buffers}
    packed, _ = pack(list(samples.values()))

    neighbours, below = neighbours_of(buffers), dict[Lifetime, list[Lifetime]]()
    offsets: dict[Lifetime, int] = {}
    floors: dict[Symbol, tuple[int, ...]] = {}
    for buffer in sorted(buffers, key=lambda x: packed[samples[x]]):
        below[buffer] = [x for x in neighbours[buffer] if x in offsets]
        covered = {lower for x in below[buffer] for lower in below[x]}
        ends = tuple(offsets[x] + sizes[x] for x in below[buffer] if x not in covered)
        if is_fixed(*ends):
            offsets[buffer] = max(ends, default=0)
        else:
            symbol = Symbol(f"offset.{len(floors)}", 0, max(map(highest, ends)), 0)
            floors[symbol], offsets[buffer] = ends, symbol.size
    return ArenaPlan(offsets, max(highest(offsets[x] + sizes[x]) for x in buffers), floors)
