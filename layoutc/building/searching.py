"""Finding where the extremes of a tensor lie."""

from typing import Literal

from layoutc.building.network import Network
from layoutc.ir import DType, Formula, Value, call
from layoutc.ir.sizes import highest
from layoutc.ops import Reduce


def arg_extreme(
    net: Network, data: Value, axis: int, kind: Literal["max", "min"], last: bool = False
) -> Value:
    """The index of the first or last extreme, or of a NaN. The axis stays, with size 1."""
    extent = data.shape[axis]

    def candidate(x: Formula, extreme: Formula, position: Formula) -> Formula:
        is_extreme = call("bit_or", call("equal", x, extreme), call("isnan", x))
        return call("select", is_extreme, position, -1 if last else extent)

    positions = net.positions(data, axis, DType.i32 if highest(extent) < 2**31 else DType.i64)
    candidates = net.map(candidate, data, net.add(Reduce((axis,), kind), data), positions)
    return net.cast(net.add(Reduce((axis,), "max" if last else "min"), candidates), DType.i64)
