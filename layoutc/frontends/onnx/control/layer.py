"""A node as the converters of control flow see it, and their table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import onnx

from layoutc.frontends.onnx.control.sequences import Held, ValueSequence
from layoutc.frontends.onnx.layer import DependsOnData, OnnxLayer, inputs_behind
from layoutc.ir import InvalidIR, Value


@dataclass(frozen=True)
class Subgraph:
    """`run` adds its nodes for these arguments, as often as it is called."""

    proto: onnx.GraphProto
    captures: Sequence[Held]
    run: Callable[[Sequence[Held]], list[Held]]


@dataclass(frozen=True)
class ControlLayer(OnnxLayer):
    """`held` has the inputs with the sequences, for which `inputs` has None."""

    held: Sequence[Held]
    subgraph: Callable[[str], Subgraph]  # by its attribute
    most_trips: Mapping[str, int]  # the user's bounds, by the names of loops

    def sequence(self, position: int = 0) -> ValueSequence:
        found = self.held[position] if position < len(self.held) else None
        if not isinstance(found, ValueSequence):
            raise InvalidIR(f"input {position} is not a sequence")
        return found


def tensor_of(held: Held, role: str) -> Value:
    if not isinstance(held, Value):
        raise InvalidIR(f"{role} is not a tensor")
    return held


def refuse_unless_known(problem: str, what: str, deciding: Iterable[Value | None]) -> NoReturn:
    """Refuse what could be read if these values were constants, and say how they become so."""
    inputs = inputs_behind(*filter(None, deciding))
    if not inputs:
        raise InvalidIR(problem)
    flags = " ".join(f"--constant {input}=VALUE" for input in inputs)
    advice = f"It can be read if its {what} is known at compile time: give {flags}"
    raise DependsOnData(f"{problem.rstrip('.')}. {advice}", inputs)


ControlConverter = Callable[[ControlLayer], Sequence[Held]]
C = TypeVar("C", bound=ControlConverter)

CONTROL_FLOW: dict[str, ControlConverter] = {}


def controls(op_type: str) -> Callable[[C], C]:
    def register(converter: C) -> C:
        CONTROL_FLOW[op_type] = converter
        return converter

    return register
