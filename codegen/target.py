"""A target: its kernels, as selection and the library builder see them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from layoutc.codegen.kernel.alias import Alias, views_of
from layoutc.codegen.kernel.base import Kernel
from layoutc.codegen.kernel.hardware import H
from layoutc.codegen.kernel.layout_options import Menu
from layoutc.codegen.kernel.routine import Launch, Routine
from layoutc.codegen.tir.strides import same_memory
from layoutc.errors import UsageError
from layoutc.ir import Layout, Node, TensorType, Value
from layoutc.passes import Pass
from layoutc.passes.selection import Candidate, Choices

if TYPE_CHECKING:
    from layoutc.codegen.plan.bundle import Bundle

WeightOffset = Callable[[Value], int]  # where a constant lies in the blob


class Target(ABC, Generic[H]):
    runtime: ClassVar[str]  # the folder of `runtime/c` that its libraries are linked with

    def __init__(self, machine: H, kernels: Iterable[type[Kernel[Any]]]) -> None:
        self.machine = machine
        every: list[type[Kernel[Any]]] = [Alias, *kernels]
        self._kernels = {kernel.name: kernel for kernel in every}
        self._candidates: dict[Hashable, list[Candidate]] = {}
        self._routines: dict[Hashable, Routine] = {}

    def adopt(self, kernels: Iterable[type[Kernel[Any]]]) -> None:
        """Take on those of a user's kernels that are written for this kind of machine."""
        for kernel in kernels:
            if not (isinstance(kernel, type) and issubclass(kernel, Kernel)):
                raise UsageError(f"{kernel!r} is neither a CpuKernel nor a CudaKernel class")
            if isinstance(self.machine, kernel.hardware()):
                if self._kernels.setdefault(kernel.name, kernel) is not kernel:
                    raise UsageError(f"there is a kernel named {kernel.name!r} already")
                self._candidates.clear()

    @property
    def passes(self) -> Sequence[Pass]:
        """Its own passes, which run just before selection."""
        return ()

    @abstractmethod
    def copy(self, source: TensorType, layout: Layout) -> Candidate:
        """A conversion that writes new memory even if the old would do."""

    def symbol(self, launch: Launch, number: int) -> str:
        return f"lc_kernel{number}"

    @abstractmethod
    def kernel_jobs(self, symbols: Mapping[Launch, str], folder: Path) -> list[Callable[[], None]]:
        """Independent jobs that leave the launches' code in the folder."""

    @abstractmethod
    def program_source(
        self, bundle: Bundle, symbols: Mapping[Launch, str], weight: WeightOffset
    ) -> str:
        """The C that defines `lc_model` for its runtime."""

    def candidates(self, node: Node, choices: Choices) -> Sequence[Candidate]:
        types = (*node.input_types, *node.types)
        menu = Menu(self.machine, choices)
        menu = replace(menu, views=tuple(x for value in node.inputs for x in views_of(value, menu)))
        key = node.op, types, menu, tuple(value.constant is None for value in node.inputs)
        if key not in self._candidates:
            kernels = [x for x in self._kernels.values() if isinstance(node.op, x.ops)]
            self._candidates[key] = [c for k in kernels for c in k.candidates(node.op, node, menu)]
        return self._candidates[key]

    def conversion(self, source: TensorType, layout: Layout) -> Candidate:
        if same_memory(source, source.with_layout(layout)):
            return Alias(self.machine).offer([source.layout], [layout], cost=0)
        return self.copy(source, layout)

    def lower(self, node: Node) -> Routine:
        """The routine of a selected node. Nodes that are alike share one."""
        assert node.algorithm
        key = node.op, node.algorithm, node.input_types, node.types
        if key not in self._routines:
            self._routines[key] = routine = Routine(node.input_types, node.types)
            kernel = self._kernels[node.algorithm.name].configured(self.machine, node.algorithm)
            kernel.lower(node.op, routine)
        return self._routines[key]
