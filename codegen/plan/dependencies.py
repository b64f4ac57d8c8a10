"""Which steps must wait for which.

It goes by memory and not by the graph, since a buffer of the arena is used again: a step waits for
those that wrote what it touches, and for those that read what it writes.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

StepSet = int  # with a bit for each step


@dataclass(frozen=True)
class MemoryAccess:
    """A use of the bytes from `start` to `stop` in a block of memory, or else of all of it."""

    memory: Hashable
    writes: bool
    start: int = 0
    stop: int = 1

    def conflicts_with(self, other: "MemoryAccess") -> bool:
        return (self.writes or other.writes) and self.start < other.stop and other.start < self.stop

    def overwrites(self, other: "MemoryAccess") -> bool:
        return self.writes and self.start <= other.start and other.stop <= self.stop


class Dependencies:
    """Follows the accesses of a program's steps, as they are added in order."""

    def __init__(self) -> None:
        self.ancestors: list[StepSet] = []  # all that each step follows, however indirectly
        self.users: dict[Hashable, StepSet] = defaultdict(int)  # of each block of memory
        self._latest: dict[Hashable, list[tuple[int, MemoryAccess]]] = defaultdict(list)

    def add(self, accesses: Iterable[MemoryAccess], after: StepSet = 0) -> tuple[int, ...]:
        """Gives the earlier steps that the new one depends on, less those that the rest imply."""
        step = len(self.ancestors)
        for access in accesses:
            after |= self._record(step, access)
        direct, ancestors = [], 0
        while missing := after & ~ancestors & ~(1 << step):
            direct.append(latest := missing.bit_length() - 1)
            ancestors |= self.ancestors[latest] | 1 << latest
        self.ancestors.append(ancestors)
        return tuple(reversed(direct))

    def _record(self, step: int, new: MemoryAccess) -> StepSet:
        conflicts, kept = 0, [(step, new)]
        for earlier, old in self._latest[new.memory]:
            if new.conflicts_with(old):
                conflicts |= 1 << earlier
            if not new.overwrites(old):  # else what would wait for the old one waits for the new
                kept.append((earlier, old))
        self._latest[new.memory] = kept
        self.users[new.memory] |= 1 << step
        return conflicts
