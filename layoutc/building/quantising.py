"""Quantize and Dequantize, with parameters that broadcast against their tensors."""

from layoutc.building.network import Network
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ops import Elementwise, Reduce
from layoutc.ops.quantisation import BYTES, CENTRE, DEQUANTIZE, QUANTIZE, saturated


def quantize(net: Network, data: Value, scale: Value, zero: Value) -> Value:
    """To the zero point's dtype."""
    require(zero.type.dtype in QUANTIZE, f"nothing is quantised to {zero.type.dtype}")
    parameters = (net.with_rank(x, data.type.rank) for x in (net.cast(scale, DType.f32), zero))
    return net.add(QUANTIZE[zero.type.dtype], net.cast(data, DType.f32), *parameters)


def dequantize(net: Network, levels: Value, scale: Value, zero: Value | None) -> Value:
    """To float32."""
    return _unfolded(net, DEQUANTIZE, levels, net.cast(scale, DType.f32), _zero(net, levels, zero))


def centre(net: Network, levels: Value, zero: Value | None) -> Value:
    """Less their zero point, in int32."""
    return _unfolded(net, CENTRE, levels, _zero(net, levels, zero))


def quantize_dynamically(net: Network, data: Value) -> tuple[Value, Value, Value]:
    """To uint8, over the range of this run's data and of 0. Gives levels, scale and zero point."""
    axes = tuple(range(data.type.rank))
    least, greatest = (net.add(Reduce(axes, kind), data) for kind in ("min", "max"))

    def step(low: Formula, high: Formula) -> Formula:
        width = call("f32", call("max", high, 0) - call("min", low, 0))
        return call("f32", call("select", call("equal", width, 0), 1, width / 255))

    def level_of_zero(low: Formula, scale: Formula) -> Formula:
        return saturated(DType.u8, call("f32", -call("min", low, 0) / scale))

    scale = net.map(step, least, greatest)
    zero = net.map(level_of_zero, least, scale)
    return quantize(net, data, scale, zero), scale, zero


def _zero(net: Network, levels: Value, zero: Value | None) -> Value:
    dtype = levels.type.dtype
    require(
        not zero or zero.type.dtype is dtype, f"the zero point of {levels.type} has another type"
    )
    return zero or net.constant(0, dtype)


def _unfolded(net: Network, op: Elementwise, levels: Value, *parameters: Value) -> Value:
    """Weights stay in their bytes, for the passes to find."""
    inputs = levels, *(net.with_rank(x, levels.type.rank) for x in parameters)
    is_weight = levels.constant is not None and levels.type.rank > 1 and levels.type.size != 0
    if is_weight and levels.type.dtype in BYTES:
        with net.guarding():
            return net.node(op, inputs).output
    return net.add(op, *inputs)
