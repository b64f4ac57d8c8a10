"""Converters for convs and products with what follows them, and for the Gelu family."""

from collections.abc import Callable
from functools import partial
from operator import add

from layoutc.frontends.onnx.activations import ACTIVATIONS, clamp
from layoutc.frontends.onnx.converters.microsoft.declaring import declares, restated
from layoutc.frontends.onnx.converters.products import gemm, matmul
from layoutc.frontends.onnx.converters.windows import conv
from layoutc.frontends.onnx.layer import OnnxLayer
from layoutc.ir import Formula, Value, call, require

_softplus, _gelu, _swish = (ACTIVATIONS[name][0] for name in ("Softplus", "Gelu", "Swish"))

_ACTIVATIONS: dict[str, tuple[Callable[..., Formula], dict[str, float | str]]] = {
    **ACTIVATIONS,
    "Clip": (clamp, {"low": -float("inf"), "high": float("inf")}),
    "ParametricSoftplus": (
        lambda x, alpha, beta: alpha * _softplus(x * beta),
        {"alpha": 1.0, "beta": 1.0},
    ),
    "ScaledTanh": (
        lambda x, alpha, beta: alpha * call("tanh", x * beta),
        {"alpha": 1.0, "beta": 1.0},
    ),
}
_AFTER_CONV = "", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"
_AFTER_GEMM = (
    "", "Elu", "HardSigmoid", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh", "Selu",
    "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu",
)  # fmt: skip


@declares(
    "FusedConv",
    "X W B Z",
    activation=str,
    activation_params=list[float],
    auto_pad=str,
    dilations=list[int],
    group=int,
    kernel_shape=list[int],
    pads=list[int],
    strides=list[int],
)
def fused_conv(layer: OnnxLayer) -> Value:
    result = conv(layer)
    if residual := layer.optional(3):
        result = layer.net.map(add, result, residual)
    if not (name := layer.choice("activation", *_AFTER_CONV)):
        return result
    (formula, defaults), numbers = _ACTIVATIONS[name], layer.attribute("activation_params", [])
    require(
        len(numbers) == len(defaults),
        f"{name} takes {len(defaults)} activation_params, not {len(numbers)}",
    )
    return layer.net.map(lambda x: formula(x, *numbers), result)


@declares(
    "FusedGemm",
    "A B C",
    activation=str,
    activation_alpha=float,
    activation_beta=float,
    activation_gamma=float,
    alpha=float,
    beta=float,
    transA=int,
    transB=int,
)
def fused_gemm(layer: OnnxLayer) -> Value:
    if not (name := layer.choice("activation", *_AFTER_GEMM)):
        return gemm(layer)
    formula, defaults = _ACTIVATIONS[name]
    numbers = {key: layer.attribute(f"activation_{key}", x) for key, x in defaults.items()}
    return layer.net.map(partial(formula, **numbers), gemm(layer))


@declares("TransposeMatMul", "A B", alpha=float, transA=int, transB=int)
@declares(
    "FusedMatMul", "A B", alpha=float, transA=int, transB=int, transBatchA=int, transBatchB=int
)
def fused_matmul(layer: OnnxLayer) -> Value:
    operands = (_transposed(layer, layer.input(at), side) for at, side in enumerate("AB"))
    product, alpha = matmul(restated(layer, *operands)), layer.attribute("alpha", 1.0)
    return product if alpha == 1 else layer.net.map(lambda x: x * alpha, product)


def _transposed(layer: OnnxLayer, operand: Value, side: str) -> Value:
    perm = list(range(operand.type.rank))
    if layer.attribute(f"transBatch{side}", 0):  # the rows come before the batch axes
        require(len(perm) > 2, f"transBatch{side} is set, but {operand.type} has no batch axis")
        perm.insert(-1, perm.pop(0))
    if layer.attribute(f"trans{side}", 0):
        perm[-2:] = reversed(perm[-2:])
    return operand if perm == sorted(perm) else layer.net.transpose(operand, perm)


@declares("Gelu", "X")
@declares("BiasGelu", "A B")
@declares("FastGelu", "X bias")
def gelu(layer: OnnxLayer) -> Value:
    data, approximate = layer.input(), "tanh" if layer.proto.op_type == "FastGelu" else "none"
    if bias := layer.optional(1):
        data = layer.net.map(add, data, bias)
    return layer.net.map(partial(_gelu, approximate=approximate), data)


@declares("QuickGelu", "X", alpha=float)
def quick_gelu(layer: OnnxLayer) -> Value:
    return layer.net.map(partial(_swish, alpha=layer.attribute("alpha", 1.702)), layer.input())
