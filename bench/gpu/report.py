"""What can be known of kernels without a GPU: `python -m bench.gpu.report [NETWORK]...`.

Registers, spills and instructions are read from each library's cubins. Coalescing and bank
conflicts are counted as the stand-in driver runs it.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import layoutc
from bench.light import light_network
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCES, relative_error
from layoutc.codegen import Destination, Precision, target_named
from layoutc.codegen.cuda.emit.nvcc import packaged_tool
from layoutc.compiler import Compiler
from layoutc.ir import Node
from layoutc.runtime.timing import sample_inputs

MIN_FFMA, MIN_COALESCING = 0.75, 0.9
_FATBIN_MAGIC = bytes.fromhex("50ed55ba01001000")


@dataclass(frozen=True)
class Assembly:
    registers: int
    stack: int
    loop: Counter[str]  # the instructions of the loop that multiplies most

    @property
    def multiplies(self) -> bool:
        return self.loop["FFMA"] + 16 * self.loop["HMMA"] >= 128

    @property
    def ffma(self) -> float:
        return self.loop["FFMA"] / self.loop.total()


@dataclass(frozen=True)
class Row:
    node: Node
    assembly: Assembly
    coalescing: float
    conflicts: float  # passes through shared memory, over the fewest possible

    def falls_short(self, precision: Precision) -> bool:
        code = self.assembly
        is_dense = code.ffma >= MIN_FFMA if precision == "fp32" else code.loop["HMMA"] > 0
        return code.stack > 0 or not is_dense or self.coalescing < MIN_COALESCING

    def __str__(self) -> str:
        code, (data, weights, *_) = self.assembly, self.node.input_types
        cells = (
            *(data, weights, self.node.algorithm, code.registers, code.stack, code.loop["HMMA"]),
            *(f"{code.ffma:.0%}", f"{self.coalescing:.0%}", f"{self.conflicts:.2f}"),
        )
        return f"| {' | '.join(map(str, cells))} |"


def assemblies(library: Path, architecture: str) -> dict[str, Assembly]:
    image, found = library.read_bytes(), {}
    tools = [Path(packaged_tool(name) or name) for name in ("cuobjdump", "nvdisasm")]
    for start in (match.start() for match in re.finditer(re.escape(_FATBIN_MAGIC), image)):
        size = 16 + int.from_bytes(image[start + 8 : start + 16], "little")
        (module := library.with_name("module.fatbin")).write_bytes(image[start : start + size])
        command = [str(tools[0]), "-arch", architecture, "-res-usage", "-sass", str(module)]
        text = subprocess.check_output(command, text=True, env={"PATH": str(tools[1].parent)})
        listings = dict(re.findall(r"Function : (\w+)(.*?)\.{10}", text, re.DOTALL))
        for name, registers, stack in re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+)", text):
            found[name] = Assembly(int(registers), int(stack), _busiest_loop(listings[name]))
    return found


def _busiest_loop(listing: str) -> Counter[str]:
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?(\w+)([^;]*);", listing)
    code = [(int(address, 16), opcode, rest) for address, opcode, rest in lines]
    jumps = [(int(rest.split()[-1], 16), at) for at, opcode, rest in code if opcode == "BRA"]
    loops = [
        Counter(op for at, op, _ in code if top <= at <= end) for top, end in jumps if top < end
    ]
    # A loop of few steps is unrolled whole, and then runs from the first product to the last.
    products = [at for at, opcode, _ in code if opcode in ("FFMA", "HMMA")] or [0]
    whole = Counter(op for at, op, _ in code if products[0] <= at <= products[-1])
    busiest = max(loops, key=lambda x: x["FFMA"] + 16 * x["HMMA"], default=whole)
    return busiest if Assembly(0, 0, busiest).multiplies else whole


def rows(name: str, precision: Precision, architecture: str, folder: Path) -> Iterator[Row]:
    """One for each distinct kernel that multiplies tiles. The network's results are checked too."""
    driver = import_module("tests.standin").driver()
    network, destination = light_network(name), Destination.checked(folder / "model.so", None)
    started, target = time.perf_counter(), target_named("cuda", precision)
    program = Compiler(target).build(layoutc.read(network), destination).first
    seconds, model = time.perf_counter() - started, layoutc.load(destination.library)
    with driver.configured(counts=1):
        (actual,) = model.run(inputs := sample_inputs(model)).values()
    (expected,) = OnnxRuntime(network).run(inputs).values()
    error = relative_error(actual, expected)
    print(f"\n{name} in {precision}: compiled in {seconds:.0f} s, error {error:.1e}\n")
    if not error <= TOLERANCES[precision]:
        sys.exit("That is more than the tolerance.")
    print(
        "| Data | Weights | Algorithm | Registers | Stack | HMMA | FFMA | Coalescing | Conflicts |"
    )
    print("|" + " --- |" * 9)
    code = assemblies(destination.library, architecture)
    counted = zip(program.steps, driver.take_launches(), strict=True)
    for step, counts in {counts.kernel: (step, counts) for step, counts in counted}.values():
        if counts.shared_passes and code[counts.kernel].multiplies:
            coalescing = counts.asked_bytes / counts.moved_bytes
            conflicts = counts.shared_passes / counts.ideal_shared_passes
            yield Row(step.node, code[counts.kernel], coalescing, conflicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["resnet50", "vgg19"])
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--architecture", choices=["sm_80", "sm_90"], default="sm_80")
    options, short = parser.parse_args(), 0
    for name in options.networks:
        for precision in options.precisions:
            with tempfile.TemporaryDirectory() as folder:
                for row in rows(name, precision, options.architecture, Path(folder)):
                    short += row.falls_short(precision)
                    print(row, *["falls short"] * row.falls_short(precision), flush=True)
    sys.exit(f"{short} kernels fall short" if short else 0)


if __name__ == "__main__":
    main()
