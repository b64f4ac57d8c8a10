"""Which of the copies into and out of bodies can be dropped, by computing a value in its home."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from layoutc.codegen.plan.inlining import Handover, Inlining
from layoutc.ir import Node, Value
from layoutc.ir.control import Control
from layoutc.ir.sizes import known_divisor
from layoutc.ops import Elementwise, ReadSize

_VECTOR_BYTES = 16  # to which a GPU's kernels take their tensors to be aligned


class Handovers:
    """When each buffer is read and written, as buffers move into others.

    `owner` gives the value that has the memory in which one lies, and the offset there.
    """

    def __init__(
        self,
        inlining: Inlining,
        order: Sequence[Node],
        owner: Callable[[Value], tuple[Value, int]],
        external: Collection[Value],
    ) -> None:
        self._inlining, self._owner, self._external = inlining, owner, external
        self._times = {node: at for at, node in enumerate(order)}
        self._readers: dict[Value, set[Node]] = defaultdict(set)
        self._writers: dict[Value, set[Node]] = defaultdict(set)
        for node in order:
            for value in () if isinstance(node.op, Control) else node.inputs:
                self._readers[owner(value)[0]].add(node)
            for value in node.outputs:
                self._writers[owner(value)[0]].add(node)

    def take(self, copy: Node, handover: Handover) -> Value | None:
        """The buffer that a copy reads, if it can lie where the copy writes. It then has to."""
        (value,), home = copy.inputs, self._owner(handover.home)[0]
        buffer, offset = self._owner(value)
        is_free = buffer not in self._external and buffer.constant is None and buffer != home
        is_whole = offset == 0 and buffer.type.nbytes == value.type.nbytes
        is_local = self._inlining.scopes.get(buffer.node) is self._inlining.scopes[copy]
        if not (is_free and is_whole and is_local and self._is_safe(copy, handover, buffer, home)):
            return None
        self._readers[home] |= self._readers.pop(buffer) - {copy}
        self._writers[home] = self._writers[home] - {copy} | self._writers.pop(buffer, set())
        return buffer

    def _is_safe(self, copy: Node, handover: Handover, buffer: Value, home: Value) -> bool:
        times, readers = self._times, self._readers[buffer]
        if any(isinstance(node.op, ReadSize) for node in readers):  # the host reads whole buffers
            return False
        if handover.kind == "initial":  # the loop writes over it
            return max(readers, key=times.__getitem__) is copy
        if handover.kind == "result":
            return known_divisor(handover.offset) % _VECTOR_BYTES == 0
        first = min(self._writers[buffer], key=times.__getitem__)
        loop = next(nodes for nodes in self._inlining.loops.values() if copy in nodes)
        late = {node for node in self._readers[home] & loop if times[node] >= times[first]}
        return not late or (late == {first} and self._updates_elementwise(first, buffer, home))

    def _updates_elementwise(self, node: Node, new: Value, old: Value) -> bool:
        """Whether it reads each element of the old value only for the same one of the new."""
        if not isinstance(node.op, Elementwise) or node.output != new:
            return False
        return all(x.type == new.type for x in node.inputs if self._owner(x)[0] == old)
