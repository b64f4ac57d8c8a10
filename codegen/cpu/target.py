"""The CPU target: its kernels, as selection and the library builder see them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from layoutc.codegen.cpu.alias import Alias, views_of
from layoutc.codegen.cpu.direct import Direct, Lowered
from layoutc.codegen.cpu.elementwise import Map
from layoutc.codegen.cpu.indexing import Checking, Gathering, Resampling
from layoutc.codegen.cpu.kernel import Kernel
from layoutc.codegen.cpu.lines import Heap, Running
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.cpu.matmul import Dense
from layoutc.codegen.cpu.menu import Menu
from layoutc.codegen.cpu.movement import Copy, Shuffle
from layoutc.codegen.cpu.pooling import Pooling
from layoutc.codegen.cpu.recurrence import Stepping
from layoutc.codegen.cpu.reduction import Reduction
from layoutc.codegen.cpu.sliding import Sliding
from layoutc.codegen.cpu.winograd import Winograd
from layoutc.codegen.routine import Routine
from layoutc.codegen.strides import same_memory
from layoutc.ir import Layout, Node, TensorType
from layoutc.passes.selection import Candidate, Choices

KERNELS: dict[str, type[Kernel]] = {
    kernel.name: kernel
    for kernel in (
        Alias, Checking, Copy, Dense, Direct, Gathering, Heap, Lowered, Map, Pooling, Reduction,
        Resampling, Running, Shuffle, Sliding, Stepping, Winograd,
    )
}  # fmt: skip


class CpuTarget:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._candidates: dict[Hashable, list[Candidate]] = {}
        self._routines: dict[Hashable, Routine] = {}

    def candidates(self, node: Node, choices: Choices) -> Sequence[Candidate]:
        types = (*node.input_types, *node.types)
        menu = Menu(self.machine, choices)
        menu = replace(menu, views=tuple(x for value in node.inputs for x in views_of(value, menu)))
        key = node.op, types, menu, tuple(value.constant is None for value in node.inputs)
        if key not in self._candidates:
            kernels = [kernel for kernel in KERNELS.values() if isinstance(node.op, kernel.ops)]
            self._candidates[key] = [c for k in kernels for c in k.candidates(node.op, node, menu)]
        return self._candidates[key]

    def conversion(self, source: TensorType, layout: Layout) -> Candidate:
        result = source.with_layout(layout)
        if same_memory(source, result):
            return Alias(self.machine).offer([source.layout], [layout], cost=0)
        return self.copy(source, layout)

    def copy(self, source: TensorType, layout: Layout) -> Candidate:
        """A conversion that writes new memory even if the old would do."""
        shuffle = Shuffle(self.machine)
        return shuffle.offer(
            [source.layout], [layout], shuffle.cost(source, source.with_layout(layout))
        )

    def lower(self, node: Node) -> Routine:
        """The routine of a selected node. Nodes that are alike share one."""
        assert node.algorithm
        key = node.op, node.algorithm, node.input_types, node.types
        if key not in self._routines:
            self._routines[key] = routine = Routine(node.input_types, node.types)
            kernel = KERNELS[node.algorithm.name].configured(self.machine, node.algorithm)
            kernel.lower(node.op, routine)
        return self._routines[key]
