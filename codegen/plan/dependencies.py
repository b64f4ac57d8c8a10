"""Which steps must wait for which.

It goes by memory and not by the graph, since a buffer of the arena is used again: a step waits for
those that wrote what it touches, and for those that read what it writes.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from layoutc.codegen.kernel.routine import Argument, Role
from layoutc.codegen.plan.buffer_assignment import Address, Place


@dataclass(frozen=True)
class _Access:
    """A step's use of the bytes from `start` to `stop`."""

    step: int
    start: int
    stop: int
    writes: bool


class Dependencies:
    """Follows the accesses of a program's steps, as they are added in order."""

    def __init__(self) -> None:
        self._steps = 0
        self._latest: dict[object, list[_Access]] = defaultdict(list)  # by block of memory

    def add(self, arguments: Sequence[Argument], places: Sequence[Place]) -> tuple[int, ...]:
        """Gives the earlier steps that the new one depends on."""
        step, earlier = self._steps, set()
        self._steps += 1
        for argument, place in zip(arguments, places, strict=True):
            # Constants never change, and a thread's scratch space is its own.
            if isinstance(place, Address) and place.space != "thread":
                is_callers = place.space in ("input", "output")
                memory, start = (place, 0) if is_callers else (place.space, place.offset)
                writes = argument.role is not Role.INPUT
                access = _Access(step, start, start + argument.nbytes, writes)
                earlier |= self._record(memory, access)
        return tuple(sorted(earlier - {step}))

    def _record(self, memory: object, new: _Access) -> set[int]:
        conflicts, kept = set(), [new]
        for old in self._latest[memory]:
            if (old.writes or new.writes) and old.start < new.stop and new.start < old.stop:
                conflicts.add(old.step)
            # What would wait for an access that is wholly overwritten waits for the new one.
            if not (new.writes and new.start <= old.start and old.stop <= new.stop):
                kept.append(old)
        self._latest[memory] = kept
        return conflicts
