"""Caffe's six ways to turn a gradient into an update, as formulas."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from layoutc.building.network import Network
from layoutc.building.trainable import Parameter
from layoutc.ir import Formula, Value, call

MOMENTUM = "momentum"

# Each type's history, in the order of Caffe's solver state.
SLOTS = {
    "SGD": (MOMENTUM,),
    "Nesterov": (MOMENTUM,),
    "AdaGrad": ("squares",),
    "RMSProp": ("squares",),
    "AdaDelta": ("squares", "steps"),
    "Adam": (MOMENTUM, "squares"),
}


@dataclass(frozen=True)
class UpdateRule:
    """An optimizer and its hyperparameters, which are named as a Caffe solver's fields."""

    type: str = "SGD"
    momentum: float = 0
    momentum2: float = 0.999
    rms_decay: float = 0.99
    delta: float = 1e-8
    weight_decay: float = 0
    regularization_type: str = "L2"
    clip_gradients: float = -1
    iter_size: int = 1

    @property
    def slots(self) -> tuple[str, ...]:
        return SLOTS[self.type]

    def ignores_zeros(self, parameter: Parameter) -> bool:
        """Whether a gradient of 0 changes neither a weight nor its later steps."""
        has_memory = self.type not in ("SGD", "Nesterov", "AdaGrad") or bool(self.momentum)
        return not (has_memory or self.weight_decay * parameter.decay)

    def correction(self, updates: int) -> float:
        """What the learning rate is multiplied by after so many updates."""
        if self.type != "Adam":
            return 1
        return math.sqrt(1 - self.momentum2 ** (updates + 1)) / float(
            1 - self.momentum ** (updates + 1)
        )

    def regularised(
        self, net: Network, parameter: Parameter, weights: Value, gradient: Value
    ) -> Value:
        if self.iter_size > 1:
            gradient = net.map(lambda g: g / self.iter_size, gradient)
        if not (decay := self.weight_decay * parameter.decay):
            return gradient
        penalty = _sign if self.regularization_type == "L1" else lambda w: w
        return net.map(lambda g, w: g + penalty(w) * decay, gradient, weights)

    def step(
        self, net: Network, gradient: Value, rate: Value, *history: Value
    ) -> tuple[Value, ...]:
        """What is taken off the weights, and then the new history."""
        kept, delta = self.momentum, self.delta

        def averaged(
            old: Value, new: Value, kept: float, of: Callable[[Formula], Formula] = lambda x: x * x
        ) -> Value:
            return net.map(lambda h, x: h * kept + of(x) * (1 - kept), old, new)

        def scaled(direction: Value, squares: Value) -> Value:
            return net.map(
                lambda r, g, h: r * g / (call("sqrt", h) + delta), rate, direction, squares
            )

        match self.type:
            case "SGD" | "Nesterov":
                velocity = net.map(lambda h, r, g: h * kept + r * g, *history, rate, gradient)
                if self.type == "SGD":
                    return velocity, velocity
                return net.map(lambda h, r, g: h * kept + r * g, velocity, rate, gradient), velocity
            case "AdaGrad":
                squares = net.map(lambda h, g: h + g * g, *history, gradient)
                return scaled(gradient, squares), squares
            case "RMSProp":
                squares = averaged(history[0], gradient, self.rms_decay)
                return scaled(gradient, squares), squares
            case "Adam":
                mean = averaged(history[0], gradient, kept, lambda x: x)
                squares = averaged(history[1], gradient, self.momentum2)
                return scaled(mean, squares), mean, squares
        squares = averaged(history[0], gradient, kept)
        step = net.map(
            lambda g, s, h: g * call("sqrt", (s + delta) / (h + delta)),
            gradient,
            history[1],
            squares,
        )
        return net.map(lambda r, s: r * s, rate, step), squares, averaged(history[1], step, kept)


def _sign(x: Formula) -> Formula:
    return call("f32", call("less", 0, x)) - call("f32", call("less", x, 0))
