"""Repeating a body, unrolled or at run time, with sequences and optionals among its state."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from layoutc.building.control.loops import Trip, loop, trips_if
from layoutc.building.network import Network
from layoutc.errors import ModelError
from layoutc.frontends.onnx.control.layer import Subgraph
from layoutc.frontends.onnx.control.sequences import (
    Held,
    Part,
    Ragged,
    Stack,
    ValueSequence,
    described,
    flattened,
    joined,
    outline,
    refilled,
)
from layoutc.frontends.onnx.refusals import Unsupported
from layoutc.ir import Graph, Value, require
from layoutc.ir.control import defined_in
from layoutc.ir.sizes import highest, is_fixed, symbols_of
from layoutc.ops.axes import replace_at

_SHORT_TRIPS, _SHORT_NODES = 8, 256
_MOST_UNROLLED = 1024  # if that is the only way, or if all folds to constants

# From a trip's number and the state: the next state, the values to stack, and 1 to go on.
HeldStep = Callable[[int, Sequence[Held]], tuple[Sequence[Held], Sequence[Value], int]]


def should_unroll(count: int, body: Subgraph, inputs: Sequence[Held]) -> bool:
    if not is_fixed(count):
        return False
    if all(x.constant is not None for x in flattened([*inputs, *body.captures])):
        return count <= _MOST_UNROLLED
    return count <= 1 or (count <= _SHORT_TRIPS and count * len(body.proto.node) <= _SHORT_NODES)


@dataclass
class Repetition:
    """A loop as it is read: the trips that are `left`, and what the unrolled ones have given."""

    net: Network
    step: HeldStep
    left: int
    state: Sequence[Held]
    _done: int = 0
    _stacks: list[Sequence[Value]] = field(default_factory=list)

    def results(self, unroll: bool) -> tuple[Sequence[Held], list[Value]]:
        """The last state, and the stacks. What cannot run as a loop is unrolled if it can be."""
        while unroll and is_fixed(self.left) and self.left:
            self._unroll()
        if highest(self.left):
            try:
                self._run()
            except Unsupported:
                raise
            except ModelError:
                while is_fixed(self.left) and self.left and self._done < _MOST_UNROLLED:
                    self._unroll()
                if highest(self.left):
                    raise
        return self.state, [joined(self.net, x, 0) for x in zip(*self._stacks, strict=True)]

    def empty_stacks(self) -> list[Value]:
        """For a loop that makes no trip, and has shown no shapes. No index is sure to be valid."""
        _, scanned = self._trial(self.net.symbol("trip", 0, 1).size)
        return [self.net.full((0, *x.shape), 0, x.type.dtype) for x in scanned]

    def _trial(self, index: int) -> tuple[Sequence[Held], Sequence[Value]]:
        with self.net.nested():
            return self.step(index, self.state)[:2]

    def _unroll(self) -> None:
        self.state, scanned, proceed = self.step(self._done, self.state)
        self._stacks.append([self.net.reshape(x, (1, *x.shape)) for x in scanned])
        self._done, self.left = self._done + 1, trips_if(proceed, self.left - 1)

    def _run(self) -> None:
        """What each trip appends to a sequence is stacked, or if its size varies, concatenated."""
        net, longer = self.net, self._lengthened()
        kept = [ValueSequence((), True) if at in longer else x for at, x in enumerate(self.state)]
        ragged = self._ragged(kept, longer)
        stacked, count = [at for at in longer if at not in ragged], len(flattened(kept))

        def step(index: int, tensors: Sequence[Value]) -> Trip:
            after, scanned, proceed = self.step(self._done + index, refilled(kept, tensors))
            state = [kept[at] if at in longer else x for at, x in enumerate(after)]
            for old, new in zip(kept, state, strict=True):
                problem = f"a trip turns {described(old)} into {described(new)}"
                require(outline(old) == outline(new), problem)
            grown = [
                joined(net, [earlier, *_appended(after[at]).joinable(net, run.axis)], run.axis)
                for (at, run), earlier in zip(ragged.items(), tensors[count:], strict=True)
            ]
            appended = [joined(net, _appended(after[at]).stacks(net), 0) for at in stacked]
            return Trip([*flattened(state), *grown], [*appended, *scanned], proceed)

        first = [*flattened(kept), *(run.tensor for run in ragged.values())]
        last, stacks = loop(net, self.left, first, step)
        later: dict[int, Part] = {
            at: replace(run, tensor=tensor)
            for (at, run), tensor in zip(ragged.items(), last[count:], strict=True)
        }
        for at, stack in zip(stacked, stacks, strict=False):
            trips, each, *shape = stack.shape
            later[at] = Stack(net.reshape(stack, (trips * each, *shape)))
        state = refilled(kept, last)
        for at, earlier in longer.items():
            state[at] = replace(earlier, parts=(*earlier.parts, later[at]))
        self.state, self.left = state, 0
        self._stacks.append(stacks[len(stacked) :])

    def _lengthened(self) -> dict[int, ValueSequence]:
        """The sequences that a trip gives another length, by their places in the state."""
        sequences = {at: x for at, x in enumerate(self.state) if isinstance(x, ValueSequence)}
        after = self._trial(self._done)[0] if sequences else []
        return {at: x for at, x in sequences.items() if outline(x) != outline(after[at])}

    def _ragged(self, state: Sequence[Held], longer: Collection[int]) -> dict[int, Ragged]:
        """An empty start for each sequence whose new elements have a size that data decides."""
        if not longer:
            return {}
        with self.net.nested() as nodes:
            after = self.step(self._done, state)[0]
        inner, starts = defined_in(Graph(tuple(nodes), {})), {}
        for at in longer:
            for part in _appended(after[at]).parts[:1]:
                new = part if isinstance(part, Value) else part.tensor
                axes = [axis for axis, n in enumerate(new.shape) if inner & {*symbols_of(n)}]
                if len(axes) == 1 and not isinstance(part, Stack):
                    none = self.net.full(replace_at(new.shape, axes[0], 0), 0, new.type.dtype)
                    starts[at] = Ragged(none, axes[0])
        return starts


def _appended(held: Held) -> ValueSequence:
    if not isinstance(held, ValueSequence) or not held.has_earlier:
        raise ModelError("a loop that changes the length of a sequence may only append to it")
    return ValueSequence(held.parts)
