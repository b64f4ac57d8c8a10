"""Where Resize reads along one axis. The tables are formulas of an iota, so fixed sizes fold."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from layoutc.building.limits import made
from layoutc.frontends.onnx.activations import clamp
from layoutc.frontends.onnx.layer import OnnxLayer
from layoutc.ir import DType, Formula, Value, call
from layoutc.ir.sizes import highest, is_fixed, is_zero, maximum
from layoutc.ops import Reduce

COORDINATE_MODES = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", "tf_crop_and_resize",
)  # fmt: skip
_SIZE_FREE = "half_pixel", "asymmetric", "tf_half_pixel_for_nn"  # these go by the scale alone

_TIE = 1e-6  # as in onnxruntime, a position this near to halfway lies halfway
_LONGEST_TABLE = 1 << 14


def _rounded_up_from(fraction: float, x: Formula) -> Formula:
    below = call("floor", x)
    return call("select", call("less", x - below, fraction), below, below + 1)


_ROUNDINGS: dict[str, Callable[[Formula], Formula]] = {
    "round_prefer_floor": partial(_rounded_up_from, 0.5 + _TIE),
    "round_prefer_ceil": partial(_rounded_up_from, 0.5 - _TIE),
    "floor": partial(call, "floor"),
    "ceil": partial(call, "ceil"),
}


@dataclass(frozen=True)
class ResizedAxis:
    """Its old and new size, and as f64 scalars its scale and the ends of the part that is read."""

    layer: OnnxLayer
    placing: str
    old: int
    new: int
    scale: Value
    start: Value
    end: Value

    def nearest(self) -> Value:
        """In float32, since that decides which way a position between two pixels falls."""
        layer = self.layer
        if (table := self._repeats()) is not None:
            return layer.net.narrow(table, 0, 0, self.new)

        def source(x: Formula, scale: Formula) -> Formula:
            if layer.opset < 11:
                pixel = call("select", call("less", scale, 1), call("ceil", x), call("floor", x))
            else:
                pixel = _ROUNDINGS[layer.choice("nearest_mode", *_ROUNDINGS)](x)
            return clamp(call("i64", pixel), 0, self.old - 1)

        return layer.net.map(source, self._coordinates(DType.f32), self.scale)

    def taps(self, mode: str) -> tuple[Value, Value]:
        """The indices and the f64 weights, as [new, taps]. Indices may lie outside the axis."""
        layer, net = self.layer, self.layer.net
        squeeze = net.constant(1, DType.f64)
        if layer.attribute("antialias", 0):
            squeeze = net.map(partial(call, "min"), self.scale, squeeze)
        radius = 2 if mode == "cubic" else 1
        (reach,) = layer.read(net.map(lambda x: call("ceil", radius / x), squeeze), "reach", low=0)
        made(highest(reach), 2)
        offsets = net.constant(np.arange(1 - highest(reach), 1 + highest(reach)))
        centres = net.reshape(self._coordinates(DType.f64), (self.new, 1))
        indices = net.map(
            lambda x, offset: call("i64", call("floor", x)) + offset, centres, offsets
        )

        def weight(index: Formula, centre: Formula, squeeze: Formula) -> Formula:
            distance = call("abs", call("f64", index) - centre) * squeeze
            if mode == "cubic":
                own = _cubic_weight(distance, layer.attribute("cubic_coeff_a", -0.75))
            else:
                own = call("max", 1 - distance, 0)
            if layer.attribute("exclude_outside", 0):
                return own * call("f64", self._is_inside(index))
            return own

        weights = net.map(weight, indices, centres, squeeze)
        totals = net.add(Reduce((1,), "sum"), weights)
        divisors = net.map(lambda x: call("select", call("equal", x, 0), 1, x), totals)
        return indices, net.map(operator.truediv, weights, divisors)

    def inside(self) -> Value:
        """Whether each output falls within the input."""
        return self.layer.net.map(self._is_inside, self._coordinates(DType.f32))

    def _repeats(self) -> Value | None:
        """If each pixel is merely repeated, the table of the largest size serves all others."""
        old, new, scale = highest(self.old), highest(self.new), self.scale.constant
        if is_fixed(self.new) or new > _LONGEST_TABLE or self.placing not in _SIZE_FREE:
            return None
        if scale is None or scale % 1 or self.new != self.old * int(scale):
            return None
        table = replace(self, old=old + 1, new=new).nearest()
        repeated = np.arange(new) // int(scale)
        return table if np.array_equal(np.asarray(table.constant), repeated) else None

    def _is_inside(self, x: Formula) -> Formula:
        return call("bit_and", call("less_equal", 0, x), call("less_equal", x, self.old - 1))

    def _coordinates(self, dtype: DType) -> Value:
        """Where each output falls in the input."""
        old, new, gaps = self.old, self.new, maximum(self.new - 1, 1)
        real = partial(call, str(dtype))  # the interpreter rounds only where a formula says so

        def coordinate(at: Formula, scale: Formula, start: Formula, end: Formula) -> Formula:
            shifted = real(real(at + 0.5) / real(scale))
            centred = real(shifted - 0.5)
            match self.placing:
                case "asymmetric":
                    return real(at / real(scale))
                case "tf_half_pixel_for_nn":
                    return shifted
                case "half_pixel_symmetric":
                    return real(centred + real(call("f64", old) / 2 * (1 - new / (old * scale))))
                case "pytorch_half_pixel":
                    return centred * (1 - is_zero(new - 1))
                case "align_corners":
                    return real(real(at * (old - 1)) / gaps)
                case "tf_crop_and_resize":
                    fraction = real((at + real(is_zero(new - 1)) * 0.5) / gaps)
                    return real(real(real(start) + real(fraction * real(end - start))) * (old - 1))
            return centred

        net = self.layer.net
        return net.map(coordinate, net.arange(new, dtype), self.scale, self.start, self.end)


def _cubic_weight(distance: Formula, a: float) -> Formula:
    """Keys' convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * (distance * distance) + 1
    far = a * (distance - 1) * ((distance - 2) * (distance - 2))
    beyond = call("select", call("less", distance, 2), far, 0)
    return call("select", call("less_equal", distance, 1), near, beyond)
