"""A target's kernels, as selection and planning see them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Generic

from layoutc.codegen.kernel.alias import Alias, views_of
from layoutc.codegen.kernel.base import Kernel, ShuffleKernel
from layoutc.codegen.kernel.control import HostControl
from layoutc.codegen.kernel.hardware import H
from layoutc.codegen.kernel.layout_options import LayoutOptions
from layoutc.codegen.kernel.pricing import priced_over
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.kernel.sizes import HostRead
from layoutc.codegen.tir.strides import same_memory
from layoutc.errors import UsageError
from layoutc.ir import Algorithm, Graph, Layout, Node, TensorType
from layoutc.ir.binding import Binding, bound, symbols_in
from layoutc.ir.sizes import symbols_of
from layoutc.passes.selection import Candidate, Choices, Match, Sample, former_names

KernelClass = type[Kernel[Any]]


class KernelLibrary(Generic[H]):
    """Offers the candidates for a node, and lowers the one that is chosen."""

    def __init__(
        self, machine: H, kernels: Iterable[KernelClass], shuffle: type[ShuffleKernel[H]]
    ) -> None:
        self.machine = machine
        self._shuffle = shuffle(machine)
        built_in: list[KernelClass] = [Alias, HostControl, HostRead, shuffle, *kernels]
        self._kernels = {kernel.name: kernel for kernel in built_in}
        assert len(self._kernels) == len(built_in), "two kernels share a name"
        self._adopted: set[KernelClass] = set()
        self._candidates: dict[Hashable, list[Candidate]] = {}
        self._routines: dict[Hashable, Routine] = {}

    def adopt(self, kernels: Iterable[KernelClass]) -> None:
        """Take on those of a user's kernels that are written for this kind of machine."""
        for kernel in kernels:
            if not (isinstance(kernel, type) and issubclass(kernel, Kernel)):
                raise UsageError(f"{kernel!r} is neither a CpuKernel nor a CudaKernel class")
            if isinstance(self.machine, kernel.hardware()) and kernel not in self._adopted:
                if kernel.name in self._kernels:
                    self._free_name(kernel.name)
                self._kernels[kernel.name] = kernel
                self._adopted.add(kernel)
                self._candidates.clear()

    def matches(self, node: Node, graph: Graph, choices: Choices) -> Iterator[Match]:
        for kernel in self._kernels.values():
            yield from kernel.match(node, graph, choices)

    def candidates(self, node: Node, choices: Choices) -> Sequence[Candidate]:
        options = LayoutOptions(self.machine, replace(choices, samples=()))
        views = [view for value in node.inputs for view in views_of(value, options)]
        options = replace(options, views=tuple(views))
        kernels = tuple(x for x in self._kernels.values() if isinstance(node.op, x.ops))
        kernels = tuple(x for x in kernels if x.may_offer(node, self.machine))
        if not symbols_in(node):
            return self._offered(kernels, node, options)

        # Nothing says that what a user's kernel offers at one size is right at another.
        sampled = tuple(x for x in kernels if not x.is_symbolic and x not in self._adopted)

        def offer(fixed: Node, values: Binding) -> list[Candidate]:
            return self._offered(
                sampled, fixed, replace(options, views=bound(options.views, values))
            )

        symbolic = self._offered(tuple(x for x in kernels if x.is_symbolic), node, options)
        return symbolic + (priced_over(node, choices.samples, offer) if sampled else [])

    def conversion(
        self, source: TensorType, layout: Layout, samples: Sequence[Sample] = ()
    ) -> Candidate:
        if same_memory(source, source.with_layout(layout)):
            return Alias(self.machine).offer([source.layout], [layout], cost=0)
        return self.copy(source, layout, samples)

    def copy(self, source: TensorType, layout: Layout, samples: Sequence[Sample] = ()) -> Candidate:
        """A conversion that writes new memory even if the old would do."""
        cost = 0.0
        for sample in samples or [Sample((), 1.0)]:
            shape = bound(source.shape, sample.values_of(symbols_of(*source.shape)))
            fixed = replace(source, shape=tuple(max(size, 1) for size in shape))
            cost += sample.weight * self._shuffle.cost(fixed, fixed.with_layout(layout))
        return self._shuffle.offer([source.layout], [layout], cost)

    def lower(self, node: Node) -> Routine:
        """The routine of a selected node. Nodes that are alike share one."""
        assert node.algorithm
        key = node.op, node.algorithm, node.input_types, node.types
        if key not in self._routines:
            routine = Routine(node.input_types, node.types)
            self._configured(node.algorithm).lower(node.op, routine)
            self._routines[key] = routine
        return self._routines[key]

    def _offered(
        self, kernels: tuple[KernelClass, ...], node: Node, options: LayoutOptions[H]
    ) -> list[Candidate]:
        are_computed = tuple(value.constant is None for value in node.inputs)
        weights = node.inputs[1].node.op if any(x.reads_weights for x in kernels) else None
        key = kernels, node.op, node.input_types, node.types, are_computed, weights, options
        if key not in self._candidates:
            offers = (kernel.candidates(node.op, node, options) for kernel in kernels)
            self._candidates[key] = [candidate for own in offers for candidate in own]
        return self._candidates[key]

    def _configured(self, algorithm: Algorithm) -> Kernel[H]:
        """IR text from an earlier release may spell a built-in algorithm as that did."""
        current = former_names.current(algorithm)
        kernel = self._kernels.get(algorithm.name) or self._kernels.get(current.name)
        if kernel is None:
            raise UsageError(f"{self.machine.name} has no algorithm named {algorithm.name!r}")
        return kernel.configured(self.machine, algorithm if kernel in self._adopted else current)

    def _free_name(self, name: str) -> None:
        """Give a built-in kernel its former name, so that a user's kernel can have this one."""
        owner, former = self._kernels[name], former_names.former(Algorithm(name)).name
        if owner in self._adopted or former in self._kernels:
            raise UsageError(f"there is a kernel named {name!r} already")
        self._kernels[former] = type(owner.__name__, (owner,), {"name": former})
