"""Converters for elementwise ops."""

from collections.abc import Callable
from functools import partial, reduce

from layoutc.frontends.onnx.activations import ACTIVATIONS, leaky
from layoutc.frontends.onnx.layer import OnnxLayer, converts, dtype_of
from layoutc.frontends.onnx.small_types import SmallType, as_holder, small_type
from layoutc.ir import DType, Formula, Value, call

_NAMED_ALIKE = (
    "Abs", "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Div",
    "Equal", "Erf", "Exp", "Expm1", "Floor", "IsNaN", "Less", "Log", "Log1p", "Mul", "Neg", "Sin",
    "Sinh", "Sqrt", "Sub", "Tan",
)  # fmt: skip

_SCALARS = {
    **{name: name.lower() for name in _NAMED_ALIKE},
    "And": "bit_and",
    "BitwiseAnd": "bit_and",
    "BitwiseNot": "invert",
    "BitwiseOr": "bit_or",
    "BitwiseXor": "bit_xor",
    "LessOrEqual": "less_equal",
    "Not": "invert",
    "Or": "bit_or",
    "Round": "rint",
    "Where": "select",
    "Xor": "bit_xor",
}

_FORMULAS: dict[str, Callable[..., Formula]] = {
    **{name: partial(call, scalar) for name, scalar in _SCALARS.items()},
    "Greater": lambda a, b: call("less", b, a),
    "GreaterOrEqual": lambda a, b: call("less_equal", b, a),
    "PRelu": leaky,
    "Reciprocal": lambda x: 1.0 / x,
}

_VARIADIC = {"Sum": "add", "Mean": "add", "Max": "max", "Min": "min"}


@converts(*_FORMULAS)
def elementwise(layer: OnnxLayer) -> Value:
    return layer.net.map(_FORMULAS[layer.proto.op_type], *layer.all_inputs())


@converts(*ACTIVATIONS)
def activation(layer: OnnxLayer) -> Value:
    formula, defaults = ACTIVATIONS[layer.proto.op_type]
    attributes = {name: layer.attribute(name, default) for name, default in defaults.items()}
    net, data = layer.net, layer.input()
    if data.type.dtype.is_float or not attributes:
        return net.map(partial(formula, **attributes), data)
    result = net.map(partial(formula, **attributes), net.cast(data, DType.f64))
    return net.cast(result, data.type.dtype)


@converts(*_VARIADIC)
def variadic(layer: OnnxLayer) -> Value:
    combine = partial(call, _VARIADIC[layer.proto.op_type])
    inputs = layer.all_inputs()
    total = reduce(partial(layer.net.map, combine), inputs)
    if layer.proto.op_type == "Mean":
        return layer.net.map(lambda x: x / len(inputs), total)
    return total


@converts("Clip")
def clip(layer: OnnxLayer) -> Value:
    result = layer.input()
    for position, name, function in ((1, "min", "max"), (2, "max", "min")):
        bound = layer.optional(position)
        if bound is None and (number := layer.attribute(name, None)) is not None:
            bound = layer.net.constant(number, result.type.dtype)
        if bound is not None:
            result = layer.net.map(partial(call, function), result, bound)
    return result


@converts("Sign")
def sign(layer: OnnxLayer) -> Value:
    is_unsigned = layer.input().type.dtype.numpy.kind == "u"

    def formula(x: Formula) -> Formula:
        otherwise = x if is_unsigned else call("select", call("less", x, 0), -1, x)
        return call("select", call("less", 0, x), 1, otherwise)

    return layer.net.map(formula, layer.input())


@converts("IsInf")
def is_inf(layer: OnnxLayer) -> Value:
    signs = [
        s for s, name in ((1, "positive"), (-1, "negative")) if layer.attribute(f"detect_{name}", 1)
    ]
    if not signs:
        return layer.net.full(layer.input().shape, False, DType.bool_)
    return layer.net.map(
        lambda x: call("equal", call("abs", x) if signs[1:] else x, signs[0] * float("inf")),
        layer.input(),
    )


@converts("Pow")
def power(layer: OnnxLayer) -> Value:
    net, (base, exponent) = layer.net, layer.all_inputs()
    dtype = base.type.dtype
    if dtype.is_float:
        return net.map(partial(call, "pow"), base, net.cast(exponent, dtype))
    # A double holds too few digits for 64-bit integers, so small powers are multiplied out.
    if (
        exponent.constant is not None
        and exponent.type.size == 1
        and exponent.constant.item() in range(1, 9)
    ):
        count = int(exponent.constant.item())
        return net.map(lambda x, _: reduce(Formula.__mul__, [x] * count), base, exponent)
    operands = (net.cast(value, DType.f64) for value in (base, exponent))
    return net.cast(net.map(partial(call, "pow"), *operands), dtype)


@converts("Mod")
def modulo(layer: OnnxLayer) -> Value:
    def floored(a: Formula, b: Formula) -> Formula:
        rest = call("fmod", a, b)
        signs_differ = call("bit_xor", call("less", rest, 0), call("less", b, 0))
        is_off = call("bit_and", signs_differ, call("invert", call("equal", rest, 0)))
        return call("select", is_off, rest + b, rest)

    formula = partial(call, "fmod") if layer.attribute("fmod", 0) else floored
    return layer.net.map(formula, *layer.all_inputs())


@converts("BitShift")
def bit_shift(layer: OnnxLayer) -> Value:
    direction = layer.choice("direction", "LEFT", "RIGHT").lower()
    return layer.net.map(partial(call, f"shift_{direction}"), *layer.all_inputs())


@converts("Cast")
def cast(layer: OnnxLayer) -> Value:
    code = layer.attribute("to")
    return _cast(layer, small_type(code) or dtype_of(code))


@converts("CastLike")
def cast_like(layer: OnnxLayer) -> Value:
    like = layer.input(1)
    return _cast(layer, layer.small_types.get(like, like.type.dtype))


def _cast(layer: OnnxLayer, wanted: DType | SmallType) -> Value:
    net, data = layer.net, layer.input()
    if isinstance(wanted, SmallType):
        return layer.typed(wanted.cast(net, data, layer.attribute("saturate", 1)), wanted)
    return net.cast(as_holder(net, data) if data in layer.small_types else data, wanted)
