"""Converters for the layers that normalise."""

import operator

from layoutc.frontends.caffe.layer import CaffeLayer, axis_of, converts, require_images
from layoutc.frontends.caffe.weights import Blob
from layoutc.ir import DType, Value, call, require
from layoutc.ops import LRN, Moments, Reduce, Softmax
from layoutc.protos import enum_name


@converts("BatchNorm")
def batchnorm(layer: CaffeLayer) -> Value:
    net, bottom, param = layer.net, layer.bottom(), layer.proto.batch_norm_param
    data = bottom if bottom.type.rank > 1 else net.reshape(bottom, (bottom.type.size, 1))
    vector = data.shape[1:2]
    if param.use_global_stats if param.HasField("use_global_stats") else not layer.is_training:
        # The file holds running sums, and then the total weight of their terms.
        *sums, weight = layer.weights(
            Blob.offsets(vector), Blob.factors(vector), Blob.factors((1,))
        )
        factor = net.map(lambda w: call("select", call("equal", w, 0.0), 0.0, 1.0 / w), weight)
        mean, variance = (net.map(operator.mul, total, factor) for total in sums)
    else:
        mean, variance = net.batch_statistics(data)
    one, zero = (net.full(vector, number, DType.f32) for number in (1, 0))
    return net.reshape(net.batchnorm(data, one, zero, mean, variance, param.eps), bottom.shape)


@converts("LRN")
def lrn(layer: CaffeLayer) -> Value:
    data, param = layer.bottom(), layer.proto.lrn_param
    require_images(data)
    size = param.local_size
    require(size % 2, f"its local_size must be odd, not {size}")
    if enum_name(param, "norm_region") == "ACROSS_CHANNELS":
        op = LRN((1, size, 1, 1), param.alpha / size, bias=param.k, power=param.beta)
    else:
        op = LRN((1, 1, size, size), param.alpha / size**2, bias=1.0, power=param.beta)
    return layer.net.add(op, data)


@converts("MVN")
def mean_variance(layer: CaffeLayer) -> Value:
    net, data, param = layer.net, layer.bottom(), layer.proto.mvn_param
    mean, variance = net.emit(Moments(_axes_from(1 if param.across_channels else 2, data)), data)
    if not param.normalize_variance:
        return net.map(operator.sub, data, mean)
    factor = net.map(lambda v: 1.0 / (call("sqrt", v) + param.eps), variance)
    return net.map(lambda x, m, f: (x - m) * f, data, mean, factor)


@converts("Normalize")
def normalize(layer: CaffeLayer) -> Value:
    net, data, param = layer.net, layer.bottom(), layer.proto.norm_param
    axes = _axes_from(1, data)
    (scale,) = layer.weights(Blob.factors(() if param.channel_shared else data.shape[1:2]))
    scale = scale if param.channel_shared else net.per_channel(scale, data)
    squares = net.map(lambda x: x * x, data)
    total = net.add(Reduce(axes if param.across_spatial else (1,), "sum"), squares)
    factor = net.map(lambda t: 1.0 / call("sqrt", t + param.eps), total)
    return net.map(lambda x, f, s: x * f * s, data, factor, scale)


@converts("Softmax")
def softmax(layer: CaffeLayer) -> Value:
    data = layer.bottom()
    return layer.net.add(Softmax((axis_of(layer.proto.softmax_param.axis, data),)), data)


def _axes_from(first: int, data: Value) -> tuple[int, ...]:
    return tuple(range(axis_of(first, data), data.type.rank))
