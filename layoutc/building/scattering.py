"""Writing into a tensor at computed indices."""

from collections.abc import Mapping

from layoutc.building.network import Network
from layoutc.ir import DType, Value
from layoutc.ops import CheckIndex, Scatter
from layoutc.ops.scatter import ScatterReduction

_LOGICAL: dict[ScatterReduction, ScatterReduction] = {"add": "max", "mul": "min"}


def scatter(
    net: Network,
    data: Value,
    updates: Value,
    indices: Mapping[int, Value],
    reduction: ScatterReduction = "none",
) -> Value:
    """`Scatter` along the axes that are the keys, with the indices checked."""
    if data.type.dtype is DType.bool_ and reduction != "none":
        data, updates = net.cast(data, DType.u8), net.cast(updates, DType.u8)
        combined = scatter(net, data, updates, indices, _LOGICAL.get(reduction, reduction))
        return net.cast(combined, DType.bool_)
    if updates.type.size == 0:
        return data
    checked = (
        net.add(CheckIndex(data.shape[axis]), net.cast(index, DType.i64))
        for axis, index in indices.items()
    )
    return net.add(Scatter(tuple(indices), reduction), data, updates, *checked)
