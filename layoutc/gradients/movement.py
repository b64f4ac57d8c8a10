"""Gradients of the ops that move elements."""

import itertools

import numpy as np

from layoutc.building.network import Network
from layoutc.gradients.elementwise import summed_to
from layoutc.gradients.rule import Flow, differentiates
from layoutc.ir import Array, DType, InvalidIR, Value
from layoutc.ops import (
    Concat,
    Dimshuffle,
    Gather,
    Pad,
    Reduce,
    Resample,
    Reshape,
    Slice,
    Transfer,
)
from layoutc.ops.axes import invert


@differentiates(Dimshuffle)
def dimshuffle(op: Dimshuffle, flow: Flow) -> Value:
    return flow.net.transpose(flow.gradient, invert(op.perm))


@differentiates(Reshape)
def reshape(op: Reshape, flow: Flow) -> Value:
    return flow.net.reshape(flow.gradient, flow.data.shape)


@differentiates(Transfer)
def transfer(op: Transfer, flow: Flow) -> Value:
    return flow.net.add(Transfer(op.target, op.source), flow.gradient)


@differentiates(Concat)
def concat(op: Concat, flow: Flow) -> list[Value]:
    ends = itertools.accumulate((part.shape[op.axis] for part in flow.node.inputs), initial=0)
    return [flow.net.slice(flow.gradient, op.axis, range(*x)) for x in itertools.pairwise(ends)]


@differentiates(Pad)
def pad(op: Pad, flow: Flow) -> Value:
    starts, shape = tuple(before for before, _ in op.pads), flow.data.shape
    return flow.net.add(Slice(starts, (1,) * len(shape), shape), flow.gradient)


@differentiates(Slice)
def slice_(op: Slice, flow: Flow) -> Value:
    net, gradient = flow.net, flow.gradient
    for axis, (start, step) in enumerate(zip(op.starts, op.steps, strict=True)):
        extent = flow.data.shape[axis]
        if step == 0 and op.shape[axis] > 1:
            gradient = net.add(Reduce((axis,), "sum"), gradient)
        if (count := gradient.shape[axis]) > 1 and step != 1:
            gradient = _scattered(net, gradient, axis, start + step * np.arange(count), 1, extent)
        elif count < extent:
            gradient = net.pad(gradient, axis, start, extent - start - count)
    return gradient


@differentiates(Gather)
def gather(op: Gather, flow: Flow) -> Value:
    net, gradient, (data, *indices) = flow.net, flow.gradient, flow.node.inputs
    tables = {
        axis: index.constant
        for axis, index in zip(op.axes, indices, strict=True)
        if index.constant is not None
        and index.type.size == index.shape[axis] == gradient.shape[axis]
    }
    if len(tables) == len(indices):
        for axis, table in tables.items():
            gradient = _scattered(net, gradient, axis, table, 1, data.shape[axis])
        return gradient
    # A scatter applies its updates in order, so repeated indices sum to the same bits in each run.
    shape = [(data if axis in op.axes else gradient).shape[axis] for axis in range(data.type.rank)]
    by_axis = dict(zip(op.axes, indices, strict=True))
    return summed_to(net, net.scatter_over_zeros(shape, gradient, by_axis, "add"), data)


@differentiates(Resample)
def resample(op: Resample, flow: Flow) -> Value:
    _, indices, weights = (value.constant for value in flow.node.inputs)
    if indices is None or weights is None:
        raise InvalidIR("resampling has a gradient only with constant taps")
    return _scattered(flow.net, flow.gradient, op.axis, indices, weights, flow.data.shape[op.axis])


def _scattered(
    net: Network, data: Value, axis: int, indices: Array, weights: Array | float, extent: int
) -> Value:
    """Adds `data[i] * weights[i, k]` to element `indices[i, k]`, by gathering at each element."""
    targets = indices.reshape(data.shape[axis], -1)
    factors = np.broadcast_to(weights, targets.shape).ravel()
    order = np.argsort(targets.ravel(), kind="stable")
    rows = targets.ravel()[order]
    slots = np.arange(rows.size) - np.searchsorted(rows, rows)
    sources, scales = np.zeros((2, extent, slots.max() + 1))
    sources[rows, slots], scales[rows, slots] = order // targets.shape[1], factors[order]
    tables = net.constant(sources, DType.i64), net.constant(scales, data.type.dtype)
    return net.add(Resample(axis), data, *tables)
