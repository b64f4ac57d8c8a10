"""Writing into a tensor at computed indices."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from layoutc.building.network import Network
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ir.sizes import lowest
from layoutc.ops import CheckIndex, Scatter, Slice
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
        net.add(CheckIndex(data.shape[axis]), net.cast(_unexpanded(net, index), DType.i64))
        for axis, index in indices.items()
    )
    return net.add(Scatter(tuple(indices), reduction), data, updates, *checked)


def _unexpanded(net: Network, index: Value) -> Value:
    """Exporters expand an index to the updates' shape. Left to broadcast, it moves whole rows."""
    op = index.node.op
    if not isinstance(op, Slice) or 0 not in op.steps:
        return index
    # An axis that may be empty stays, since an index that is never used must not be checked.
    axes = zip(op.steps, op.shape, strict=True)
    shape = tuple(1 if step == 0 and lowest(n) > 0 else n for step, n in axes)
    return net.add(replace(op, shape=shape), *index.node.inputs)


def scatter_mean(net: Network, data: Value, updates: Value, indices: Mapping[int, Value]) -> Value:
    """The mean of each element and its updates. Integers round down."""
    dtype = data.type.dtype
    require(dtype is not DType.bool_, "booleans have no mean")

    def total(term: Callable[[Formula], Formula]) -> Value:
        return scatter(net, net.map(term, data), net.map(term, updates), indices, "add")

    own, further = (net.full(x.shape, 1, DType.i64) for x in (data, updates))
    counts = scatter(net, own, further, indices, "add")
    if dtype.is_float:
        sums = total(lambda x: call("f64", x))
        return net.cast(net.map(lambda x, n: x / call("f64", n), sums, counts), dtype)

    # The upper and lower halves are summed apart, so that neither overflows.
    wide = "u64" if dtype is DType.u64 else "i64"
    upper = total(lambda x: call("i64", call("shift_right", call(wide, x), 32)))
    lower = total(lambda x: call("bit_and", call("i64", x), 2**32 - 1))

    def mean(high: Formula, low: Formula, count: Formula) -> Formula:
        carried = call("fmod", call("fmod", high, count) + count, count)
        whole = call("shift_left", (high - carried) / count, 32)
        return whole + (call("shift_left", carried, 32) + low) / count

    return net.cast(net.map(mean, upper, lower, counts), dtype)
