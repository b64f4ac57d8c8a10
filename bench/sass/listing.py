"""Reading kernels' machine code from cubins and fatbins."""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from layoutc.codegen.cuda.emit.nvcc import packaged_tool

_PRODUCTS = "HGMMA", "HMMA", "FFMA"
_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?(\w+)([^;]*);")


@dataclass(frozen=True)
class Instruction:
    """One line of SASS, without its predicate."""

    address: int
    opcode: str
    operands: str


@dataclass(frozen=True)
class Listing:
    """One kernel. It spills if it has a `stack`."""

    registers: int
    stack: int
    code: list[Instruction]

    @property
    def product(self) -> str:
        """The opcode that it multiplies with."""
        opcodes = {instruction.opcode for instruction in self.code}
        return next(opcode for opcode in _PRODUCTS if opcode in opcodes)

    @property
    def products(self) -> int:
        return sum(instruction.opcode in _PRODUCTS for instruction in self.code)

    @property
    def instructions_per_product(self) -> float:
        loop = self.main_loop()
        return loop.total() / loop[self.product]

    def main_loop(self) -> Counter[str]:
        return self.loop_of(self.product)

    def loop_of(self, opcode: str) -> Counter[str]:
        """The instructions of the innermost loop that has the most of an opcode.

        A loop that is unrolled whole runs from the first of them to the last.
        """
        places = [x.address for x in self.code if x.opcode == opcode]
        loops = [(top, end) for top, end in self._loops() if any(top <= x <= end for x in places)]
        innermost = [loop for loop in loops if not any(_encloses(loop, other) for other in loops)]
        counted = [self._between(*loop) for loop in innermost]
        # A product of a few terms in some other loop, such as an epilogue's, is not the main one.
        busy = [counts for counts in counted if 8 * counts[opcode] >= len(places)]
        whole = self._between(places[0], places[-1])
        return max(busy, key=lambda counts: (counts[opcode], counts.total()), default=whole)

    def _loops(self) -> list[tuple[int, int]]:
        # Past the last exit lie slow paths, such as waits, which jump back but are no loops.
        last_exit = max(x.address for x in self.code if x.opcode == "EXIT")
        branches = (x for x in self.code if x.opcode == "BRA" and x.address < last_exit)
        jumps = ((int(x.operands.split()[-1], 16), x.address) for x in branches)
        return [(top, end) for top, end in jumps if top < end]

    def _between(self, first: int, last: int) -> Counter[str]:
        return Counter(x.opcode for x in self.code if first <= x.address <= last)


def _encloses(outer: tuple[int, int], inner: tuple[int, int]) -> bool:
    return outer != inner and outer[0] <= inner[0] and inner[1] <= outer[1]


def listings(binary: Path) -> dict[str, Listing]:
    """By the kernels' names. The binary is for one architecture."""
    cuobjdump, nvdisasm = (Path(packaged_tool(name) or name) for name in ("cuobjdump", "nvdisasm"))
    command = [str(cuobjdump), "-res-usage", "-sass", str(binary)]
    text = subprocess.check_output(command, text=True, env={"PATH": str(nvdisasm.parent)})
    bodies = dict(re.findall(r"Function : (\w+)(.*?)\.{10}", text, re.DOTALL))
    found = {}
    for name, registers, stack in re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+)", text):
        lines = _INSTRUCTION.findall(bodies[name])
        code = [Instruction(int(address, 16), opcode, rest) for address, opcode, rest in lines]
        found[name] = Listing(int(registers), int(stack), code)
    return found
