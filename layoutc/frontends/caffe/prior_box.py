"""The converter for SSD's anchors."""

import math

import numpy as np

from layoutc.frontends.caffe.layer import CaffeLayer, converts, require_images
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ops import Concat
from layoutc.protos import Proto

_SAME_RATIO = 1e-6


@converts("PriorBox")
def prior_box(layer: CaffeLayer) -> Value:
    """The corners of each cell's boxes as shares of the image, and then their variances."""
    net, (cells, image), param = layer.net, layer.take(2), layer.proto.prior_box_param
    for bottom in cells, image:
        require_images(bottom)
    extents = _pair(param, "img_size", "img_h", "img_w") or image.shape[2:]
    steps = _pair(param, "step", "step_h", "step_w")
    halves = np.array(_sides(param)) / 2

    def ends(axis: int) -> Value:
        """Of each box along one axis, as (cells, boxes, 2)."""
        count, extent = cells.shape[2 + axis], extents[axis]

        def end(cell: Formula, reach: Formula) -> Formula:
            middle = cell + param.offset
            share = ((middle * steps[axis] if steps else middle * extent / count) + reach) / extent
            return call("min", call("max", share, 0), 1) if param.clip else share

        numbers = net.reshape(net.arange(count, DType.f32), (count, 1, 1))
        return net.map(end, numbers, net.constant(np.outer(halves[:, axis], (-1, 1)), DType.f32))

    shape = (*cells.shape[2:], len(halves), 2, 1)
    xs = net.expand(net.reshape(ends(1), shape[1:]), shape)
    ys = net.expand(net.reshape(ends(0), (shape[0], 1, *shape[2:])), shape)
    corners = net.add(Concat(4), xs, ys)
    variances = net.expand(net.constant(_variances(param), DType.f32), corners.shape)
    return net.add(Concat(1), *(net.reshape(x, (1, 1, x.type.size)) for x in (corners, variances)))


def _pair(param: Proto, both: str, height: str, width: str) -> list[float]:
    """A setting that has one field, or one for each axis. It is empty if none is given."""
    is_split = param.HasField(height) or param.HasField(width)
    require(not (is_split and param.HasField(both)), f"it has {both}, and {height} or {width} too")
    names = (height, width) if is_split else (both, both) if param.HasField(both) else ()
    for name in names:
        require(getattr(param, name) > 0, f"its {name} must be positive")
    return [getattr(param, name) for name in names]


def _sides(param: Proto) -> list[tuple[float, float]]:
    """The height and width of each of a cell's boxes."""
    least, most = list(param.min_size), list(param.max_size)
    require(least and all(0 < x < math.inf for x in least + most), "it needs positive sizes")
    require(len(most) in (0, len(least)), "it needs a max_size for each min_size, or none")
    require(all(a < b for a, b in zip(least, most, strict=False)), "a max_size is too small")
    sides = []
    for at, size in enumerate(map(int, least)):  # SSD drops the fraction, and was trained so
        squares = [size, *(math.sqrt(size * int(x)) for x in most[at : at + 1])]
        sides += [(side, side) for side in squares]
        sides += [(size / math.sqrt(x), size * math.sqrt(x)) for x in _ratios(param)]
    return sides


def _ratios(param: Proto) -> list[float]:
    ratios = [1.0]
    for ratio in param.aspect_ratio:
        require(0 < ratio < math.inf, f"it has an aspect_ratio of {ratio}")
        if all(abs(ratio - other) >= _SAME_RATIO for other in ratios):
            ratios += [ratio, 1 / ratio] if param.flip else [ratio]
    return ratios[1:]


def _variances(param: Proto) -> list[list[float]]:
    given = list(param.variance) or [0.1]
    require(len(given) in (1, 4) and min(given) > 0, "it needs one positive variance, or four")
    four = given * (4 // len(given))
    return [four[:2], four[2:]]
