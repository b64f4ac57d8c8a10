"""Converters for the layers that map each element by itself."""

import math
from collections.abc import Callable

from layoutc.frontends.caffe.layer import CaffeLayer, converts
from layoutc.frontends.caffe.weights import Blob
from layoutc.ir import Formula, Value, call, require
from layoutc.protos import Proto

Activation = Callable[[Formula, Proto], Formula]


def _maps(layer_type: str) -> Callable[[Activation], Activation]:
    """Register a function of an element and the layer's settings."""

    def register(function: Activation) -> Activation:
        @converts(layer_type)
        def convert(layer: CaffeLayer) -> Value:
            return layer.net.map(lambda x: function(x, layer.proto), layer.bottom())

        return function

    return register


@_maps("AbsVal")
def absolute(x: Formula, proto: Proto) -> Formula:
    return call("abs", x)


@_maps("BNLL")
def softplus(x: Formula, proto: Proto) -> Formula:
    return call("max", x, 0.0) + call("log1p", call("exp", -call("abs", x)))


@_maps("Clip")
def clip(x: Formula, proto: Proto) -> Formula:
    param = proto.clip_param
    require(param.HasField("min") and param.HasField("max"), "it needs both min and max")
    return call("max", call("min", x, param.max), param.min)


@_maps("ELU")
def elu(x: Formula, proto: Proto) -> Formula:
    return call("max", x, 0.0) + call("expm1", call("min", x, 0.0)) * float(proto.elu_param.alpha)


@_maps("Exp")
def exp(x: Formula, proto: Proto) -> Formula:
    param = proto.exp_param
    rate = _log_of_base(param)
    return call("exp", _affine(x, param.scale * rate, param.shift * rate))


@_maps("Log")
def log(x: Formula, proto: Proto) -> Formula:
    param = proto.log_param
    require(param.base != 1, "its base cannot be 1")
    return _affine(call("log", _affine(x, param.scale, param.shift)), 1 / _log_of_base(param), 0)


@_maps("Power")
def power(x: Formula, proto: Proto) -> Formula:
    param = proto.power_param
    base = _affine(x, param.scale, param.shift)
    if param.power == 2:
        return base * base
    return base if param.power == 1 else call("pow", base, param.power)


@_maps("ReLU")
def relu(x: Formula, proto: Proto) -> Formula:
    return _leaking(call("max", x, 0.0), x, proto.relu_param.negative_slope)


@_maps("ReLU6")
def relu6(x: Formula, proto: Proto) -> Formula:
    slope = proto.relu6_param.negative_slope or proto.relu_param.negative_slope
    return _leaking(call("min", call("max", x, 0.0), 6.0), x, slope)


@_maps("Sigmoid")
def sigmoid(x: Formula, proto: Proto) -> Formula:
    return 1.0 / (1.0 + call("exp", -x))


@_maps("Swish")
def swish(x: Formula, proto: Proto) -> Formula:
    return x * sigmoid(_affine(x, proto.swish_param.beta, 0), proto)


@_maps("TanH")
def tanh(x: Formula, proto: Proto) -> Formula:
    return call("tanh", x)


@_maps("Threshold")
def threshold(x: Formula, proto: Proto) -> Formula:
    return call("f32", call("less", proto.threshold_param.threshold, x))


@converts("PReLU")
def prelu(layer: CaffeLayer) -> Value:
    net, data = layer.net, layer.bottom()
    require(data.type.rank >= 2, f"its bottom of shape {data.shape} has no channels")
    is_shared = layer.proto.prelu_param.channel_shared
    (slope,) = layer.weights(Blob.offsets(() if is_shared else data.shape[1:2]))
    slope = slope if is_shared else net.per_channel(slope, data)
    return net.map(lambda x, s: _leaking(call("max", x, 0.0), x, s), data, slope)


@converts("Dropout")
def dropout(layer: CaffeLayer) -> Value:
    require(not layer.is_training, "with `phase: TRAIN` it is random. Remove that line.")
    return layer.bottom()


def _affine(x: Formula, scale: float, shift: float) -> Formula:
    scaled = x if scale == 1 else x * scale
    return scaled + shift if shift else scaled


def _leaking(rectified: Formula, x: Formula, slope: Formula | float) -> Formula:
    return rectified if slope == 0 else rectified + call("min", x, 0.0) * slope


def _log_of_base(param: Proto) -> float:
    require(param.base == -1 or param.base > 0, "its base must be positive, or -1 for e")
    return 1.0 if param.base == -1 else math.log(param.base)
