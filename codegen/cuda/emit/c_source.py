"""A program's modules and steps, as C for the CUDA runtime."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from layoutc.codegen.cuda.emit.arguments import ArgumentWriter, braced
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.loops.block import GridLaunch
from layoutc.codegen.emit.c_source import embedded
from layoutc.codegen.emit.driver import SizeTable
from layoutc.codegen.emit.emitter import Symbols
from layoutc.codegen.kernel.routine import Launch
from layoutc.codegen.plan.arena import aligned, end_to_end
from layoutc.codegen.plan.buffer_assignment import Address
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.plan.program import Program
from layoutc.codegen.plan.script import ReadCount
from layoutc.codegen.plan.weights import WeightOffset
from layoutc.ir import Symbol, Value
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
    programs, steps = [x.program for x in bundle.entries], [step for _, step in bundle.steps]
    sizes = {
        "arena": bundle.arena_bytes,
        "staging": bundle.staging_bytes,
        "state": bundle.state_bytes,
        "counters": max(program.counter_bytes for program in programs),
        "fault": 4,
    }
    starts = end_to_end(sizes | {"end": 0})
    kernels = {
        symbol: _kernel(at, symbol, launch)
        for at, module in enumerate(modules)
        for launch, symbol in module.items()
    }
    order = {symbol: at for at, symbol in enumerate(kernels)}
    numbers = {launch: order[symbol] for launch, symbol in symbols.items()}
    writer = ArgumentWriter(starts, weight, table)
    written = [x for program in programs for x in _steps(program, numbers, writer)]

    names = [f"module{at}" for at in range(len(modules))]
    images = "\n".join(embedded(name, f"{name}.fatbin", gpu.architecture) for name in names)
    weights = (place for step in steps for place in step.arguments if isinstance(place, Value))
    weight_bytes = max((weight(x) + aligned(x.type.nbytes) for x in weights), default=0)
    can_fault = any(_FAULT in step.arguments for step in steps)
    return f"""\
{images}

const lc_program lc_model = {{
    .toolkit_major = {toolkit_major},
    .oldest_capability = {gpu.capabilities[0]},
    .newest_capability = {gpu.capabilities[0] if gpu.has_wgmma else "INT32_MAX"},
    .needs_hopper = {any(map(_needs_hopper, symbols)):d},
    .weights = lc_weights,
    .weights_end = lc_weights_end,
    .weight_bytes = {weight_bytes},
    .modules = (const char *const[]){braced(names)},
    .kernels = (const lc_kernel[]){braced(kernels.values())},
    .steps = (const lc_step[]){braced(written)},
    .module_count = {len(modules)},
    .kernel_count = {len(kernels)},
    .most_arguments = {max((len(step.arguments) for step in steps), default=0)},
    .most_steps = {max(len(program.steps) for program in programs)},
    .most_ports = {max(len(program.inputs) + len(program.outputs) for program in programs)},
    .staging_offset = {starts["staging"]},
    .state_offset = {starts["state"]},
    .counters_offset = {starts["counters"]},
    .fault_offset = {starts["fault"] if can_fault else -1},
    .arena_bytes = {starts["end"]},
}};
"""


def _steps(
    program: Program, numbers: Mapping[Launch, int], writer: ArgumentWriter
) -> Iterator[str]:
    recurring, table = _recurring_symbols(program), writer.table
    for at, step in enumerate(program.steps):
        operands = zip(step.launch.arguments, step.arguments, strict=True)
        arguments = [writer.argument(program, argument, place) for argument, place in operands]
        fields = (
            numbers[step.launch],
            int(not recurring.issuperset(symbols_of(*step.sizes))),
            table.value(step.launch.tasks),
            len(arguments),
            f"(const lc_argument[]){braced(arguments)}",
            _ended_by_zero(sorted(set(map(table.slot, step.sizes)))),
            _ended_by_zero(at - earlier for earlier in step.depends_on),
        )
        yield braced(fields)


def _ended_by_zero(numbers: Iterable[int]) -> str:
    return f"(const int32_t[]){braced([*numbers, 0])}"


def _recurring_symbols(program: Program) -> set[Symbol]:
    """Those that the same inputs give one value, unlike the count of runs or a loop's index."""
    counts = (command.symbol for command in program.script if isinstance(command, ReadCount))
    return {*program.symbols, *program.floors, *counts} - {RUN}


def _kernel(module: int, symbol: str, launch: Launch) -> str:
    assert isinstance(launch, GridLaunch)
    grid = launch.threads, launch.shared_bytes, launch.blocks_per_multiprocessor
    return braced([module, f'"{symbol}"', *grid, int(launch.is_dependent)])


def _needs_hopper(launch: Launch) -> bool:
    assert isinstance(launch, GridLaunch)
    has_tensor_map = any(argument.descriptor for argument in launch.arguments)
    return has_tensor_map or launch.is_dependent
