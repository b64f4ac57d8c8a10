"""From the splits of layers to a sharding for each node."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from layoutc.data.devices import CPU
from layoutc.data.layer_split import LayerSplit
from layoutc.ir import Graph, Input, Node, Value
from layoutc.ops import Contraction, Convolution, Gather, Recurrence
from layoutc.placement.sharding import Sharding, operand_axes, operand_shardings

SplitOf = Callable[[Node], LayerSplit | None]

_ON_CPU = LayerSplit.of("batch", {CPU: 1})
_LONGEST_CHAIN = 32  # of nodes that are computed where they are needed, which is done by recursion


@dataclass(frozen=True)
class NodePlacement:
    """The split that a node is under, its own or its input's, and what that makes of its result."""

    split: LayerSplit
    sharding: Sharding


class Assignment:
    """A node without a split of its own takes that of its largest input.

    Those that `placements` leaves out only prepare weights or the caller's inputs. Each device
    computes of them what it needs.
    """

    def __init__(self, graph: Graph, split_of: SplitOf, state: Collection[str] = ()) -> None:
        self.placements: dict[Node, NodePlacement] = {}
        self._batch_axes: dict[Node, int] = {}
        reads_data, chain = set[Node](), dict[Node, int]()
        for node in graph.nodes:
            if isinstance(node.op, Input) and node.op.name not in state and node.op.shape:
                reads_data.add(node)
                self._batch_axes[node] = 0
            if not node.needs_kernel:
                continue
            if any(value.node in reads_data for value in node.inputs):
                reads_data.add(node)
            self._follow_batch(node)
            own = split_of(node)
            if own and own.by == "depth" and not isinstance(node.op, Contraction):
                own = None
            length = 1 + max((chain.get(value.node, 0) for value in node.inputs), default=0)
            starts = node in reads_data and (own or is_heavy(node))
            if self.leading_input(node) or starts or length > _LONGEST_CHAIN:
                self.placements[node] = self._placement(node, own)
            else:
                chain[node] = length

    def leading_input(self, node: Node) -> Value | None:
        placed = (value for value in node.inputs if value.node in self.placements)
        return max(placed, key=lambda value: value.type.size, default=None)

    def _placement(self, node: Node, own: LayerSplit | None) -> NodePlacement:
        leading = self.leading_input(node)
        split = own or (self.placements[leading.node].split if leading else _ON_CPU)
        possible = (
            x for x in self._shardings(node, split) if operand_shardings(node, x) is not None
        )
        return NodePlacement(split, next(possible, Sharding.whole(split.main_device)))

    def _shardings(self, node: Node, split: LayerSplit) -> Iterator[Sharding]:
        """Best first."""
        op, shape, depth = node.op, node.types[0].shape, None
        if isinstance(op, Contraction):
            _, depth = op.channel_axes(len(shape))
        if depth is not None and split.by == "depth":
            groups = op.groups if isinstance(op, Convolution) else 1
            by_depth = Sharding.cut(split, depth, shape[depth])
            yield by_depth if by_depth.axis is None else by_depth.within_groups(groups)
        leading = self.leading_input(node)
        if leading and (before := self.placements[leading.node]).split == split:
            for axis in _axes_after(node, leading, before.sharding.axis):
                yield replace(before.sharding, axis=axis)
        # Where the batch is lost, as in rows of [time × batch], any independent rows will do.
        rows = 0 if isinstance(op, Contraction) else 1 if isinstance(op, Recurrence) else None
        for batch in (self._batch_axes.get(node), rows):
            if batch is not None and batch != depth and shape[batch] > 1:
                yield Sharding.cut(split, batch, shape[batch])

    def _follow_batch(self, node: Node) -> None:
        for value in node.inputs:
            for axis in _axes_after(node, value, self._batch_axes.get(value.node)):
                self._batch_axes.setdefault(node, axis)


def is_heavy(node: Node) -> bool:
    """Whether it is where a layer's weights are read, and so worth a choice of its own."""
    if isinstance(node.op, Gather):
        table, *indices = node.inputs
        return table.type.dtype.is_float and any(x.constant is None for x in indices)
    return isinstance(node.op, Contraction | Recurrence)


def _axes_after(node: Node, operand: Value, axis: int | None) -> list[int]:
    """Those of a node's result that an axis of its operand goes with."""
    if axis is None:
        return []
    at = node.inputs.index(operand)
    return [own for own in range(node.types[0].rank) if operand_axes(node, own)[at] == axis]
