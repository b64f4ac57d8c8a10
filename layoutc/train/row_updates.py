"""The gradient of an embedding as the rows that a batch used, so that a step touches no others."""

from dataclasses import dataclass

from layoutc.building.network import Network
from layoutc.ir import Arg, Shape, Value
from layoutc.ops import Concat, Elementwise, ScatterInPlace, ScatterOverFill

_SUM = Elementwise(Arg(0) + Arg(1))


@dataclass(frozen=True)
class RowGradient:
    """For each of the `indices`, the gradient of that row of a table is `totals[slots]`.

    Repeats of an index share a slot, and the slots that they leave hold zeros.
    """

    indices: Value
    slots: Value
    totals: Value

    @classmethod
    def of(cls, net: Network, gradient: Value) -> "RowGradient | None":
        """If only gathers of whole rows make up this gradient."""
        if not (found := as_rows(net, gradient)):
            return None
        rows, indices = found
        shape = gradient.shape[0], *indices.shape[1:]
        last_uses = net.scatter_over_zeros(shape, net.positions(indices, 0), {0: indices}, "none")
        slots = net.gather(last_uses, {0: indices}, in_range=True)
        return cls(indices, slots, as_table(net, rows, slots, rows.shape))

    def spread(self, net: Network, totals: Value) -> Value:
        """From a row for each slot, one for each index."""
        return net.gather(totals, {0: self.slots}, in_range=True)

    def read(self, net: Network, table: Value) -> Value:
        return net.gather(table, {0: self.indices}, in_range=True)

    def written(self, net: Network, table: Value, rows: Value) -> Value:
        """Repeats of an index write the same numbers."""
        return net.add(ScatterInPlace((0,)), table, rows, self.indices)


def as_rows(net: Network, gradient: Value) -> tuple[Value, Value] | None:
    """Rows and their indices, if only gathers of whole rows make up this gradient."""
    if not (parts := _scattered_rows(gradient)):
        return None
    rows, indices = (net.add(Concat(0), *own) for own in zip(*parts, strict=True))
    return rows, indices


def as_table(net: Network, rows: Value, indices: Value, shape: Shape) -> Value:
    return net.scatter_over_zeros(shape, rows, {0: indices}, "add")


def _scattered_rows(gradient: Value) -> list[tuple[Value, ...]]:
    """The rows and indices of each term, or nothing if any term is dense."""
    node = gradient.node
    if node.op == _SUM:
        left, right = map(_scattered_rows, node.inputs)
        is_whole = all(term.shape == gradient.shape for term in node.inputs)
        return left + right if left and right and is_whole else []
    if node.op != ScatterOverFill((0,), "add", shape=gradient.shape):
        return []
    _, rows, indices = node.inputs
    has_whole_rows = indices.type.size == indices.shape[0] == rows.shape[0]
    return [(rows, indices)] if has_whole_rows else []
