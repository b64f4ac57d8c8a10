"""A selected graph as a list of launches, with a home in memory for everything they touch."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.kernel.routine import Launch, Role
from layoutc.codegen.plan.arena import Lifetime, aligned, pack, peak
from layoutc.codegen.plan.buffer_assignment import Address, Homes
from layoutc.codegen.target import Target
from layoutc.ir import Graph, Node, TensorType, Value
from layoutc.ops import Contraction, Conv, FilterGradient
from layoutc.runtime.manifest import KernelRecord


@dataclass(frozen=True)
class Step:
    """Each argument is an address, or a constant that is to go in the weight blob."""

    node: Node
    launch: Launch
    arguments: tuple[Address | Value, ...]


@dataclass(frozen=True)
class Program:
    target: Target[Any]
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
                flops=flops(node),
                weight_bytes=sum(x.type.nbytes for x in node.inputs if x.constant is not None),
                nbytes=sum(type.nbytes for type in (*node.input_types, *node.types)),
            )
            for node in self.nodes
        ]


def flops(node: Node) -> int:
    """Those of a contraction's products, as they are really done; none for other ops."""
    if not isinstance(node.op, Contraction):
        return 0
    result, weights = node.types[0], node.input_types[1]
    if isinstance(node.op, FilterGradient):  # as if it were direct
        return 2 * result.size * weights.size // weights.shape[1]
    if isinstance(node.op, Conv) and node.op.winograd:
        tiles = Geometry.of(node.op, *node.input_types[:2]).tile_count(node.op.winograd)
        return 2 * tiles * weights.size
    depth = weights.size // weights.shape[0] if isinstance(node.op, Conv) else weights.shape[-2]
    return 2 * result.size * depth


def plan_program(
    graph: Graph, target: Target[Any], state: Mapping[str, int] | None = None
) -> Program:
    """Inputs and outputs that `state` gives an offset to lie there, and are not the caller's."""
    state = state or {}
    homes = Homes.of(graph, target, state)
    lifetimes: dict[Value, Lifetime] = {}
    scratch: dict[Node, list[Lifetime]] = {}
    for time, node in enumerate(homes.launches):
        for owner, _ in map(homes.owner, (*node.inputs, *node.outputs)):
            if owner not in homes.callers and owner.constant is None:
                lifetimes.setdefault(owner, Lifetime(owner.type.nbytes, time, time)).last = time
        shared = target.lower(node).operands(Role.SHARED_SCRATCH)
        scratch[node] = [Lifetime(operand.nbytes, time, time) for operand in shared]
    buffers = [*lifetimes.values(), *itertools.chain(*scratch.values())]
    offsets, arena_bytes = pack(buffers)

    def place(value: Value) -> Address | Value:
        owner, offset = homes.owner(value)
        if owner in lifetimes:
            return Address("arena", offsets[lifetimes[owner]] + offset)
        return homes.callers.get(owner, owner)

    steps, thread_bytes = [], 0
    for node, launches in homes.launches.items():
        routine = target.lower(node)
        sizes = (aligned(operand.nbytes) for operand in routine.operands(Role.THREAD_SCRATCH))
        *starts, total = itertools.accumulate(sizes, initial=0)
        thread_bytes = max(thread_bytes, total)
        places: dict[Role, list[Address | Value]] = {
            Role.INPUT: list(map(place, node.inputs)),
            Role.OUTPUT: list(map(place, node.outputs)),
            Role.SHARED_SCRATCH: [Address("arena", offsets[buffer]) for buffer in scratch[node]],
            Role.THREAD_SCRATCH: [Address("thread", start) for start in starts],
            Role.FAULT: [Address("fault", 0)],
        }
        for launch in launches:
            arguments = tuple(places[operand.role][operand.position] for operand in launch.operands)
            steps.append(Step(node, launch, arguments))

    inputs, outputs = (
        {k: v.type for k, v in x.items() if k not in state} for x in (graph.inputs, graph.outputs)
    )
    return Program(target, inputs, outputs, tuple(steps), arena_bytes, peak(buffers), thread_bytes)
