"""The CPU target."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from layoutc.codegen.cache import Cache
from layoutc.codegen.cpu.conv.depthwise import Sliding
from layoutc.codegen.cpu.conv.direct import Direct, Lowered
from layoutc.codegen.cpu.conv.direct_gradient import DirectGradient
from layoutc.codegen.cpu.conv.weight_transform import WeightTransform
from layoutc.codegen.cpu.conv.winograd import FusedWinograd, PanelWinograd, StagedWinograd
from layoutc.codegen.cpu.conv.winograd_gradient import WinogradGradient
from layoutc.codegen.cpu.emit.c_source import program_source
from layoutc.codegen.cpu.emit.llvm import fingerprint, object_code
from layoutc.codegen.cpu.gemm.dense import Dense
from layoutc.codegen.cpu.kernels.copy import Copy, Shuffle
from layoutc.codegen.cpu.kernels.elementwise import Map
from layoutc.codegen.cpu.kernels.indexing import Checking, Gathering, Resampling
from layoutc.codegen.cpu.kernels.pooling import Pooling
from layoutc.codegen.cpu.kernels.reduction import Reduction
from layoutc.codegen.cpu.kernels.rnn import Stepping
from layoutc.codegen.cpu.kernels.scan import Heap, Running
from layoutc.codegen.cpu.kernels.unpooling import Unpooling
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.routine import Launch
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.target import Target, WeightOffset
from layoutc.ir import Layout, TensorType
from layoutc.passes.selection import Candidate

KERNELS = (
    Checking, Copy, Dense, Direct, DirectGradient, FusedWinograd, Gathering, Heap, Lowered, Map,
    PanelWinograd, Pooling, Reduction, Resampling, Running, Shuffle, Sliding, StagedWinograd,
    Stepping, Unpooling, WeightTransform, WinogradGradient,
)  # fmt: skip


class CpuTarget(Target[Machine]):
    runtime = "cpu"

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine, KERNELS)
        self._symbols: dict[Launch, str] = {}

    def copy(self, source: TensorType, layout: Layout) -> Candidate:
        shuffle = Shuffle(self.machine)
        cost = shuffle.cost(source, source.with_layout(layout))
        return shuffle.offer([source.layout], [layout], cost)

    def symbol(self, launch: Launch, number: int) -> str:
        """Named by its content, so that its object file can be cached."""
        if launch not in self._symbols:
            self._symbols[launch] = f"lc_{fingerprint(launch.function, self.machine)}"
        return self._symbols[launch]

    def kernel_jobs(self, symbols: Mapping[Launch, str], folder: Path) -> list[Callable[[], None]]:
        cache, launches = Cache("kernels"), {symbol: x for x, symbol in symbols.items()}
        known = cache.get(launches)
        for symbol, content in known.items():
            (folder / f"{symbol}.o").write_bytes(content)

        def build(symbol: str) -> None:
            content = object_code(launches[symbol].function, symbol, self.machine)
            (folder / f"{symbol}.o").write_bytes(content)
            cache.put({symbol: content})

        return [partial(build, symbol) for symbol in launches if symbol not in known]

    def program_source(
        self, bundle: Bundle, symbols: Mapping[Launch, str], weight: WeightOffset
    ) -> str:
        return program_source(bundle, self.machine, symbols, weight)
