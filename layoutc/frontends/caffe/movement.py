"""Converters for the layers that move elements without arithmetic, and for constants."""

import itertools
import math
from collections.abc import Sequence

from layoutc.frontends.caffe.feeds import declared_shapes, for_each_top
from layoutc.frontends.caffe.layer import CaffeLayer, axis_of, converts
from layoutc.frontends.caffe.weights import Blob
from layoutc.ir import DType, Value, call, require
from layoutc.ops import Concat
from layoutc.protos import Proto


@converts("Split")
def split(layer: CaffeLayer) -> Sequence[Value]:
    return [layer.bottom()] * len(layer.proto.top)


@converts("Silence")
def silence(layer: CaffeLayer) -> Sequence[Value]:
    return []


@converts("Concat")
def concat(layer: CaffeLayer) -> Value:
    parts = layer.all_bottoms()
    axis = _axis_or_alias(layer.proto.concat_param, "concat_dim", parts[0])
    return layer.net.add(Concat(axis), *parts) if len(parts) > 1 else parts[0]


@converts("Slice")
def slice_(layer: CaffeLayer) -> Sequence[Value]:
    net, data, param = layer.net, layer.bottom(), layer.proto.slice_param
    axis, count = _axis_or_alias(param, "slice_dim", data), len(layer.proto.top)
    extent, points = data.shape[axis], list(param.slice_point)
    if not points:
        net.expect(extent % count, "==", 0, f"{extent} does not divide evenly among {count} tops")
        points = [extent // count * at for at in range(1, count)]
    spans = list(itertools.pairwise([0, *points, extent]))
    for start, end in spans:
        problem = f"its slice points must rise, and lie between 0 and {extent}"
        net.expect(start + 1, "<=", end, problem)
    return [net.narrow(data, axis, start, end - start) for start, end in spans]


@converts("Crop")
def crop(layer: CaffeLayer) -> Value:
    (data, like), param = layer.take(2), layer.proto.crop_param
    problem = f"{data.shape} cannot be cropped to {like.shape} at offset {param.offset or 0}"
    axes = range(axis_of(param.axis, data), data.type.rank)
    offsets = param.offset if len(param.offset) > 1 else list(param.offset or [0]) * len(axes)
    require(data.type.rank == like.type.rank and len(offsets) == len(axes), problem)
    for axis, offset in zip(axes, offsets, strict=True):
        layer.net.expect(offset + like.shape[axis], "<=", data.shape[axis], problem)
        data = layer.net.narrow(data, axis, offset, like.shape[axis])
    return data


@converts("Flatten")
def flatten(layer: CaffeLayer) -> Value:
    data, param = layer.bottom(), layer.proto.flatten_param
    first, end = axis_of(param.axis, data), axis_of(param.end_axis, data) + 1
    require(first < end, "its end_axis lies before its axis")
    joined = math.prod(data.shape[first:end])
    return layer.net.reshape(data, (*data.shape[:first], joined, *data.shape[end:]))


@converts("Reshape")
def reshape(layer: CaffeLayer) -> Value:
    data, param = layer.bottom(), layer.proto.reshape_param
    rank, dims = data.type.rank, list(param.shape.dim)
    problem = f"{data.shape} cannot be reshaped to {tuple(dims)} from axis {param.axis} on"
    # Here axis -1 is the place after the last axis.
    first = param.axis if param.axis >= 0 else rank + param.axis + 1
    end = rank if param.num_axes == -1 else first + param.num_axes
    require(0 <= first <= end <= rank and 0 not in dims[rank - first :], problem)
    require(dims.count(-1) <= 1 and min(dims, default=0) >= -1, problem)
    middle = [size or data.shape[axis] for axis, size in enumerate(dims, first)]
    shape = [*data.shape[:first], *middle, *data.shape[end:]]
    if -1 in shape:
        shape[shape.index(-1)] = data.type.size // -math.prod(shape)
    layer.net.expect(math.prod(shape), "==", data.type.size, problem)
    return layer.net.reshape(data, shape)


@converts("Permute")
def permute(layer: CaffeLayer) -> Value:
    data, order = layer.bottom(), list(layer.proto.permute_param.order)
    rest = [axis for axis in range(data.type.rank) if axis not in order]
    return layer.net.transpose(data, order + rest)


@converts("ShuffleChannel")
def shuffle_channel(layer: CaffeLayer) -> Value:
    net, data, groups = layer.net, layer.bottom(), layer.proto.shuffle_channel_param.group
    channels = data.shape[axis_of(1, data)]
    problem = f"{channels} channels do not make {groups} groups"
    require(groups, problem)
    net.expect(channels % groups, "==", 0, problem)
    grouped = net.reshape(data, (data.shape[0], groups, channels // groups, *data.shape[2:]))
    return net.reshape(net.transpose(grouped, (0, 2, 1, *range(3, grouped.type.rank))), data.shape)


@converts("Tile")
def tile(layer: CaffeLayer) -> Value:
    net, data, param = layer.net, layer.bottom(), layer.proto.tile_param
    require(param.tiles > 0, "it needs a positive number of tiles")
    axis = axis_of(param.axis, data)
    size = data.shape[axis]
    places = net.map(lambda i: call("fmod", i, size), net.arange(size * param.tiles))
    return net.take(data, axis, places)


@converts("BatchReindex")
def batch_reindex(layer: CaffeLayer) -> Value:
    data, indices = layer.take(2)
    require(indices.type.rank == 1, f"its indices must have one axis, not shape {indices.shape}")
    return layer.net.take(data, axis_of(0, data), indices)


@converts("Parameter")
def parameter(layer: CaffeLayer) -> Sequence[Value]:
    shape = tuple(layer.proto.parameter_param.shape.dim)
    require(min(shape, default=1) > 0, f"its shape must be positive, not {shape}")
    return layer.weights(Blob.factors(shape))


@converts("DummyData")
def constant_data(layer: CaffeLayer) -> Sequence[Value]:
    proto = layer.proto
    fillers = proto.dummy_data_param.data_filler
    require(all(x.type == "constant" for x in fillers), "only its constant filler is supported")
    numbers = [filler.value for filler in fillers] or [0]
    tops = []
    for declared, number in zip(declared_shapes(proto), for_each_top(proto, numbers), strict=True):
        shape = tuple(size for size in declared or () if isinstance(size, int))
        require(shape == declared, "it needs a positive shape")
        tops.append(layer.net.full(shape, number, DType.f32))
    return tops


def _axis_or_alias(param: Proto, alias: str, data: Value) -> int:
    require(not (param.HasField("axis") and param.HasField(alias)), f"it has both axis and {alias}")
    return axis_of(getattr(param, alias) if param.HasField(alias) else param.axis, data)
