"""The converter for GridSample: one gather for each tap, and their weighted sum."""

import itertools
from collections.abc import Callable
from functools import reduce

from layoutc.frontends.onnx.activations import clamp
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Gather

_A = -0.75  # the slope of the cubic kernel at a distance of 1


def _near(distance: Formula) -> Formula:
    return ((_A + 2) * distance - (_A + 3)) * distance * distance + 1


def _far(distance: Formula) -> Formula:
    return _A * (distance - 1) * (distance - 2) * (distance - 2)


# Each tap's offset from the pixel before the position, and its weight by the fraction past that.
_TAPS: dict[str, dict[int, Callable[[Formula], Formula]]] = {
    "nearest": {0: lambda t: t + 1},
    "linear": {0: lambda t: 1 - t, 1: lambda t: t},
    "cubic": {
        -1: lambda t: _far(t + 1),
        0: _near,
        1: lambda t: _near(1 - t),
        2: lambda t: _far(2 - t),
    },
}


@converts("GridSample")
def grid_sample(layer: OnnxLayer) -> Value:
    net, (data, grid) = layer.net, layer.all_inputs()
    axes = tuple(range(2, data.type.rank))
    require(
        grid.shape[-1] == len(axes) == grid.type.rank - 2, f"{grid.type} is no grid for {data.type}"
    )
    dtype = data.type.dtype if data.type.dtype.is_float else DType.f32
    terms = []
    for taps in itertools.product(*(_axis_taps(layer, axis, dtype) for axis in axes)):
        indices, weights = zip(*taps, strict=True)
        weight = net.map(lambda *factors: reduce(Formula.__mul__, factors), *weights)
        picked = net.cast(net.add(Gather(axes), data, *indices), dtype)
        terms.append(
            net.map(lambda x, w: call("select", call("equal", w, 0), 0, x * w), picked, weight)
        )
    return net.cast(reduce(lambda a, b: net.map(Formula.__add__, a, b), terms), data.type.dtype)


def _axis_taps(layer: OnnxLayer, axis: int, dtype: DType) -> list[tuple[Value, Value]]:
    """The index and the weight of each tap along one axis, as [N, 1, ...]."""
    net, (data, grid) = layer.net, layer.all_inputs()
    mode = layer.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic")
    mode = mode.removeprefix("bi")
    padding = layer.choice("padding_mode", "zeros", "border", "reflection")
    last = data.shape[axis] - 1
    margin = 0 if layer.attribute("align_corners", 0) else 0.5
    real = DType.f64 if dtype is DType.f64 else DType.f32
    span = (last if is_fixed(last) else call(str(real), last)) + 2 * margin
    period = 2 * (span if is_fixed(last) else call("max", span, 1))
    net.expect(0, "<=", last, f"{data.type} has no pixels to sample")

    def padded(x: Formula) -> Formula:
        if padding == "reflection" and span:
            cycles = (x + margin) / period
            x = call("abs", x + margin - call("rint", cycles) * period) - margin
        return x if padding == "zeros" else clamp(x, 0, last)

    def position(x: Formula) -> Formula:
        x = (x + 1) * (span / 2) - margin
        x = x if mode == "cubic" else padded(x)
        return call("rint", x) if mode == "nearest" else x

    # The grid lists its coordinates from the last axis to the first.
    column = net.take(grid, grid.type.rank - 1, data.type.rank - 1 - axis)
    column = net.reshape(column, (grid.shape[0], 1, *grid.shape[1:-1]))
    positions = net.map(position, net.cast(column, real))

    def tap(offset: int, weigh: Callable[[Formula], Formula]) -> tuple[Value, Value]:
        def place(x: Formula) -> Formula:
            pixel = call("floor", x) + offset
            return call("rint", padded(pixel)) if mode == "cubic" else pixel

        def index(x: Formula) -> Formula:
            """Always in range, even for NaN."""
            return call(
                "i64", call("select", call("less", 0, place(x)), call("min", place(x), last), 0)
            )

        def weight(x: Formula) -> Formula:
            is_outside = call("bit_or", call("less", place(x), 0), call("less", last, place(x)))
            return call("select", is_outside, 0, weigh(x - call("floor", x)))

        return net.map(index, positions), net.cast(net.map(weight, positions), dtype)

    return [tap(offset, weigh) for offset, weigh in _TAPS[mode].items()]
