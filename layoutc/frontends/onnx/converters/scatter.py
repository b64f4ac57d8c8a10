"""Converters for ops that write elements by index."""

import math
from typing import cast, get_args

import numpy as np

from layoutc.building.limits import made
from layoutc.building.network import Network
from layoutc.building.scattering import scatter, scatter_mean
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import Array, DType, Value, call, require
from layoutc.ir.guards import expect_shape
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Concat
from layoutc.ops.axes import replace_at
from layoutc.ops.scatter import ScatterReduction


def _reduction(layer: OnnxLayer) -> str:
    return layer.choice("reduction", *get_args(ScatterReduction), "mean")


def _scattered(layer: OnnxLayer, data: Value, updates: Value, indices: dict[int, Value]) -> Value:
    if (reduction := _reduction(layer)) == "mean":
        return scatter_mean(layer.net, data, updates, indices)
    return scatter(layer.net, data, updates, indices, cast(ScatterReduction, reduction))


@converts("ScatterElements", "Scatter")
def scatter_elements(layer: OnnxLayer) -> Value:
    net, (data, indices, updates) = layer.net, layer.all_inputs()
    with net.guarding():
        problem = f"the indices {indices.type} do not fit the updates {updates.type}"
        expect_shape(indices.shape, updates.shape, problem)
    return _scattered(layer, data, updates, {layer.axis(0): indices})


@converts("ScatterND")
def scatter_nd(layer: OnnxLayer) -> Value:
    net, (data, indices, updates), reduction = layer.net, layer.all_inputs(), _reduction(layer)
    *places, depth = indices.shape
    require(depth <= data.type.rank, f"the indices {indices.type} do not fit {data.type}")
    indexed, rest = data.shape[:depth], data.shape[depth:]
    with net.guarding():
        problem = f"the updates {updates.type} do not fit {data.type} at indices {indices.type}"
        expect_shape(updates.shape, (*places, *rest), problem)
    if depth == 0:  # each update is a whole tensor
        whole = net.reshape(data, (1, *rest))
        stacked = net.reshape(updates, (math.prod(places), *rest))
        first = net.full((1,) * whole.type.rank, 0, DType.i64)
        return net.reshape(_scattered(layer, whole, stacked, {0: first}), rest)
    if indices.constant is not None and reduction == "none" and is_fixed(*indexed):
        return _assigned(net, data, indices.constant.reshape(-1, depth), updates)
    # The places are laid along the first axis that they index.
    shape = (math.prod(places),) + (1,) * (data.type.rank - 1)
    columns = {
        axis: net.reshape(net.narrow(indices, len(places), axis, 1), shape) for axis in range(depth)
    }
    return _scattered(layer, data, net.reshape(updates, shape[:depth] + rest), columns)


def _assigned(net: Network, data: Value, places: Array, updates: Value) -> Value:
    """Exporters write assignment to a slice with constant indices. That is a gather."""
    count, depth = places.shape
    indexed, rest = data.shape[:depth], data.shape[depth:]
    sources = np.arange(made(*indexed)).reshape(indexed)
    sources[tuple(places.astype(np.int64).T)] = sources.size + np.arange(count)
    rows = net.reshape(data, (sources.size, *rest)), net.reshape(updates, (count, *rest))
    return net.take(net.add(Concat(0), *rows), 0, sources)


@converts("TensorScatter")
def tensor_scatter(layer: OnnxLayer) -> Value:
    net, cache, updates, axis = layer.net, layer.input(), layer.input(1), layer.axis(-2)
    require(axis > 0, "its axis must not be the batch")
    problem = f"the cache {cache.type} cannot take the updates {updates.type}"
    with net.guarding():
        expect_shape(replace_at(updates.shape, axis, cache.shape[axis]), cache.shape, problem)
    net.expect(updates.shape[axis], "<=", cache.shape[axis], problem)
    places = net.positions(updates, axis)
    if starts := layer.optional(2):
        starts = net.reshape(starts, (cache.shape[0],) + (1,) * (cache.type.rank - 1))
        places = net.map(lambda at, start: at + start, places, net.cast(starts, DType.i64))
    if layer.choice("mode", "linear", "circular") == "circular":
        places = net.map(lambda at: call("fmod", at, cache.shape[axis]), places)
    return scatter(net, cache, updates, {axis: places})
