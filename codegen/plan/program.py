"""A selected graph as a list of steps, with an address for everything that they touch."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from layoutc.codegen.kernel.routine import Launch
from layoutc.codegen.plan.buffer_assignment import Address, Place
from layoutc.codegen.plan.records import kernel_record
from layoutc.codegen.plan.script import Check, Command
from layoutc.codegen.plan.sized_arena import Floors
from layoutc.ir import Node, Size, Symbol, TensorType
from layoutc.ir.binding import Binding, bound, symbols_in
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
        described = (x.descriptor.sizes for x in self.launch.arguments if x.descriptor)
        numbers = itertools.chain(*parts, *described)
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
    counter_bytes: int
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
        return [kernel_record(node, steps[node], self.usual_sizes) for node in self.nodes]
