"""A program's modules and steps, as C for the CUDA runtime."""

import itertools
from collections.abc import Sequence

from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.loops.block import GridLaunch
from layoutc.codegen.emit.c_source import embedded
from layoutc.codegen.emit.driver import SizeTable
from layoutc.codegen.emit.emitter import Symbols
from layoutc.codegen.kernel.routine import Launch
from layoutc.codegen.plan.arena import end_to_end
from layoutc.codegen.plan.buffer_assignment import Address, Place
from layoutc.codegen.plan.bundle import Bundle, Entry
from layoutc.codegen.plan.program import Program, Step
from layoutc.codegen.plan.script import ReadCount
from layoutc.codegen.plan.weights import WeightOffset
from layoutc.ir import Size, Symbol, Value
from layoutc.ir.sizes import RUN, symbols_of

_FAULT = Address("fault", 0)


def program_source(
    bundle: Bundle,
    gpu: Gpu,
    toolkit_major: int,
    symbols: Symbols,
    modules: Sequence[Symbols],
    weight: WeightOffset,
    table: SizeTable,
) -> str:
    sizes = {"arena": bundle.arena_bytes, "staging": bundle.staging_bytes}
    starts = end_to_end(sizes | {"state": bundle.state_bytes, "fault": 4, "end": 0})
    kernels = {
        symbol: _kernel(at, symbol, launch)
        for at, module in enumerate(modules)
        for launch, symbol in module.items()
    }
    numbers = {symbol: at for at, symbol in enumerate(kernels)}
    recurring = {x for entry in bundle.entries for x in _recurring_symbols(entry.program)}

    def argument(entry: Entry, place: Place) -> str:
        if isinstance(place, int | Size):
            return f"{{LC_SCALAR, {table.value(place)}}}"
        if isinstance(place, Value):
            return f"{{LC_WEIGHTS, {table.value(weight(place))}}}"
        if place.space in starts:  # the arena starts at 0, and only its offsets can be sizes
            return f"{{LC_ARENA, {table.value(starts[place.space] + place.offset)}}}"
        staged = starts["staging"] + entry.staging[Address(place.space, place.offset)]
        return f"{{LC_ARENA, {table.value(place.skipped, plus=staged)}}}"

    def step(entry: Entry, step: Step) -> str:
        listed = ", ".join(argument(entry, place) for place in step.arguments)
        blocks = table.value(step.launch.tasks)
        arguments = f"(const lc_argument[]){{{listed}}}"
        is_volatile = not recurring.issuperset(symbols_of(*step.sizes))
        counts = f"{numbers[symbols[step.launch]]}, {len(step.arguments)}, {is_volatile:d}"
        return f"{{{counts}, {blocks}, {arguments}}}"

    names = [f"module{at}" for at in range(len(modules))]
    images = "\n".join(embedded(name, f"{name}.fatbin", gpu.architecture) for name in names)
    can_fault = any(_FAULT in step.arguments for _, step in bundle.steps)
    return f"""\
{images}

const lc_program lc_model = {{
    .toolkit_major = {toolkit_major},
    .oldest_capability = {gpu.capabilities[0]},
    .weights = lc_weights,
    .weights_end = lc_weights_end,
    .modules = (const char *const[]){{{", ".join([*names, "0"])}}},
    .kernels = (const lc_kernel[]){{{", ".join([*kernels.values(), "{0}"])}}},
    .steps = (const lc_step[]){{{", ".join([*itertools.starmap(step, bundle.steps), "{0}"])}}},
    .module_count = {len(modules)},
    .kernel_count = {len(kernels)},
    .staging_offset = {starts["staging"]},
    .state_offset = {starts["state"]},
    .fault_offset = {starts["fault"] if can_fault else -1},
    .arena_bytes = {starts["end"]},
}};
"""


def _recurring_symbols(program: Program) -> set[Symbol]:
    """Those that the same inputs give one value, unlike the count of runs or a loop's index."""
    counts = (command.symbol for command in program.script if isinstance(command, ReadCount))
    return {*program.symbols, *program.floors, *counts} - {RUN}


def _kernel(module: int, symbol: str, launch: Launch) -> str:
    assert isinstance(launch, GridLaunch)
    return f'{{{module}, "{symbol}", {launch.threads}, {launch.shared_bytes}}}'
