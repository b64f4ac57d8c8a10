"""From a selected graph to its program."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, cast

from layoutc.codegen.kernel.library import KernelLibrary
from layoutc.codegen.kernel.routine import Role
from layoutc.codegen.plan import sized_arena
from layoutc.codegen.plan.arena import Lifetime, aligned, peak
from layoutc.codegen.plan.buffer_assignment import (
    Address,
    BufferAssignment,
    Place,
    input_symbols,
    stateless,
)
from layoutc.codegen.plan.dependencies import Dependencies
from layoutc.codegen.plan.program import Program, Step
from layoutc.codegen.plan.script import Check, ReadCount, Scriptwriter
from layoutc.ir import Graph, Node, Symbol, Value
from layoutc.ir.binding import Binding, symbols_in
from layoutc.ir.control import Control, bodies_of
from layoutc.ir.sampling import usual_sizes
from layoutc.ir.sizes import RUN, highest
from layoutc.ir.verifier import verify_symbols
from layoutc.ops import ReadSize


def plan_program(
    graph: Graph, kernels: KernelLibrary[Any], state: Mapping[str, int] | None = None
) -> Program:
    """Inputs and outputs that `state` gives an offset to lie there, and are not the caller's."""
    verify_symbols(graph)
    state, symbols, sizes = state or {}, input_symbols(graph), _usual_sizes(graph)
    assignment = BufferAssignment.of(graph, kernels, state)
    memory = _Memory(assignment, kernels, symbols)

    steps: list[Step] = []
    spans: dict[Node, range] = {}
    dependencies = Dependencies()
    for node, launches in assignment.launches.items():
        spans[node], places = range(len(steps), len(steps) + len(launches)), memory.places(node)
        for launch in launches:
            arguments = tuple(places[x.role][x.position] for x in launch.arguments)
            if sizes:  # which buffers share memory then depends on the run
                depends_on = tuple(range(len(steps))[-1:])
            else:
                depends_on = dependencies.add(launch.arguments, arguments)
            steps.append(Step(node, launch, arguments, depends_on))

    counts = {
        node: ReadCount(node.op.symbol, cast(Address, memory.place(node.output)), node.sources)
        for node in spans
        if isinstance(node.op, ReadSize)
    }
    writer = Scriptwriter(graph, spans, counts, assignment.inlining.scopes)
    script = writer.script(graph, symbols) if sizes else []
    guards = cast(list[Check], list(itertools.takewhile(lambda x: isinstance(x, Check), script)))
    return Program(
        inputs={name: value.type for name, value in stateless(graph.inputs, state).items()},
        outputs={name: value.type for name, value in stateless(graph.outputs, state).items()},
        steps=tuple(steps),
        arena_bytes=memory.arena.nbytes,
        live_bytes=peak([replace(x, nbytes=highest(x.nbytes)) for x in memory.buffers]),
        thread_bytes=max((memory.thread_offsets(node)[-1] for node in spans), default=0),
        symbols=symbols,
        usual_sizes=sizes,
        guards=tuple(guards),
        floors=memory.arena.floors,
        script=tuple(script[len(guards) :]),
    )


class _Memory:
    """Where the values and the scratch space of a program's nodes lie."""

    def __init__(
        self, assignment: BufferAssignment, kernels: KernelLibrary[Any], known: Collection[Symbol]
    ) -> None:
        self._assignment, self._kernels = assignment, kernels
        self._lifetimes = _lifetimes(assignment)
        self._scratch: dict[Node, list[Lifetime]] = {}
        for time, node in enumerate(assignment.launches):
            shared = kernels.lower(node).operands(Role.SHARED_SCRATCH)
            self._scratch[node] = [Lifetime(argument.nbytes, time, time) for argument in shared]
        self.buffers = [*self._lifetimes.values(), *itertools.chain(*self._scratch.values())]
        self.arena = sized_arena.place(self.buffers, known)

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
            Role.FAULT: [Address("fault", 0)],
            Role.SCALAR: list(self._kernels.lower(node).scalars.values()),
        }

    def thread_offsets(self, node: Node) -> list[int]:
        """Where each piece of a thread's own scratch space starts, and where the last one ends."""
        pieces = self._kernels.lower(node).operands(Role.THREAD_SCRATCH)
        return list(itertools.accumulate((aligned(highest(x.nbytes)) for x in pieces), initial=0))


def _usual_sizes(graph: Graph) -> Binding:
    if (sizes := usual_sizes(graph)) is None:
        return {symbol: symbol.usual for symbol in symbols_in(graph)}
    if not sizes and any(isinstance(node.op, Control) for node in graph.nodes):
        return {RUN: 0}  # a branch needs a script, even if its condition is a number
    return sizes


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
