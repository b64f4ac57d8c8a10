"""Converters for convolution, pooling, dense layers and normalisation."""

from collections.abc import Sequence
from dataclasses import replace

from layoutc.frontends.onnx.layer import Layer, axis_of, converts
from layoutc.ir import Value, require
from layoutc.ops import LRN, Conv, MatMul, Pool, Reduce, Softmax, Window


def _windows(layer: Layer, sizes: Sequence[int]) -> list[Window]:
    extents = layer.input().shape[2:]
    rank = len(extents)
    strides = layer.attribute("strides", None) or [1] * rank
    dilations = layer.attribute("dilations", None) or [1] * rank
    pads = layer.attribute("pads", None) or [0] * 2 * rank
    require(
        len(sizes) == len(strides) == len(dilations) == len(pads) / 2 == rank,
        f"its kernel, strides, dilations or pads do not fit {rank} spatial axes",
    )
    windows = list(map(Window, sizes, strides, dilations, zip(pads, pads[rank:], strict=False)))
    mode = layer.attribute("auto_pad", "") or "NOTSET"
    require(mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad is {mode!r}")
    if mode == "NOTSET":
        return windows
    return [_auto_padded(w, extent, mode) for w, extent in zip(windows, extents, strict=True)]


def _auto_padded(window: Window, extent: int, mode: str) -> Window:
    last_start = (extent - 1) // window.stride * window.stride
    total = 0 if mode == "VALID" else max(last_start + window.reach - extent, 0)
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return replace(window, pads=(before, total - before))


def _rounded_up(window: Window, extent: int) -> Window:
    """Pad further for a last, partial window, unless it would start past the tensor."""
    before, after = window.pads
    last_start = -(-(before + extent + after - window.reach) // window.stride) * window.stride
    if last_start >= before + extent:
        last_start -= window.stride
    return replace(window, pads=(before, max(last_start + window.reach - before - extent, 0)))


@converts("Conv")
def conv(layer: Layer) -> Value:
    net, weights = layer.net, layer.input(1)
    windows = _windows(layer, weights.shape[2:])
    op = Conv(
        strides=tuple(window.stride for window in windows),
        pads=tuple(window.pads for window in windows),
        dilations=tuple(window.dilation for window in windows),
        groups=layer.attribute("group", 1),
    )
    result = net.add(op, layer.input(), weights)
    if bias := layer.optional(2):
        return net.map(lambda x, b: x + b, result, net.per_channel(bias, result))
    return result


@converts("MaxPool", "AveragePool")
def pool(layer: Layer) -> Value:
    data = layer.input()
    declared = windows = _windows(layer, layer.attribute("kernel_shape"))
    if layer.attribute("ceil_mode", 0):
        windows = list(map(_rounded_up, declared, data.shape[2:]))
    if layer.proto.op_type == "MaxPool":
        return layer.net.add(Pool.spatial("max", windows), data)
    counted = None
    if layer.attribute("count_include_pad", 0):
        pairs = zip(declared, windows, strict=True)
        counted = tuple((old.pads[0], min(old.pads[1], new.pads[1])) for old, new in pairs)
    return layer.net.add(Pool.spatial("mean", windows, counted), data)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(layer: Layer) -> Value:
    data = layer.input()
    axes = tuple(range(2, data.type.rank))
    is_max = layer.proto.op_type == "GlobalMaxPool"
    return layer.net.add(Reduce(axes, "max" if is_max else "mean"), data)


@converts("Gemm")
def gemm(layer: Layer) -> Value:
    net = layer.net
    left, right = (
        net.transpose(layer.input(at), (1, 0)) if layer.attribute(flag, 0) else layer.input(at)
        for at, flag in enumerate(("transA", "transB"))
    )

    def scaled(value: Value, attribute: str) -> Value:
        factor = layer.attribute(attribute, 1.0)
        return value if factor == 1 else net.map(lambda x: x * factor, value)

    result = scaled(net.add(MatMul(), left, right), "alpha")
    if (bias := layer.optional(2)) and layer.attribute("beta", 1.0) != 0:
        return net.map(lambda x, b: x + b, result, scaled(bias, "beta"))
    return result


@converts("MatMul")
def matmul(layer: Layer) -> Value:
    net, left, right = layer.net, layer.input(0), layer.input(1)
    rank = max(left.type.rank, right.type.rank, 2)
    matrix = net.reshape(right, (*right.shape, 1)) if right.type.rank == 1 else right
    result = net.add(MatMul(), net.with_rank(left, rank), net.with_rank(matrix, rank))
    *batch, rows, columns = result.shape
    kept = [size for size, operand in ((rows, left), (columns, right)) if operand.type.rank > 1]
    return net.reshape(result, (*batch, *kept))


@converts("BatchNormalization")
def batchnorm(layer: Layer) -> Sequence[Value]:
    net = layer.net
    data, scale, bias, *running = layer.all_inputs()
    require(layer.attribute("spatial", 1), "statistics per element (spatial=0) are not supported")
    is_training = layer.attribute("training_mode", 0) or any(layer.proto.output[1:])
    mean, variance = net.batch_statistics(data) if is_training else running
    result = net.batchnorm(data, scale, bias, mean, variance, layer.attribute("epsilon", 1e-5))
    if not is_training:
        return [result]
    momentum = layer.attribute("momentum", 0.9)
    updated = (
        net.map(lambda o, n: o * momentum + n * (1 - momentum), old, net.reshape(new, old.shape))
        for old, new in zip(running, (mean, variance), strict=True)
    )
    return [result, *updated]


@converts("LRN")
def lrn(layer: Layer) -> Value:
    data, size = layer.input(), layer.attribute("size")
    op = LRN(
        sizes=(1, size) + (1,) * (data.type.rank - 2),
        scale=layer.attribute("alpha", 1e-4) / size,
        bias=layer.attribute("bias", 1.0),
        power=layer.attribute("beta", 0.75),
    )
    return layer.net.add(op, data)


@converts("Softmax")
def softmax(layer: Layer) -> Value:
    data = layer.input()
    rank = data.type.rank
    if layer.opset >= 13:
        return layer.net.add(Softmax((axis_of(layer.attribute("axis", -1), rank),)), data)
    # Older opsets flatten all the axes from `axis` on into one.
    first = axis_of(layer.attribute("axis", 1), rank)
    return layer.net.add(Softmax(tuple(range(first, rank))), data)


@converts("Dropout")
def dropout(layer: Layer) -> Value:
    is_random = layer.setting("training_mode", 2, False) and layer.setting("ratio", 1, 0.5) != 0
    require(not is_random, "dropout in training mode is random; export the model for inference")
    return layer.input()
