"""Transposed convolution, as an ordinary one that computes every phase of the stride at once."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from layoutc.building.limits import MAX_TRANSPOSED_REACH
from layoutc.building.network import Network
from layoutc.ir import Value, require
from layoutc.ops import Conv, Slice, Window


def conv_transpose(
    net: Network,
    data: Value,
    weights: Value,
    windows: Sequence[Window],
    groups: int,
    bias: Value | None,
) -> Value:
    """`weights` are [in, out / groups, ...]. The windows' pads are cut off; negative ones add."""
    batch, channels, *extents = data.shape
    require(
        weights.type.rank == data.type.rank == 2 + len(windows)
        and weights.shape[0] == channels
        and channels % groups == 0,
        f"weights of shape {weights.shape} do not fit {data.type} in {groups} group(s)",
    )
    wanted = [
        range(w.pads[0], (extent - 1) * w.stride + w.reach - w.pads[1])
        for w, extent in zip(windows, extents, strict=True)
    ]
    require(all(wanted), f"the padding leaves nothing of {data.type}")

    # Output stride * q + phase sums over inputs q - k and taps stride * k + phase.
    filters = _phase_filters(net, weights, windows, groups)
    strides, taps = [window.stride for window in windows], filters.shape[2:]
    first = [
        min(span.start // stride, k - 1)
        for span, stride, k in zip(wanted, strides, taps, strict=True)
    ]
    pads = tuple(
        (k - 1 - start, max((span.stop - 1) // stride + 1 - extent, 0))
        for span, stride, k, start, extent in zip(
            wanted, strides, taps, first, extents, strict=True
        )
    )
    ones = (1,) * len(windows)
    phases = net.add(Conv(ones, pads, ones, groups), data, filters)
    if bias:  # added here, it fuses into the convolution
        channels = groups * weights.shape[1]
        require(bias.type.size == channels, f"{bias.type} does not fit {channels} channels")
        stretch = Slice((0, 0, 0), (1, 0, 1), (groups, math.prod(strides), weights.shape[1]))
        repeated = net.add(stretch, net.reshape(bias, (groups, 1, weights.shape[1])))
        phases = net.map(operator.add, phases, net.per_channel(repeated, phases))

    rank, coarse = len(windows), phases.shape[2:]
    split = net.reshape(phases, (batch, groups, *strides, weights.shape[1], *coarse))
    pairs = (axis for at in range(rank) for axis in (3 + rank + at, 2 + at))
    fine = (size * stride for size, stride in zip(coarse, strides, strict=True))
    result = net.reshape(
        net.transpose(split, (0, 1, 2 + rank, *pairs)), (batch, groups * weights.shape[1], *fine)
    )
    for axis, (span, stride, start) in enumerate(zip(wanted, strides, first, strict=True), 2):
        result = net.slice(
            result, axis, range(span.start - start * stride, span.stop - start * stride)
        )
    return result


def _phase_filters(net: Network, weights: Value, windows: Sequence[Window], groups: int) -> Value:
    """[groups * phases * out / groups, in / groups, taps...], with the taps reversed."""
    inputs, outputs, *_ = weights.shape
    split: list[int] = []
    for axis, window in enumerate(windows, 2):
        window = replace(window, size=weights.shape[axis])
        require(
            0
            < min(window.reach, window.stride)
            <= max(window.reach, window.stride)
            <= MAX_TRANSPOSED_REACH,
            f"its filters' reach and stride must be from 1 to {MAX_TRANSPOSED_REACH:,}",
        )
        taps = -(-window.reach // window.stride)
        # Taps that dilation or a short last phase leaves out read a zero, put after the others.
        places = [
            k * window.stride + phase for k in range(taps)[::-1] for phase in range(window.stride)
        ]
        sources = [
            min(at // window.dilation, window.size) if at % window.dilation == 0 else window.size
            for at in places
        ]
        weights = net.take(net.pad(weights, axis, 0, 1), axis, sources)
        split += [taps, window.stride]
    grouped = net.reshape(weights, (groups, inputs // groups, outputs, *split))
    tap_axes, phase_axes = (range(start, grouped.type.rank, 2) for start in (3, 4))
    filters = net.transpose(grouped, (0, *phase_axes, 2, 1, *tap_axes))
    count = groups * math.prod(split[1::2]) * outputs
    return net.reshape(filters, (count, inputs // groups, *split[::2]))
