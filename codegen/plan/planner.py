"""From a selected graph to its program."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, cast

from layoutc.codegen.kernel.library import KernelLibrary
from layoutc.codegen.kernel.routine import Role
from layoutc.codegen.plan.buffer_assignment import (
    Address,
    BufferAssignment,
    input_symbols,
    stateless,
)
from layoutc.codegen.plan.memory import MemoryPlan
from layoutc.codegen.plan.node_order import Exchanges
from layoutc.codegen.plan.program import Program, Step
from layoutc.codegen.plan.script import Check, ReadCount, Scriptwriter
from layoutc.ir import Graph, Node
from layoutc.ir.binding import Binding, symbols_in
from layoutc.ir.control import Control, all_nodes
from layoutc.ir.sampling import usual_sizes
from layoutc.ir.sizes import RUN
from layoutc.ir.verifier import verify_symbols
from layoutc.ops import ReadSize
from layoutc.ops.narrow_weights import LoadedConstant


def plan_program(
    graph: Graph,
    kernels: KernelLibrary[Any],
    state: Mapping[str, int] | None = None,
    exchanges: Exchanges | None = None,
) -> Program:
    """Inputs and outputs that `state` gives an offset to lie there, and are not the caller's."""
    verify_symbols(graph)
    state, symbols, sizes = state or {}, input_symbols(graph), _usual_sizes(graph)
    assignment = BufferAssignment.of(graph, kernels, state, exchanges or Exchanges())
    memory = MemoryPlan(assignment, kernels, symbols)

    steps: list[Step] = []
    spans: dict[Node, range] = {}
    dependencies = memory.dependencies(is_sized=bool(sizes))
    for node, launches in assignment.launches.items():
        spans[node], places = range(len(steps), len(steps) + len(launches)), memory.places(node)
        for launch in launches:
            arguments = tuple(places[x.role][x.position] for x in launch.arguments)
            steps.append(Step(node, launch, arguments, next(dependencies)))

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
        live_bytes=memory.live_bytes,
        counter_bytes=memory.counter_bytes,
        thread_bytes=max((memory.thread_offsets(node)[-1] for node in spans), default=0),
        symbols=symbols,
        usual_sizes=sizes,
        guards=tuple(guards),
        floors=memory.arena.floors,
        script=tuple(script[len(guards) :]),
        loads=tuple(step for node in all_nodes(graph) for step in _loads(node, kernels)),
    )


def _loads(node: Node, kernels: KernelLibrary[Any]) -> Iterator[Step]:
    if isinstance(node.op, LoadedConstant):
        recipe = node.op.recipe
        for value in recipe.inputs:
            yield from _loads(value.node, kernels)
        places = {Role.INPUT: recipe.inputs, Role.OUTPUT: node.outputs}
        for launch in kernels.lower(recipe).launches:
            arguments = tuple(places[x.role][x.position] for x in launch.arguments)
            yield Step(recipe, launch, arguments, ())


def _usual_sizes(graph: Graph) -> Binding:
    if (sizes := usual_sizes(graph)) is None:
        return {symbol: symbol.usual for symbol in symbols_in(graph)}
    if not sizes and any(isinstance(node.op, Control) for node in graph.nodes):
        return {RUN: 0}  # a branch needs a script, even if its condition is a number
    return sizes
