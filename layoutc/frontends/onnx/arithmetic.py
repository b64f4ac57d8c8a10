"""Converters for elementwise ops and reductions."""

from collections.abc import Callable
from functools import partial, reduce

from layoutc.frontends.onnx.layer import Layer, axes_of, converts, dtype_of
from layoutc.ir import Formula, Value, call
from layoutc.ops import Reduce
from layoutc.ops.reduce import ReduceKind


def _sigmoid(x: Formula) -> Formula:
    return 1.0 / (1.0 + call("exp", -x))


def _leaky(x: Formula, slope: Formula | float) -> Formula:
    return call("select", call("less", x, 0), x * slope, x)


def _hard_sigmoid(x: Formula, alpha: float, beta: float) -> Formula:
    return call("min", call("max", x * alpha + beta, 0), 1)


def _elu(x: Formula, alpha: float) -> Formula:
    return call("select", call("less", x, 0), alpha * (call("exp", x) - 1), x)


# Each op's formula, and the attributes that it takes by keyword, with their defaults.
_FORMULAS: dict[str, tuple[Callable[..., Formula], dict[str, float]]] = {
    **{
        name: (partial(call, name.lower()), {})
        for name in ("Abs", "Add", "Div", "Erf", "Exp", "Log", "Mul", "Neg", "Sqrt", "Sub", "Tanh")
    },
    "Elu": (_elu, {"alpha": 1.0}),
    "HardSigmoid": (_hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5), {}),
    "LeakyRelu": (lambda x, alpha: _leaky(x, alpha), {"alpha": 0.01}),
    "Pow": (partial(call, "pow"), {}),
    "PRelu": (_leaky, {}),
    "Reciprocal": (lambda x: 1.0 / x, {}),
    "Relu": (lambda x: call("max", x, 0), {}),
    "Sigmoid": (_sigmoid, {}),
}

_VARIADIC = {"Sum": "add", "Mean": "add", "Max": "max", "Min": "min"}

_REDUCTIONS: dict[str, ReduceKind] = {
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceSum": "sum",
}


@converts(*_FORMULAS)
def elementwise(layer: Layer) -> Value:
    formula, defaults = _FORMULAS[layer.proto.op_type]
    attributes = {name: layer.attribute(name, default) for name, default in defaults.items()}
    return layer.net.map(partial(formula, **attributes), *layer.all_inputs())


@converts(*_VARIADIC)
def variadic(layer: Layer) -> Value:
    combine = partial(call, _VARIADIC[layer.proto.op_type])
    inputs = layer.all_inputs()
    total = reduce(partial(layer.net.map, combine), inputs)
    if layer.proto.op_type == "Mean":
        return layer.net.map(lambda x: x / len(inputs), total)
    return total


@converts("Clip")
def clip(layer: Layer) -> Value:
    result = layer.input()
    for position, name, function in ((1, "min", "max"), (2, "max", "min")):
        bound = layer.optional(position)
        if bound is None and (number := layer.attribute(name, None)) is not None:
            bound = layer.net.constant(number, result.type.dtype)
        if bound is not None:
            result = layer.net.map(partial(call, function), result, bound)
    return result


@converts("Cast")
def cast(layer: Layer) -> Value:
    data, dtype = layer.input(), dtype_of(layer.attribute("to"))
    return data if data.type.dtype == dtype else layer.net.map(partial(call, str(dtype)), data)


@converts(*_REDUCTIONS)
def reduction(layer: Layer) -> Value:
    data = layer.input()
    axes = axes_of(layer.setting("axes", 1, ()), data.type.rank)
    if not axes and not layer.attribute("noop_with_empty_axes", 0):
        axes = tuple(range(data.type.rank))
    result = layer.net.add(Reduce(axes, _REDUCTIONS[layer.proto.op_type]), data)
    if layer.attribute("keepdims", 1):
        return result
    return layer.net.reshape(result, [n for axis, n in enumerate(data.shape) if axis not in axes])
