"""A selected graph as a list of launches, with a home in memory for everything they touch."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from layoutc.codegen.arena import Lifetime, aligned, pack
from layoutc.codegen.routine import Launch, Role
from layoutc.codegen.target import Target
from layoutc.ir import Graph, Node, TensorType, Value
from layoutc.ops import Dimshuffle


@dataclass(frozen=True)
class Address:
    """An offset in "arena", "thread" or "fault" memory; or which "input" or "output"."""

    space: str
    offset: int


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
    thread_bytes: int


def plan_program(graph: Graph, target: Target[Any]) -> Program:
    nodes, owners, homes = _assign_owners(graph, target)
    lifetimes: dict[Value, Lifetime] = {}
    scratch: dict[Node, list[Lifetime]] = {}
    for time, node in enumerate(nodes):
        for value in node.inputs:
            if owners[value] in lifetimes:
                lifetimes[owners[value]].last = time
        lifetimes |= {
            v: Lifetime(v.type.nbytes, time, time) for v in node.outputs if v not in homes
        }
        shared = target.lower(node).operands(Role.SHARED_SCRATCH)
        scratch[node] = [Lifetime(operand.nbytes, time, time) for operand in shared]
    offsets, arena_bytes = pack([*lifetimes.values(), *itertools.chain(*scratch.values())])
    homes |= {value: Address("arena", offsets[lifetime]) for value, lifetime in lifetimes.items()}

    steps, thread_bytes = [], 0
    for node in nodes:
        routine = target.lower(node)
        sizes = (aligned(operand.nbytes) for operand in routine.operands(Role.THREAD_SCRATCH))
        *starts, total = itertools.accumulate(sizes, initial=0)
        thread_bytes = max(thread_bytes, total)
        places: dict[Role, list[Address | Value]] = {
            Role.INPUT: [homes.get(owners[value], owners[value]) for value in node.inputs],
            Role.OUTPUT: [homes[value] for value in node.outputs],
            Role.SHARED_SCRATCH: [Address("arena", offsets[buffer]) for buffer in scratch[node]],
            Role.THREAD_SCRATCH: [Address("thread", start) for start in starts],
            Role.FAULT: [Address("fault", 0)],
        }
        for launch in routine.launches:
            arguments = tuple(places[operand.role][operand.position] for operand in launch.operands)
            steps.append(Step(node, launch, arguments))

    inputs, outputs = ({k: v.type for k, v in x.items()} for x in (graph.inputs, graph.outputs))
    return Program(target, inputs, outputs, tuple(steps), arena_bytes, thread_bytes)


def _assign_owners(
    graph: Graph, target: Target[Any]
) -> tuple[list[Node], dict[Value, Value], dict[Value, Address]]:
    """The nodes that run, the value whose memory each value is, and the callers' buffers."""
    nodes: list[Node] = []
    owners: dict[Value, Value] = {}
    for node in graph.nodes:
        owners |= {value: value for value in node.outputs}
        if node.inputs and target.lower(node).launches:
            nodes.append(node)
        elif node.inputs:
            owners[node.output] = owners[node.inputs[0]]

    homes = {value: Address("input", at) for at, value in enumerate(graph.inputs.values())}
    for at, value in enumerate(graph.outputs.values()):
        owner = owners[value]
        if not value.type.size:
            continue
        if owner in homes or owner.constant is not None:
            # Its memory is an input, a constant or an earlier output, so it has to be copied.
            algorithm = target.copy(value.type, value.type.layout).algorithm
            op = Dimshuffle(value.type.layout.order)
            nodes.append(Node(op, (value,), (value.type,), value.node.sources, algorithm))
            owner = nodes[-1].output
        homes[owner] = Address("output", at)
    return nodes, owners, homes
