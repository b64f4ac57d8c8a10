"""A network whose weights are inputs, so that they can be learned."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NoReturn

import numpy as np

from layoutc.building.network import Network
from layoutc.ir import Array, DType, Formula, Graph, InvalidIR, Shape, Value, call, require

# The names of a graph's inputs and outputs start with their role.
WEIGHTS, DATA, REPORT, PROBLEM = "weights/", "data/", "report/", "problem/"
SEED, LOSS = "seed", "loss"
CARRIED_IN_TRAINING = "carried in training/"

_GOLDEN = 0x9E3779B1  # odd, so that multiplying by it loses nothing


@dataclass(frozen=True)
class Parameter:
    """A weight or a running statistic, with its initial value.

    `rate` and `decay` multiply the solver's. A statistic is gathered, and not learned. What is
    carried is a recurrent state, which goes from one batch to the next and differs between ranks.
    """

    initial: Array
    rate: float = 1
    decay: float = 1
    is_statistic: bool = False
    is_carried: bool = False


class Trainable(Network):
    """A graph builder whose weights are inputs, with dropout and running statistics.

    Networks that are given the same `parameters` share those that they name alike.
    """

    def __init__(self, parameters: dict[str, Parameter], is_training: bool, test: int = 0) -> None:
        """`test` tells a solver's test nets apart."""
        super().__init__()
        self.parameters, self.is_training = parameters, is_training
        self._carrying = CARRIED_IN_TRAINING if is_training else f"carried in test {test}/"
        self._inputs: dict[str, Value] = {}
        self._outputs: dict[str, Value] = {}
        self._draws = 0

    def nested(self) -> NoReturn:
        raise InvalidIR("a branch or a loop that is decided at run time cannot be trained")

    def parameter(self, name: str, make: Callable[[], Parameter]) -> Value:
        if (label := WEIGHTS + name) not in self.parameters:
            self.parameters[label] = make()
        return self._input_once(label, self.parameters[label].initial.shape, DType.f32)

    def update(self, name: str, rule: Callable[..., Formula], *operands: Value) -> None:
        """Give a statistic its value for the next step, by a rule of itself and the operands."""
        old = self._outputs.get(WEIGHTS + name, self._inputs[WEIGHTS + name])
        shaped = (self.reshape(operand, old.shape) for operand in operands)
        self._outputs[WEIGHTS + name] = self.map(rule, old, *shaped)

    def carried(self, name: str, shape: Shape) -> Value:
        """What the batch before gave to `carry`, or zeros. Each net carries its own."""
        zeros = Parameter(np.zeros(shape, np.float32), rate=0, is_carried=True)
        return self.parameter(self._carrying + name, lambda: zeros)

    def carry(self, name: str, state: Value) -> None:
        self.update(self._carrying + name, lambda _, new: new, state)

    def refuse_if(self, problem: str, count: Value) -> None:
        """A step fails with this message unless the count is 0."""
        self._outputs[PROBLEM + problem] = count

    def dropout(self, data: Value, ratio: float) -> Value:
        require(0 <= ratio < 1, f"its ratio must be at least 0 and below 1, not {ratio}")

        def factor(drawn: Formula) -> Formula:
            return call("select", call("less", drawn, int(ratio * 2**32)), 0.0, 1 / (1 - ratio))

        return self.map(operator.mul, data, self.random(data.shape, factor))

    def random(self, shape: Shape, formula: Callable[[Formula], Formula]) -> Value:
        """A formula of a u32 that is a hash of the position, the call and the step's seed."""
        self._draws += 1
        salt = self._draws * _GOLDEN % 2**32
        key = self.map(lambda seed: _mixed(seed + salt), self._input_once(SEED, (), DType.u32))
        places = []
        for axis, extent in enumerate(shape):
            stride = np.uint32(math.prod(shape[axis + 1 :]) * _GOLDEN % 2**32)
            spread = np.arange(extent, dtype=np.uint32) * stride
            places.append(self.constant(spread.reshape(extent, *[1] * (len(shape) - axis - 1))))

        def drawn(key: Formula, *places: Formula) -> Formula:
            return formula(_mixed(call("bit_xor", reduce(operator.add, places or [key]), key)))

        return self.map(drawn, key, *places)

    def finished(self, loss: Value | None, reports: Mapping[str, Value]) -> Graph:
        outputs = {REPORT + name: value for name, value in reports.items()} | self._outputs
        return self.finish(outputs | ({LOSS: loss} if loss else {})).pruned()

    def _input_once(self, name: str, shape: tuple[int, ...], dtype: DType) -> Value:
        if name not in self._inputs:
            self._inputs[name] = self.input(name, shape, dtype)
        return self._inputs[name]


def _mixed(x: Formula) -> Formula:
    """The last step of MurmurHash3, in which every bit changes every other."""

    def folded(x: Formula, bits: int) -> Formula:
        return call("bit_xor", x, call("shift_right", x, bits))

    return folded(folded(folded(x, 16) * 0x85EBCA6B, 13) * 0xC2B2AE35, 16)
