"""A selected graph as a list of steps, with an address for everything that they touch."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from layoutc.codegen.kernel.library import KernelLibrary
from layoutc.codegen.kernel.routine import Launch, Role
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
from layoutc.codegen.plan.script import Check, Command, ReadCount, Scriptwriter
from layoutc.codegen.plan.sized_arena import Floors
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir import Graph, Node, Size, Symbol, TensorType, Value
from layoutc.ir.binding import Binding, bound, symbols_in
from layoutc.ir.control import Control, bodies_of
from layoutc.ir.sampling import usual_sizes
from layoutc.ir.sizes import RUN, highest, is_fixed, substituted
from layoutc.ir.verifier import verify_symbols
from layoutc.ops import Contraction, Conv, FilterGradient, ReadSize
from layoutc.runtime.manifest import KernelRecord


@dataclass(frozen=True)
class Step:
    """One launch of a node, with what is passed for each of its arguments."""

    node: Node
    launch: Launch
    arguments: tuple[Place, ...]
    depends_on: tuple[int, ...]  # the steps that must have ended, by their place in the program

    @property
    def sizes(self) -> list[int]:
        """The run-time sizes that it is launched with."""
        parts = ((x.offset, x.skipped) if isinstance(x, Address) else (x,) for x in self.arguments)
        numbers = itertools.chain(*parts)
        return [x for x in (self.launch.tasks, self.launch.rounds, *numbers) if isinstance(x, Size)]


@dataclass(frozen=True)
class Program:
    """The steps that compute the outputs from the inputs, and the most memory that they need.

    With run-time sizes, a run gets its `symbols` from the inputs, checks the `guards`, sets the
    offsets in the arena by their `floors`, and then follows the `script`.
    """

    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    steps: tuple[Step, ...]
    arena_bytes: int
    live_bytes: int  # the most that is in use at once, which no arena can be smaller than
    thread_bytes: int
    symbols: tuple[Symbol, ...]
    usual_sizes: Binding  # of every symbol, so none if all sizes are fixed
    guards: tuple[Check, ...]
    floors: Floors
    script: tuple[Command, ...]

    @property
    def outputs_follow_data(self) -> bool:
        return not set(symbols_in(tuple(self.outputs.values()))) <= set(self.symbols)

    def usual(self, tensors: Mapping[str, TensorType]) -> dict[str, TensorType]:
        return {name: bound(type, self.usual_sizes) for name, type in tensors.items()}

    @property
    def nodes(self) -> list[Node]:
        """Those that run, in order."""
        return list(dict.fromkeys(step.node for step in self.steps))

    @property
    def kernels(self) -> list[KernelRecord]:
        steps = Counter(step.node for step in self.steps)
        return [self._record(node, steps[node]) for node in self.nodes]

    def _record(self, node: Node, steps: int) -> KernelRecord:
        flops, nbytes = _flops(node), sum(type.nbytes for type in (*node.input_types, *node.types))
        operands = ", ".join(map(str, node.input_types[:2]))
        return KernelRecord(
            sources=list(node.sources),
            algorithm=str(node.algorithm),
            signature=f"{operands} -> {node.types[0]}",
            steps=steps,
            flops=substituted(flops, self.usual_sizes),
            weight_bytes=sum(x.type.nbytes for x in node.inputs if x.constant is not None),
            nbytes=substituted(nbytes, self.usual_sizes),
            flops_formula=None if is_fixed(flops) else str(flops),
            nbytes_formula=None if is_fixed(nbytes) else str(nbytes),
        )


def plan_program(
    graph: Graph, kernels: KernelLibrary[Any], state: Mapping[str, int] | None = None
) -> Program:
    """Inputs and outputs that `state` gives an offset to lie there, and are not the caller's."""
    verify_symbols(graph)
    state, symbols, sizes = state or {}, input_symbols(graph), _usual_sizes(graph)
    assignment = BufferAssignment.of(graph, kernels, state)
    lifetimes = _lifetimes(assignment)
    scratch: dict[Node, list[Lifetime]] = {}
    for time, node in enumerate(assignment.launches):
        shared = kernels.lower(node).operands(Role.SHARED_SCRATCH)
        scratch[node] = [Lifetime(argument.nbytes, time, time) for argument in shared]
    buffers = [*lifetimes.values(), *itertools.chain(*scratch.values())]
    arena = sized_arena.place(buffers, symbols)
    offsets = arena.offsets

    def place(value: Value) -> Place:
        owner, offset = assignment.owner(value)
        if owner in lifetimes:
            return Address("arena", offsets[lifetimes[owner]] + offset)
        address = assignment.external.get(owner)
        return replace(address, skipped=offset) if address else owner

    steps: list[Step] = []
    dependencies, thread_bytes = Dependencies(), 0
    spans: dict[Node, range] = {}
    for node, launches in assignment.launches.items():
        routine = kernels.lower(node)
        own = (aligned(highest(x.nbytes)) for x in routine.operands(Role.THREAD_SCRATCH))
        *starts, total = itertools.accumulate(own, initial=0)
        thread_bytes = max(thread_bytes, total)
        places: dict[Role, list[Place]] = {
            Role.INPUT: list(map(place, node.inputs)),
            Role.OUTPUT: list(map(place, node.outputs)),
            Role.SHARED_SCRATCH: [Address("arena", offsets[buffer]) for buffer in scratch[node]],
            Role.THREAD_SCRATCH: [Address("thread", start) for start in starts],
            Role.FAULT: [Address("fault", 0)],
            Role.SCALAR: list(routine.scalars.values()),
        }
        spans[node] = range(len(steps), len(steps) + len(launches))
        for launch in launches:
            arguments = tuple(places[x.role][x.position] for x in launch.arguments)
            if sizes:  # which buffers share memory then depends on the run
                depends_on = tuple(range(len(steps))[-1:])
            else:
                depends_on = dependencies.add(launch.arguments, arguments)
            steps.append(Step(node, launch, arguments, depends_on))

    inputs = {name: value.type for name, value in stateless(graph.inputs, state).items()}
    outputs = {name: value.type for name, value in stateless(graph.outputs, state).items()}
    counts = {
        node: ReadCount(node.op.symbol, cast(Address, place(node.output)), node.sources)
        for node in spans
        if isinstance(node.op, ReadSize)
    }
    scopes = assignment.inlining.scopes
    script = Scriptwriter(graph, spans, counts, scopes).script(graph, symbols) if sizes else []
    guards = list(itertools.takewhile(lambda x: isinstance(x, Check), script))
    return Program(
        inputs,
        outputs,
        tuple(steps),
        arena.nbytes,
        peak([replace(x, nbytes=highest(x.nbytes)) for x in buffers]),
        thread_bytes,
        symbols,
        sizes,
        tuple(x for x in guards if isinstance(x, Check)),
        arena.floors,
        tuple(script[len(guards) :]),
    )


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


def _flops(node: Node) -> int:
    """Those of a contraction's products, as they are really done; none for other ops."""
    if not isinstance(node.op, Contraction):
        return 0
    result, weights = node.types[0], node.input_types[1]
    if isinstance(node.op, FilterGradient):  # as if it were direct
        return 2 * result.size * weights.size // weights.shape[1]
    if isinstance(node.op, Conv) and node.op.winograd:
        batch, _, height, width = result.shape
        tiles = batch * ceil_div(height, node.op.winograd) * ceil_div(width, node.op.winograd)
        return 2 * tiles * weights.size
    k = weights.size // weights.shape[0] if isinstance(node.op, Conv) else weights.shape[-2]
    return 2 * result.size * k
