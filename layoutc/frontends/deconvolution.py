"""Transposed convolution, as ordinary ones over the phases of its stride.

Output `stride * q + phase` sums over the taps that fall on that phase. Phases whose taps read the
same inputs share a convolution, so there is just one if the stride divides the filter. Filling the
others up with zero weights would waste products, and make NaN of an infinity that is out of reach.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from layoutc.building.limits import MAX_TRANSPOSED_REACH
from layoutc.building.network import Network
from layoutc.ir import Value, require
from layoutc.ir.sizes import is_at_most, maximum, minimum
from layoutc.ops import Concat, Conv, Window


class _Span(NamedTuple):
    """A `range` whose ends may be run-time sizes."""

    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class _PhaseGroup:
    """Along one axis, the phases that one convolution computes."""

    phases: list[int]
    taps: list[list[int]]  # of the filter: for each tap of the convolution, one for each phase
    dilation: int
    source: _Span  # the inputs that it reads, which may reach into padding


def conv_transpose(
    net: Network,
    data: Value,
    weights: Value,
    windows: Sequence[Window],
    groups: int,
    bias: Value | None,
) -> Value:
    """`weights` are [in, out / groups, ...]. The windows' pads are cut off; negative ones add."""
    _, channels, *extents = data.shape
    require(
        weights.type.rank == data.type.rank == 2 + len(windows)
        and weights.shape[0] == channels
        and channels % groups == 0,
        f"weights of shape {weights.shape} do not fit {data.type} in {groups} group(s)",
    )
    outputs = groups * weights.shape[1]
    if bias:
        require(bias.type.size == outputs, f"{bias.type} does not fit {outputs} channels")
    windows = [replace(w, size=size) for w, size in zip(windows, weights.shape[2:], strict=True)]
    require(
        all(
            0 < x <= MAX_TRANSPOSED_REACH for w in windows for x in (w.reach, w.stride, w.dilation)
        ),
        f"its filters' reach and stride must be from 1 to {MAX_TRANSPOSED_REACH:,}",
    )
    wanted = [
        _Span(w.pads[0], (extent - 1) * w.stride + w.reach - w.pads[1])
        for w, extent in zip(windows, extents, strict=True)
    ]
    for span in wanted:
        net.expect(1, "<=", span.length, f"the padding leaves nothing of {data.type}")

    axes = list(map(_phase_groups, windows, wanted))
    phases = [[phase for group in axis for phase in group.phases] for axis in axes]
    has_gaps = any(len(own) < w.stride for own, w in zip(phases, windows, strict=True))
    fused_bias = None if has_gaps else bias

    def joined(chosen: Sequence[_PhaseGroup]) -> Value:
        if len(chosen) == len(axes):
            return _convolved(net, data, weights, groups, fused_bias, chosen)
        first, *rest = (joined([*chosen, group]) for group in axes[len(chosen)])
        return net.add(Concat(2 + len(chosen)), first, *rest) if rest else first

    result = joined([])
    for axis, (own, window) in enumerate(zip(phases, windows, strict=True), 2):
        result = _in_order(net, result, axis, own, window.stride)
    result = _interleaved(net, result, len(windows))
    for axis, (span, window) in enumerate(zip(wanted, windows, strict=True), 2):
        result = net.narrow(result, axis, span.start % window.stride, span.length)
    if bias and has_gaps:
        return net.map(operator.add, result, net.per_channel(bias, result))
    return result


def _phase_groups(window: Window, wanted: _Span) -> list[_PhaseGroup]:
    """Tap t carries input i to output `stride * i + dilation * t`."""
    common = math.gcd(window.stride, window.dilation)
    period, dilation = window.stride // common, window.dilation // common
    first, last = wanted.start // window.stride, (wanted.stop - 1) // window.stride

    def footprint(taps: range) -> tuple[int, int]:
        return len(taps), taps[0] * window.dilation // window.stride

    by_phase = [range(tap, window.size, period) for tap in range(min(period, window.size))]
    groups = []
    for (count, delay), members in itertools.groupby(by_phase, footprint):
        alike = list(members)
        phases = [taps[0] * window.dilation % window.stride for taps in alike]
        backward = [[taps[at] for taps in alike] for at in reversed(range(count))]
        source = _Span(first - delay - (count - 1) * dilation, last - delay + 1)
        groups.append(_PhaseGroup(phases, backward, dilation if count > 1 else 1, source))
    return groups


def _convolved(
    net: Network,
    data: Value,
    weights: Value,
    groups: int,
    bias: Value | None,
    chosen: Sequence[_PhaseGroup],
) -> Value:
    """[batch, groups, phases..., out / groups, positions...], for one group along each axis."""
    net.count_layer()
    inputs, outputs, *_ = weights.shape
    counts, sizes = [len(x.phases) for x in chosen], [len(x.taps) for x in chosen]
    pads = []
    for axis, group in enumerate(chosen, 2):
        weights = net.take(weights, axis, list(itertools.chain(*group.taps)))
        data, padding = _cropped(net, data, axis, group.source)
        pads.append(padding)

    split = itertools.chain(*zip(sizes, counts, strict=True))
    grouped = net.reshape(weights, (groups, inputs // groups, outputs, *split))
    tap_axes, phase_axes = (range(start, grouped.type.rank, 2) for start in (3, 4))
    filters = net.transpose(grouped, (0, *phase_axes, 2, 1, *tap_axes))
    filters = net.reshape(filters, (groups * math.prod(counts) * outputs, inputs // groups, *sizes))
    conv = Conv((1,) * len(chosen), tuple(pads), tuple(x.dilation for x in chosen), groups)
    result = net.add(conv, data, filters)
    if bias:
        repeated = net.expand(net.reshape(bias, (groups, 1, outputs)), (math.prod(counts), 1))
        result = net.map(operator.add, result, net.per_channel(repeated, result))
    return net.reshape(result, (data.shape[0], groups, *counts, outputs, *result.shape[2:]))


def _cropped(net: Network, data: Value, axis: int, source: _Span) -> tuple[Value, tuple[int, int]]:
    """The part of the data within `source`, and the padding that makes up the rest."""
    inside = _Span(maximum(source.start, 0), minimum(source.stop, data.shape[axis]))
    gaps = inside.start - source.start, source.stop - inside.stop
    if is_at_most(1, inside.length):
        return net.narrow(data, axis, inside.start, inside.length), gaps
    return net.narrow(net.pad(data, axis, *gaps), axis, inside.start, source.length), (0, 0)


def _in_order(net: Network, parts: Value, axis: int, phases: list[int], stride: int) -> Value:
    """Every phase of the stride, with zeros for those that no tap falls on."""
    if phases == list(range(len(phases))):
        return parts if len(phases) == stride else net.pad(parts, axis, 0, stride - len(phases))
    places = {phase: at for at, phase in enumerate(phases)}
    order = [places.get(phase, len(phases)) for phase in range(stride)]
    return net.take(net.pad(parts, axis, 0, 1), axis, order)


def _interleaved(net: Network, parts: Value, rank: int) -> Value:
    """Depth to space: each axis of phases goes within its axis of positions."""
    batch, groups, *_ = parts.shape
    pairs = [(3 + rank + at, 2 + at) for at in range(rank)]
    shuffled = net.transpose(parts, (0, 1, 2 + rank, *itertools.chain(*pairs)))
    extents = (parts.shape[coarse] * parts.shape[fine] for coarse, fine in pairs)
    return net.reshape(shuffled, (batch, groups * parts.shape[2 + rank], *extents))
