"""The node that reads a size, for which the host does the work."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from layoutc.codegen.kernel.base import Kernel
from layoutc.codegen.kernel.hardware import Hardware
from layoutc.codegen.kernel.layout_options import LayoutOptions
from layoutc.codegen.kernel.routine import Routine
from layoutc.ir import Node
from layoutc.ops import ReadSize
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class HostRead(Kernel[Hardware]):
    """The runtime waits for the steps so far, and reads the count where it lies."""

    name = "read_size"
    ops = (ReadSize,)
    is_symbolic = True

    @classmethod
    def candidates(
        cls, op: ReadSize, node: Node, options: LayoutOptions[Any]
    ) -> Iterator[Candidate]:
        layout = node.output.type.layout
        yield cls(options.machine).offer([layout], [layout], cost=0)

    def lower(self, op: ReadSize, routine: Routine) -> None:
        """There is nothing to launch."""
