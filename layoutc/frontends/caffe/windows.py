"""The sliding windows of convolution and pooling."""

import itertools
from collections.abc import Iterator, Sequence

from layoutc.building.network import Network
from layoutc.ir import Value, require
from layoutc.ops import Pad, Window
from layoutc.protos import Proto, is_repeated


def windows_of(param: Proto, rank: int) -> list[Window]:
    """One for each of `rank` spatial axes."""
    sizes = _per_axis(param, "kernel_size", rank, default=0)
    strides = _per_axis(param, "stride", rank, default=1)
    pads = _per_axis(param, "pad", rank, default=0)
    dilations = _per_axis(param, "dilation", rank, default=1)
    require(all(sizes), "it needs a kernel_size, or both kernel_h and kernel_w")
    require(all(strides + dilations), "its strides and dilations must be positive on each axis")
    return list(map(Window, sizes, strides, dilations, zip(pads, pads, strict=True)))


def taps_of(net: Network, data: Value, windows: Sequence[Window], fill: float) -> Iterator[Value]:
    """For each tap, in row-major order, what it sees at all positions."""
    with net.guarding():
        counts = list(map(Window.positions, windows, data.shape[2:]))
    padded = net.add(Pad(((0, 0), (0, 0), *(window.pads for window in windows)), fill), data)
    for tap in itertools.product(*(range(window.size) for window in windows)):
        seen = padded
        for axis, (k, window, count) in enumerate(zip(tap, windows, counts, strict=True), 2):
            seen = net.narrow(seen, axis, k * window.dilation, count, window.stride)
        yield seen


def _per_axis(param: Proto, name: str, rank: int, default: int) -> list[int]:
    """A setting is given once, for each axis, or as `_h` and `_w`."""
    present = {field.name: value for field, value in param.ListFields()}
    given = present.get(name, [])
    given = list(given) if name not in present or is_repeated(param, name) else [given]
    height, width = (f"{name.removesuffix('_size')}_{side}" for side in "hw")
    if height in present or width in present:
        require(not given, f"it has both {name} and {height} or {width}")
        require(rank == 2, f"{height} and {width} do not fit {rank} spatial axes")
        return [getattr(param, height), getattr(param, width)]
    require(len(given) in (0, 1, rank), f"it has {len(given)} of {name} for {rank} spatial axes")
    return given if len(given) == rank else (given or [default]) * rank
