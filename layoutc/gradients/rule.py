"""One node as its gradient rule sees it, and the table of rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from layoutc.building.network import Network
from layoutc.ir import Node, Op, Value


@dataclass(frozen=True)
class Flow:
    """The gradients that arrive at one node, and the builder that its rule adds to."""

    net: Network
    node: Node
    gradients: Sequence[Value | None]  # of its results; None where nothing flows
    wanted: Sequence[int]  # the positions of the inputs that need one

    @property
    def gradient(self) -> Value:
        """Of its first result."""
        assert self.gradients[0]
        return self.gradients[0]

    @property
    def data(self) -> Value:
        return self.node.inputs[0]


# Gives the gradients of the inputs, in order. Those that it leaves out are zero.
GradientRule = Callable[[Any, Flow], Value | Sequence[Value | None]]
R = TypeVar("R", bound=GradientRule)

RULES: dict[type[Op], GradientRule] = {}


def differentiates(op: type[Op]) -> Callable[[R], R]:
    def register(rule: R) -> R:
        RULES[op] = rule
        return rule

    return register
