"""A selected graph as a list of steps, with an address for everything that they touch."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from layoutc.codegen.kernel.routine import Launch
from layoutc.codegen.plan.buffer_assignment import Address, Place
from layoutc.codegen.plan.script import Check, Command
from layoutc.codegen.plan.sized_arena import Floors
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir import Node, Op, Size, Symbol, TensorType
from layoutc.ir.binding import Binding, bound, symbols_in
from layoutc.ir.sizes import is_fixed, substituted
from layoutc.ops import Attention, Chain, Contraction, Convolution, FilterGradient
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
    loads: tuple[Step, ...] = ()  # which compute constants, once, as the library loads

    @classmethod
    def empty(
        cls, inputs: Mapping[str, TensorType], outputs: Mapping[str, TensorType]
    ) -> "Program":
        return cls(inputs, outputs, (), 0, 0, 0, 0, (), {}, (), {}, ())

    def between(self, start: int, stop: int) -> "Program":
        """Some of the steps, to run once those before have ended. They share the arena."""
        steps = (
            replace(step, depends_on=tuple(at - start for at in step.depends_on if at >= start))
            for step in self.steps[start:stop]
        )
        return replace(self, steps=tuple(steps))

    def first_use(self, offset: int) -> int:
        """The step that first needs a piece of state, or else the number of steps."""
        return min((at for at, _ in self._uses(offset)), default=len(self.steps))

    def last_write(self, offset: int) -> int:
        """The step after which a piece of state has its new value, or else -1."""
        return max((at for at, writes in self._uses(offset) if writes), default=-1)

    def _uses(self, offset: int) -> Iterator[tuple[int, bool]]:
        address = Address("state", offset)
        for at, step in enumerate(self.steps):
            for argument, place in zip(step.launch.arguments, step.arguments, strict=True):
                if place == address:
                    yield at, argument.is_written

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
        return [_record(node, steps[node], self.usual_sizes) for node in self.nodes]


def _record(node: Node, steps: int, sizes: Binding) -> KernelRecord:
    """What a library tells profiles of a kernel."""
    flops, nbytes = (
        _flops(node.op, node.input_types, node.types[0]),
        sum(type.nbytes for type in (*node.input_types, *node.types)),
    )
    operands = ", ".join(map(str, node.input_types[:2]))
    return KernelRecord(
        sources=list(node.sources),
        algorithm=str(node.algorithm),
        signature=f"{operands} -> {node.types[0]}",
        steps=steps,
        flops=substituted(flops, sizes),
        weight_bytes=sum(x.type.nbytes for x in node.inputs if x.constant is not None),
        nbytes=substituted(nbytes, sizes),
        flops_formula=None if is_fixed(flops) else str(flops),
        nbytes_formula=None if is_fixed(nbytes) else str(nbytes),
    )


def _flops(op: Op, inputs: Sequence[TensorType], result: TensorType) -> int:
    """Those of a contraction's products that Winograd and Strassen leave; none for other ops."""
    if isinstance(op, Chain):
        (firsts, others), middle = op.split(inputs), op.middle(inputs)
        return _flops(op.first, firsts, middle) + _flops(op.second, [middle, *others], result)
    if isinstance(op, Attention):
        (*rows, width), (k, n) = result.shape, inputs[1].shape[-2:]
        return 2 * math.prod(rows) * n * (k + width)
    if not isinstance(op, Contraction):
        return 0
    data, weights = inputs[0], op.weights_type(inputs)
    if isinstance(op, FilterGradient):  # as if it were direct
        return 2 * result.size * weights.size // weights.shape[1]
    if isinstance(op, Convolution) and op.winograd:
        steps = (1 if side == 1 else op.winograd for side in weights.shape[2:])
        tiles = result.shape[0] * math.prod(map(ceil_div, result.shape[2:], steps))
        return 2 * tiles * weights.size
    k = weights.size // weights.shape[0] if isinstance(op, Convolution) else data.shape[-1]
    return 2 * result.size * (k * 7 // 8 if op.strassen else k)
