"""The first values of a layer's blobs."""

import math

import numpy as np

from layoutc.building.limits import made
from layoutc.frontends.caffe.schema import FillerProto
from layoutc.ir import Array, InvalidIR, Shape, require
from layoutc.protos import Proto, enum_name


def filler_of(layer: Proto, position: int, rank: int) -> Proto:
    def chosen(block: Proto, field: str, default: float) -> Proto:
        return getattr(block, field) if block.HasField(field) else FillerProto(value=default)

    match layer.type:
        case "Scale" if position == 0 and len(layer.bottom) == 1:
            return chosen(layer.scale_param, "filler", 1)
        case "Scale":
            return layer.scale_param.bias_filler
        case "Bias":
            return layer.bias_param.filler
        case "PReLU":
            return chosen(layer.prelu_param, "filler", 0.25)
        case "Normalize":
            return chosen(layer.norm_param, "scale_filler", 1)
        case "BatchNorm" | "Parameter":
            return FillerProto()
        case "LSTM" | "RNN":
            return getattr(layer.recurrent_param, "bias_filler" if rank == 1 else "weight_filler")
    blocks = {"InnerProduct": layer.inner_product_param, "Embed": layer.embed_param}
    block = blocks.get(layer.type, layer.convolution_param)
    return block.bias_filler if position else block.weight_filler


def filled(filler: Proto, shape: Shape, random: np.random.Generator) -> Array:
    size, (first, second, *_) = made(*shape), (*shape, 1, 1)
    fan_in, fan_out = size / first, size / second
    fans = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}
    fan = fans[enum_name(filler, "variance_norm")]
    require(filler.sparse < 0 or filler.type == "gaussian", "only a gaussian filler can be sparse")

    def uniform(low: float, high: float) -> Array:
        return _stretched(random.random(shape, np.float32), high - low, low)

    match filler.type:
        case "constant":
            return np.full(shape, filler.value, np.float32)
        case "uniform":
            return uniform(filler.min, filler.max)
        case "xavier":
            return uniform(-math.sqrt(3 / fan), math.sqrt(3 / fan))
        case "msra":
            return _stretched(random.standard_normal(shape, np.float32), math.sqrt(2 / fan), 0)
        case "gaussian":
            values = _stretched(random.standard_normal(shape, np.float32), filler.std, filler.mean)
            return values if filler.sparse < 0 else values * (uniform(0, 1) < filler.sparse / first)
        case "positive_unitball":
            rows = uniform(0, 1).reshape(first, -1)
            return np.reshape(rows / rows.sum(1, keepdims=True), shape)
        case "bilinear":
            require(
                len(shape) == 4 and shape[2] == shape[3], "a bilinear filler needs square filters"
            )
            line = 1 - abs(np.arange(shape[3]) - (shape[3] - 1) / 2) / math.ceil(shape[3] / 2)
            return np.broadcast_to(np.outer(line, line), shape).astype(np.float32)
    raise InvalidIR(f"there is no filler of type {filler.type!r}")


def _stretched(values: Array, scale: float, shift: float) -> Array:
    """In place, since a dense layer's weights can be much of the memory."""
    values = np.asarray(values)
    values *= scale
    values += shift
    return values
