"""Building a GPU's kernels, a module at a time."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import tvm

from layoutc.codegen.cuda.emit.c_source import program_source
from layoutc.codegen.cuda.emit.nvcc import find_nvcc
from layoutc.codegen.cuda.emit.source import module_source
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.loops.block import GridLaunch
from layoutc.codegen.emit.driver import SizeTable
from layoutc.codegen.emit.emitter import Emitter, Symbols
from layoutc.codegen.kernel.routine import Launch, Role
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.plan.weights import WeightOffset
from layoutc.codegen.tir.builder import ceil_div

# Starting nvcc takes as long as two kernels do. A fixed count keeps builds repeatable.
_KERNELS_PER_MODULE = 12


class CudaEmitter(Emitter[Gpu]):
    """A fatbin for each few kernels, by TVM's CUDA generator and nvcc."""

    runtime = "cuda"

    def symbols(self, launches: Iterable[Launch]) -> Symbols:
        symbols: dict[Launch, str] = {}
        by_code: dict[object, str] = {}
        for launch in launches:
            symbols[launch] = by_code.setdefault(_identity(launch), f"lc_kernel{len(by_code)}")
        return symbols

    def kernel_jobs(self, symbols: Symbols, folder: Path) -> list[Callable[[], None]]:
        def build(module: Symbols, source: Path) -> None:
            source.write_text(module_source(module))
            find_nvcc().build(source, self.machine)

        modules = enumerate(_modules(symbols))
        return [partial(build, module, folder / f"module{at}.cu") for at, module in modules]

    def program_source(
        self, bundle: Bundle, symbols: Symbols, weight: WeightOffset, sizes: SizeTable
    ) -> str:
        major = find_nvcc().major
        return program_source(
            bundle, self.machine, major, symbols, _modules(symbols), weight, sizes
        )


def _identity(launch: Launch) -> object:
    """Nodes that are alike share a launch already, so only those with scalars are compared."""
    assert isinstance(launch, GridLaunch)
    if not any(argument.role is Role.SCALAR for argument in launch.arguments):
        return launch
    grid = launch.shared_bytes, launch.blocks_per_multiprocessor
    return tvm.ir.save_json(launch.function), grid, launch.is_dependent


def _modules(symbols: Symbols) -> list[Symbols]:
    """Each symbol stands in one of them, once."""
    distinct = {symbol: launch for launch, symbol in symbols.items()}
    items = [(launch, symbol) for symbol, launch in distinct.items()]
    count = ceil_div(len(items), _KERNELS_PER_MODULE)
    return [dict(items[at::count]) for at in range(count)]
