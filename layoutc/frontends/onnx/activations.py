"""Activation functions, which stand both as ops and inside recurrent layers."""

import math
from collections.abc import Callable
from functools import partial

from layoutc.ir import Formula, call
from layoutc.ir.formula import sigmoid


def leaky(x: Formula, alpha: Formula | float) -> Formula:
    return call("select", call("less", x, 0), x * alpha, x)


def clamp(x: Formula, low: float, high: float) -> Formula:
    return call("min", call("max", x, low), high)


def _hard_sigmoid(x: Formula, alpha: float, beta: float) -> Formula:
    return clamp(x * alpha + beta, 0, 1)


def _elu(x: Formula, alpha: float) -> Formula:
    return call("select", call("less", x, 0), alpha * call("expm1", x), x)


def _celu(x: Formula, alpha: float) -> Formula:
    return call("max", x, 0) + call("min", alpha * call("expm1", x / alpha), 0)


def _softplus(x: Formula) -> Formula:
    return call("max", x, 0) + call("log1p", call("exp", -call("abs", x)))


def _gelu(x: Formula, approximate: str) -> Formula:
    if approximate == "tanh":
        return x * sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))
    return x * 0.5 * (call("erf", x * math.sqrt(0.5)) + 1)


def _shrink(x: Formula, bias: float, lambd: float) -> Formula:
    above = call("select", call("less", lambd, x), x - bias, 0)
    return call("select", call("less", x, -lambd), x + bias, above)


# Each one's formula, and the attributes that it takes by keyword, with their defaults.
ACTIVATIONS: dict[str, tuple[Callable[..., Formula], dict[str, float | str]]] = {
    "Celu": (_celu, {"alpha": 1.0}),
    "Elu": (_elu, {"alpha": 1.0}),
    "Gelu": (_gelu, {"approximate": "none"}),
    "HardSigmoid": (_hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5), {}),
    "LeakyRelu": (leaky, {"alpha": 0.01}),
    "Mish": (lambda x: x * call("tanh", _softplus(x)), {}),
    "Relu": (lambda x: call("max", x, 0), {}),
    "Selu": (
        lambda x, alpha, gamma: gamma * _elu(x, alpha),
        {"alpha": 1.67326319, "gamma": 1.05070102},
    ),
    "Shrink": (_shrink, {"bias": 0.0, "lambd": 0.5}),
    "Sigmoid": (sigmoid, {}),
    "Softplus": (_softplus, {}),
    "Softsign": (lambda x: x / (call("abs", x) + 1), {}),
    "Swish": (lambda x, alpha: x * sigmoid(x * alpha), {"alpha": 1.0}),
    "Tanh": (partial(call, "tanh"), {}),
    "ThresholdedRelu": (
        lambda x, alpha: call("select", call("less", alpha, x), x, 0),
        {"alpha": 1.0},
    ),
}
