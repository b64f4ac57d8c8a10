"""Which memory each value of a selected graph lies in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from layoutc.codegen.kernel.library import KernelLibrary
from layoutc.codegen.kernel.routine import Launch
from layoutc.codegen.plan.handovers import Handovers
from layoutc.codegen.plan.inlining import Inlining, copy_of, is_view
from layoutc.codegen.plan.node_order import Exchanges, InPlaceUpdates
from layoutc.ir import Graph, Node, Symbol, Value, require
from layoutc.ir.sizes import RUN, symbols_of
from layoutc.ops import ReadSize, ScatterInPlace


@dataclass(frozen=True)
class Address:
    """Which "input" or "output"; or else an offset in memory of the context's own.

    That is "arena", "state", "thread", "counters" or "fault".
    """

    space: str
    offset: int
    skipped: int = 0  # the bytes of that input or output before it


Place = Address | Value | int  # what is passed for an argument: memory, a constant or a scalar


@dataclass
class BufferAssignment:
    """The buffer that each value lies in, and the launches that are left to run.

    A view lies in the value that it is a view of, and a concat's part in the whole that it joins.
    """

    inlining: Inlining
    launches: dict[Node, list[Launch]] = field(default_factory=dict)  # of the nodes that run
    external: dict[Value, Address] = field(default_factory=dict)  # the caller's, and state
    _early_symbols: set[Symbol] = field(default_factory=set)
    _within: dict[Value, tuple[Value, int]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        graph: Graph,
        kernels: KernelLibrary[Any],
        state: Mapping[str, int],
        exchanges: Exchanges,
    ) -> "BufferAssignment":
        inlining = Inlining(graph, kernels)
        assignment = cls(inlining, _early_symbols=set(input_symbols(graph)))
        assignment._within = {view: (value, 0) for view, value in inlining.views.items()}
        for copy, handover in inlining.handovers.items():
            assignment._within[copy.output] = handover.home, handover.offset
        for node in (node for node in inlining.scopes if node.needs_kernel):
            if is_view(node, kernels):
                assignment._within[node.output] = assignment.owner(node.inputs[0])
            # The host reads a size, and needs the tensor till then.
            if not is_view(node, kernels) or isinstance(node.op, ReadSize):
                assignment.launches[node] = list(kernels.lower(node).launches)
        assignment._assign_inputs_and_outputs(graph, kernels, state)
        assignment._assign_state(graph, kernels, state, exchanges)
        assignment._require_scatters_in_place()
        for node in list(assignment.launches):
            assignment._join_in_place(node, kernels)
        assignment._hand_over_in_place()
        assignment._overwrite_dead_inputs(kernels)
        return assignment

    def owner(self, value: Value) -> tuple[Value, int]:
        """The value that has memory of its own, and the offset of this one in it."""
        path = []
        while value in self._within:
            path.append(value)
            value, _ = self._within[value]
        offset = 0
        for inner in reversed(path):  # shortened for the next time, since concats nest deeply
            offset += self._within[inner][1]
            self._within[inner] = value, offset
        return value, offset

    def _assign_inputs_and_outputs(
        self, graph: Graph, kernels: KernelLibrary[Any], state: Mapping[str, int]
    ) -> None:
        for name, value in graph.inputs.items():
            if name in state:
                self.external[value] = Address("state", state[name])
        for at, value in enumerate(stateless(graph.inputs, state).values()):
            self.external[value] = Address("input", at)
        for at, value in enumerate(stateless(graph.outputs, state).values()):
            if value.type.size != 0:
                self.external[self._free_owner(value, kernels)] = Address("output", at)

    def _assign_state(
        self,
        graph: Graph,
        kernels: KernelLibrary[Any],
        state: Mapping[str, int],
        exchanges: Exchanges,
    ) -> None:
        """A new value is computed over the old one, or else copied there at the end."""
        names, fresh = [name for name in graph.outputs if name in state], {}
        for name in (name for name in names if name not in graph.inputs):
            fresh[name] = self._free_owner(graph.outputs[name], kernels)
            self.external[fresh[name]] = Address("state", state[name])
        new = {x: self._free_owner(graph.outputs[x], kernels) for x in names if x not in fresh}

        def buffer_of(value: Value) -> Value:
            return self.owner(value)[0]

        nodes = exchanges.ordered(list(self.launches), graph, fresh | new, buffer_of)
        updates, late = InPlaceUpdates(nodes, buffer_of), {}
        for name, owner in new.items():
            is_alone = list(new.values()).count(owner) == 1
            if is_alone and updates.put_in_place(graph.inputs[name], owner):
                self.external[owner] = Address("state", state[name])
            else:
                late[name] = owner
        self.launches = {node: self.launches[node] for node in updates.order}
        for name, owner in late.items():
            self.external[self._copied(owner, kernels)] = Address("state", state[name])

    def _require_scatters_in_place(self) -> None:
        for node in (node for node in self.launches if isinstance(node.op, ScatterInPlace)):
            old, new = (self.external.get(self.owner(x)[0]) for x in (node.inputs[0], node.output))
            require(old and old == new, "scatter_in_place must replace the state that it reads")

    def _free_owner(self, value: Value, kernels: KernelLibrary[Any]) -> Value:
        """If its memory is an input, a constant or an earlier output, it has to be copied."""
        owner, _ = self.owner(value)
        is_taken = owner in self.external or owner.constant is not None
        return self._copied(value, kernels) if is_taken else owner

    def _copied(self, value: Value, kernels: KernelLibrary[Any]) -> Value:
        copy = copy_of(value, kernels, value.node.sources)
        self.launches[copy] = kernels.lower(copy).launches
        return copy.output

    def _join_in_place(self, node: Node, kernels: KernelLibrary[Any]) -> None:
        """A part that is free to lie anywhere is computed in the whole, and needs no copy."""
        for at, (offset, copy) in kernels.lower(node).parts.items():
            part, whole = self.owner(node.inputs[at])[0], node.outputs[0]
            is_free = part not in self.external and part.constant is None and part != whole
            is_whole_buffer = part.type.nbytes == node.input_types[at].nbytes
            # The part is written first, and its offset must be known by then.
            is_known = set(symbols_of(offset)) <= self._early_symbols
            is_free &= self.inlining.scopes.get(part.node) is self.inlining.scopes[node]
            if is_free and is_whole_buffer and whole not in self.external and is_known:
                self._within[part] = whole, offset
                self.launches[node].remove(copy)
                if not self.launches[node]:
                    del self.launches[node]

    def _overwrite_dead_inputs(self, kernels: KernelLibrary[Any]) -> None:
        last_readers = {self.owner(x)[0]: node for node in self.launches for x in node.inputs}
        for node in self.launches:
            if kernels.lower(node).may_overwrite and not self.inlining.loops:
                old, new = self.owner(node.inputs[0])[0], node.output
                is_dead = last_readers[old] is node and old.constant is None
                is_alike = node.input_types[0] == new.type and old.type.nbytes == new.type.nbytes
                is_free = new not in self._within and not {old, new} & self.external.keys()
                if is_dead and is_alike and is_free:
                    self._within[new] = old, 0
                    last_readers[old] = last_readers.get(new, node)

    def _hand_over_in_place(self) -> None:
        handovers = Handovers(self.inlining, list(self.launches), self.owner, self.external)
        for copy, handover in self.inlining.handovers.items():
            if buffer := handovers.take(copy, handover):
                self._within[buffer] = handover.home, handover.offset
                del self.launches[copy]


def input_symbols(graph: Graph) -> tuple[Symbol, ...]:
    """Those that are known as a run starts."""
    return *symbols_of(*(size for value in graph.inputs.values() for size in value.shape)), RUN


def stateless(values: Mapping[str, Value], state: Mapping[str, int]) -> dict[str, Value]:
    """Those of a graph's inputs or outputs that are the caller's."""
    return {name: value for name, value in values.items() if name not in state}
