"""Where all that a program's steps touch lies, and so which of them must wait for which."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace
from typing import Any

from layoutc.codegen.kernel.library import KernelLibrary
from layoutc.codegen.kernel.routine import Argument, Launch, Role
from layoutc.codegen.plan import sized_arena
from layoutc.codegen.plan.arena import Lifetime, aligned, peak
from layoutc.codegen.plan.branches import keep_branches_apart
from layoutc.codegen.plan.buffer_assignment import Address, BufferAssignment, Place
from layoutc.codegen.plan.dependencies import Dependencies, MemoryAccess, StepSet
from layoutc.ir import Node, Symbol, Value
from layoutc.ir.control import bodies_of
from layoutc.ir.sizes import highest

_FAULT = Address("fault", 0)


class MemoryPlan:
    """Where the values, the scratch space and the counters of a program's nodes lie."""

    def __init__(
        self, assignment: BufferAssignment, kernels: KernelLibrary[Any], known: Collection[Symbol]
    ) -> None:
        self._assignment, self._kernels = assignment, kernels
        self._lifetimes = _lifetimes(assignment)
        self._scratch: dict[Node, list[Lifetime]] = {}
        self._counters: dict[Node, list[Address]] = defaultdict(list)
        self.counter_bytes = 0
        for time, node in enumerate(assignment.launches):
            shared = kernels.lower(node).operands(Role.SHARED_SCRATCH)
            self._scratch[node] = [Lifetime(argument.nbytes, time, time) for argument in shared]
            for argument in kernels.lower(node).operands(Role.COUNTERS):
                self._counters[node].append(Address("counters", self.counter_bytes))
                self.counter_bytes += aligned(max(highest(argument.nbytes), 1))

        self._buffers = [*self._lifetimes.values(), *itertools.chain(*self._scratch.values())]
        self.live_bytes = peak([replace(x, nbytes=highest(x.nbytes)) for x in self._buffers])
        if kernels.machine.overlaps_steps:
            nodes = [self._by_buffer(node, *own) for node, own in assignment.launches.items()]
            keep_branches_apart(self._buffers, nodes)
        self.arena = sized_arena.place(self._buffers, known)

    def place(self, value: Value) -> Place:
        owner, offset = self._assignment.owner(value)
        if owner in self._lifetimes:
            return Address("arena", self.arena.offsets[self._lifetimes[owner]] + offset)
        address = self._assignment.external.get(owner)
        return replace(address, skipped=offset) if address else owner

    def places(self, node: Node) -> dict[Role, list[Place]]:
        """What is passed for each of a node's operands."""
        scratch = (self.arena.offsets[buffer] for buffer in self._scratch[node])
        return {
            Role.INPUT: list(map(self.place, node.inputs)),
            Role.OUTPUT: list(map(self.place, node.outputs)),
            Role.SHARED_SCRATCH: [Address("arena", offset) for offset in scratch],
            Role.THREAD_SCRATCH: [Address("thread", x) for x in self.thread_offsets(node)[:-1]],
            Role.COUNTERS: list(self._counters[node]),
            Role.FAULT: [_FAULT],
            Role.SCALAR: list(self._kernels.lower(node).scalars.values()),
        }

    def thread_offsets(self, node: Node) -> list[int]:
        """Where each piece of a thread's own scratch space starts, and where the last one ends."""
        pieces = self._kernels.lower(node).operands(Role.THREAD_SCRATCH)
        return list(itertools.accumulate((aligned(highest(x.nbytes)) for x in pieces), initial=0))

    def dependencies(self, is_sized: bool) -> Iterator[tuple[int, ...]]:
        """For each step, those that must have ended."""
        if not is_sized:
            return self._dependencies_by_address()
        if self._kernels.machine.overlaps_steps:
            return self._dependencies_by_buffer()
        return ((at - 1,) if at else () for at in itertools.count())

    def _dependencies_by_address(self) -> Iterator[tuple[int, ...]]:
        dependencies = Dependencies()
        for node, launches in self._assignment.launches.items():
            places = self.places(node)
            for launch in launches:
                accesses = (_access(x, places[x.role][x.position]) for x in launch.arguments)
                yield dependencies.add(filter(None, accesses))

    def _dependencies_by_buffer(self) -> Iterator[tuple[int, ...]]:
        """Offsets depend on the run, so a buffer may lie on any that died before it was born."""
        dependencies, dying = Dependencies(), defaultdict(list)
        for buffer in self._buffers:
            dying[buffer.last].append(buffer)
        users_of_the_dead: list[StepSet] = [0]  # as each node starts
        for time, (node, launches) in enumerate(self._assignment.launches.items()):
            for launch in launches:
                accesses = self._by_buffer(node, launch)
                births = (x.memory.first for x in accesses if isinstance(x.memory, Lifetime))
                yield dependencies.add(accesses, users_of_the_dead[max(births, default=0)])
            users_of_the_dead.append(users_of_the_dead[time])
            for buffer in dying[time]:
                users_of_the_dead[-1] |= dependencies.users[buffer]

    def _by_buffer(self, node: Node, *launches: Launch) -> list[MemoryAccess]:
        """The accesses of some of a node's launches, each to the whole of a buffer."""
        buffers: dict[Role, list[Hashable]] = {
            Role.INPUT: list(map(self._buffer_of, node.inputs)),
            Role.OUTPUT: list(map(self._buffer_of, node.outputs)),
            Role.SHARED_SCRATCH: list(self._scratch[node]),
            Role.COUNTERS: list(self._counters[node]),
            Role.FAULT: [_FAULT],
        }
        arguments = (x for launch in launches for x in launch.arguments if x.role in buffers)
        return [MemoryAccess(buffers[x.role][x.position], x.is_written) for x in arguments]

    def _buffer_of(self, value: Value) -> Hashable:
        owner, _ = self._assignment.owner(value)
        return self._lifetimes.get(owner) or self._assignment.external.get(owner, owner)


def _access(argument: Argument, place: Place) -> MemoryAccess | None:
    """None for a constant, which never changes, and for a thread's own scratch space."""
    if not isinstance(place, Address) or place.space == "thread":
        return None
    is_callers = place.space in ("input", "output")
    memory, start = (place, 0) if is_callers else (place.space, place.offset)
    return MemoryAccess(memory, argument.is_written, start, start + argument.nbytes)


def _lifetimes(assignment: BufferAssignment) -> dict[Value, Lifetime]:
    """Of the buffers that lie in the arena, counted in nodes."""
    lifetimes: dict[Value, Lifetime] = {}
    for time, node in enumerate(assignment.launches):
        passed = [x for body in bodies_of(node.op).values() for x in body.inputs.values()]
        read = passed or node.inputs  # a loop reads its first values from their homes
        for owner, _ in map(assignment.owner, (*read, *node.outputs)):
            if owner not in assignment.external and owner.constant is None:
                lifetimes.setdefault(owner, Lifetime(owner.type.nbytes, time, time)).last = time
    times = {node: time for time, node in enumerate(assignment.launches)}
    for loop, repeated in assignment.inlining.loops.items():  # the next trip needs outer values too
        end = max(times.get(node, 0) for node in (loop, *repeated))
        for lifetime in lifetimes.values():
            if lifetime.first <= times[loop] <= lifetime.last:
                lifetime.last = max(lifetime.last, end)
    return lifetimes
