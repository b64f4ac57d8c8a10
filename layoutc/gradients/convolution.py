"""Gradients of convolutions, which are convolutions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from layoutc.building.network import Network
from layoutc.gradients.rule import Flow, differentiates
from layoutc.ir import Arg, Value, require
from layoutc.ops import Concat, Conv, FilterGradient, Window
from layoutc.ops.axes import replace_at


@differentiates(Conv)
def convolution(op: Conv, flow: Flow) -> list[Value | None]:
    require(op.epilogue == Arg(0) and not (op.statistics or op.winograd), "it is fused already")
    data, weights = flow.node.inputs
    of_weights = FilterGradient(weights.shape[2:], op.strides, op.pads, op.dilations, op.groups)
    return [
        _of_data(op, flow) if 0 in flow.wanted else None,
        flow.net.add(of_weights, data, flow.gradient) if 1 in flow.wanted else None,
    ]


@dataclass(frozen=True)
class _Phase:
    """How the positions `stride * q + phase` along one axis of the data get their gradient."""

    taps: range  # of the filter, backward
    source: range  # of the result's gradient
    pads: tuple[int, int]
    dilation: int

    @classmethod
    def of(cls, window: Window, extent: int, phase: int) -> "_Phase | None":
        """None if no tap falls on these positions."""
        stride, shift = window.stride, phase + window.pads[0]
        common = math.gcd(stride, window.dilation)
        hits = [tap for tap in range(window.size) if (shift - tap * window.dilation) % stride == 0]
        if not hits:
            return None
        first, last = ((shift - tap * window.dilation) // stride for tap in (hits[-1], hits[0]))
        stop = -(-extent // stride) + last
        if not (source := range(max(first, 0), min(stop, window.positions(extent)))):
            return None
        taps = range(hits[-1], hits[0] - 1, -stride // common)
        pads = source.start - first, stop - source.stop
        return cls(taps, source, pads, window.dilation // common)


def _of_data(op: Conv, flow: Flow) -> Value | None:
    """One convolution for each phase of the strides, so that none multiplies by zeros."""
    net, (data, weights) = flow.net, flow.node.inputs
    axes = zip(op.windows(weights.shape), data.shape[2:], strict=True)
    phases = [[_Phase.of(w, extent, phase) for phase in range(w.stride)] for w, extent in axes]

    def assembled(chosen: Sequence[_Phase]) -> Value:
        if (done := len(chosen)) == len(phases):
            return _convolved(net, flow.gradient, weights, op.groups, chosen)
        parts = [assembled([*chosen, phase]) if phase else None for phase in phases[done]]
        return net.slice(_interleaved(net, parts, 2 + done), 2 + done, range(data.shape[2 + done]))

    return assembled([]) if all(map(any, phases)) else None


def _convolved(
    net: Network, gradient: Value, weights: Value, groups: int, phases: Sequence[_Phase]
) -> Value:
    for axis, phase in enumerate(phases, 2):
        weights = net.slice(weights, axis, phase.taps)
        gradient = net.slice(gradient, axis, phase.source)
    outputs, inputs, *sizes = weights.shape
    if groups == 1:
        swapped = net.transpose(weights, (1, 0, *range(2, weights.type.rank)))
    else:
        grouped = net.reshape(weights, (groups, outputs // groups, inputs, math.prod(sizes)))
        swapped = net.transpose(grouped, (0, 2, 1, 3))
        swapped = net.reshape(swapped, (groups * inputs, outputs // groups, *sizes))
    pads, dilations = tuple(x.pads for x in phases), tuple(x.dilation for x in phases)
    return net.add(Conv((1,) * len(phases), pads, dilations, groups), gradient, swapped)


def _interleaved(net: Network, parts: Sequence[Value | None], axis: int) -> Value:
    """Element q of part p lands at `len(parts) * q + p`. Parts that are None are zeros."""
    present = {at: part for at, part in enumerate(parts) if part}
    (first, *later), shape = present, next(iter(present.values())).shape
    if len(parts) == 1:
        return present[0]
    apart, padded = (*shape[: axis + 1], 1, *shape[axis + 1 :]), []
    for (at, part), following in zip(present.items(), [*later, len(parts)], strict=True):
        gaps = at * (at == first), following - at - 1
        padded.append(net.pad(net.reshape(part, apart), axis + 1, *gaps))
    joined = net.add(Concat(axis + 1), *padded)
    return net.reshape(joined, replace_at(shape, axis, shape[axis] * len(parts)))
