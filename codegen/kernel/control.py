"""Branches and loops, which the host runs. Their bodies have kernels of their own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from layoutc.codegen.kernel.base import Kernel
from layoutc.codegen.kernel.hardware import Hardware
from layoutc.codegen.kernel.layout_options import LayoutOptions
from layoutc.codegen.kernel.routine import Routine
from layoutc.ir import Node
from layoutc.ops import If, Loop
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class HostControl(Kernel[Hardware]):
    """Values enter and leave a body in the plain layout."""

    name = "control"
    ops = (If, Loop)
    is_symbolic = True

    @classmethod
    def candidates(
        cls, op: If | Loop, node: Node, options: LayoutOptions[Any]
    ) -> Iterator[Candidate]:
        inputs, outputs = ([x.layout for x in types] for types in (node.input_types, node.types))
        yield cls(options.machine).offer(inputs, outputs, cost=0)

    def lower(self, op: If | Loop, routine: Routine) -> None:
        """There is nothing to launch."""
