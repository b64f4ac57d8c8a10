"""A selected graph as a list of steps, with an address for everything that they touch."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from layoutc.codegen.kernel.library import KernelLibrary
from layoutc.codegen.kernel.routine import Launch, Role
from layoutc.codegen.plan.arena import Lifetime, aligned, pack, peak
from layoutc.codegen.plan.buffer_assignment import Address, BufferAssignment, Place, stateless
from layoutc.codegen.plan.dependencies import Dependencies
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir import Graph, Node, TensorType, Value
from layoutc.ops import Contraction, Conv, FilterGradient
from layoutc.runtime.manifest import KernelRecord


@dataclass(frozen=True)
class Step:
    """One launch of a node, with what is passed for each of its arguments."""

    node: Node
    launch: Launch
    arguments: tuple[Place, ...]
    depends_on: tuple[int, ...]  # the steps that must have ended, by their place in the program


@dataclass(frozen=True)
class Program:
    """The steps that compute the outputs from the inputs, and the memory that they need."""

    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    steps: tuple[Step, ...]
    arena_bytes: int
    live_bytes: int  # the most that is in use at once, which no arena can be smaller than
    thread_bytes: int

    @property
    def nodes(self) -> list[Node]:
        """Those that run, in order."""
        return list(dict.fromkeys(step.node for step in self.steps))

    @property
    def kernels(self) -> list[KernelRecord]:
        steps = Counter(step.node for step in self.steps)
        return [
            KernelRecord(
                sources=list(node.sources),
                algorithm=str(node.algorithm),
                signature=f"{', '.join(map(str, node.input_types[:2]))} -> {node.types[0]}",
                steps=steps[node],
                flops=_flops(node),
                weight_bytes=sum(x.type.nbytes for x in node.inputs if x.constant is not None),
                nbytes=sum(type.nbytes for type in (*node.input_types, *node.types)),
            )
            for node in self.nodes
        ]


def plan_program(
    graph: Graph, kernels: KernelLibrary[Any], state: Mapping[str, int] | None = None
) -> Program:
    """Inputs and outputs that `state` gives an offset to lie there, and are not the caller's."""
    state = state or {}
    assignment = BufferAssignment.of(graph, kernels, state)
    lifetimes = _lifetimes(assignment)
    scratch: dict[Node, list[Lifetime]] = {}
    for time, node in enumerate(assignment.launches):
        shared = kernels.lower(node).operands(Role.SHARED_SCRATCH)
        scratch[node] = [Lifetime(argument.nbytes, time, time) for argument in shared]
    buffers = [*lifetimes.values(), *itertools.chain(*scratch.values())]
    offsets, arena_bytes = pack(buffers)

    def place(value: Value) -> Place:
        owner, offset = assignment.owner(value)
        if owner in lifetimes:
            return Address("arena", offsets[lifetimes[owner]] + offset)
        return assignment.external.get(owner, owner)

    steps, dependencies, thread_bytes = [], Dependencies(), 0
    for node, launches in assignment.launches.items():
        routine = kernels.lower(node)
        sizes = (aligned(argument.nbytes) for argument in routine.operands(Role.THREAD_SCRATCH))
        *starts, total = itertools.accumulate(sizes, initial=0)
        thread_bytes = max(thread_bytes, total)
        places: dict[Role, list[Place]] = {
            Role.INPUT: list(map(place, node.inputs)),
            Role.OUTPUT: list(map(place, node.outputs)),
            Role.SHARED_SCRATCH: [Address("arena", offsets[buffer]) for buffer in scratch[node]],
            Role.THREAD_SCRATCH: [Address("thread", start) for start in starts],
            Role.FAULT: [Address("fault", 0)],
            Role.SCALAR: list(routine.scalars.values()),
        }
        for launch in launches:
            arguments = tuple(places[x.role][x.position] for x in launch.arguments)
            depends_on = dependencies.add(launch.arguments, arguments)
            steps.append(Step(node, launch, arguments, depends_on))

    inputs = {name: value.type for name, value in stateless(graph.inputs, state).items()}
    outputs = {name: value.type for name, value in stateless(graph.outputs, state).items()}
    return Program(inputs, outputs, tuple(steps), arena_bytes, peak(buffers), thread_bytes)


def _lifetimes(assignment: BufferAssignment) -> dict[Value, Lifetime]:
    """Of the buffers that lie in the arena, counted in nodes."""
    lifetimes: dict[Value, Lifetime] = {}
    for time, node in enumerate(assignment.launches):
        for owner, _ in map(assignment.owner, (*node.inputs, *node.outputs)):
            if owner not in assignment.external and owner.constant is None:
                lifetimes.setdefault(owner, Lifetime(owner.type.nbytes, time, time)).last = time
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
