"""The CPU target: its kernels, as selection and the library builder see them."""

from collections.abc import Hashable, Sequence

from layoutc.codegen.cpu.direct import Direct, Lowered
from layoutc.codegen.cpu.elementwise import Map
from layoutc.codegen.cpu.kernel import Kernel
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.cpu.matmul import Dense
from layoutc.codegen.cpu.menu import Menu
from layoutc.codegen.cpu.movement import Alias, Copy, Shuffle
from layoutc.codegen.cpu.pooling import Pooling
from layoutc.codegen.cpu.reduction import Reduction
from layoutc.codegen.cpu.sliding import Sliding
from layoutc.codegen.cpu.winograd import Winograd
from layoutc.codegen.routine import Routine
from layoutc.codegen.strides import same_memory
from layoutc.ir import DType, Layout, Node, TensorType
from layoutc.passes.selection import Candidate, Choices

KERNELS: dict[str, type[Kernel]] = {
    kernel.name: kernel
    for kernel in (
        Alias, Copy, Dense, Direct, Lowered, Map, Pooling, Reduction, Shuffle, Sliding, Winograd,
    )
}  # fmt: skip


class CpuTarget:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._candidates: dict[Hashable, list[Candidate]] = {}
        self._routines: dict[Hashable, Routine] = {}

    def candidates(self, node: Node, choices: Choices) -> Sequence[Candidate]:
        types = (*node.input_types, *node.types)
        if any(type.size == 0 or type.dtype is DType.f16 for type in types):
            return []
        key = node.op, types, choices, tuple(value.constant is None for value in node.inputs)
        if key not in self._candidates:
            menu = Menu(self.machine, choices)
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
