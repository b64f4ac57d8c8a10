"""Building a CPU's kernels, through the cache of object files."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from layoutc.codegen.cache import Cache
from layoutc.codegen.cpu.emit.c_source import program_source, supports
from layoutc.codegen.cpu.emit.llvm import fingerprint, object_code
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.emit.driver import SizeTable
from layoutc.codegen.emit.emitter import Emitter, Symbols
from layoutc.codegen.kernel.routine import Launch
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.plan.weights import WeightOffset


class CpuEmitter(Emitter[Machine]):
    """An object file for each kernel, by LLVM."""

    runtime = "cpu"

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._fingerprints: dict[Launch, str] = {}

    def symbols(self, launches: Iterable[Launch]) -> Symbols:
        """Each is named by its content, so that its object file can be cached."""
        symbols = {}
        for launch in launches:
            if launch not in self._fingerprints:
                self._fingerprints[launch] = fingerprint(launch.function, self._for(launch))
            symbols[launch] = f"lc_{self._fingerprints[launch]}"
        return symbols

    def kernel_jobs(self, symbols: Symbols, folder: Path) -> list[Callable[[], None]]:
        cache, launches = Cache("kernels"), {symbol: x for x, symbol in symbols.items()}
        known = cache.get(launches)
        for symbol, content in known.items():
            (folder / f"{symbol}.o").write_bytes(content)

        def build(symbol: str) -> None:
            launch = launches[symbol]
            content = object_code(launch.function, symbol, self._for(launch))
            (folder / f"{symbol}.o").write_bytes(content)
            cache.put({symbol: content})

        return [partial(build, symbol) for symbol in launches if symbol not in known]

    def program_source(
        self, bundle: Bundle, symbols: Symbols, weight: WeightOffset, sizes: SizeTable
    ) -> str:
        return program_source(bundle, self.machine, symbols, weight, sizes)

    def preference(self) -> str:
        family, supported = self.machine.family, supports(self.machine)
        return f'{supported} && __builtin_cpu_is("{family}")' if family else supported

    def _for(self, launch: Launch) -> Machine:
        """LLVM may use only the extensions that the launch is known to need."""
        return replace(self.machine, extensions=launch.extensions)
