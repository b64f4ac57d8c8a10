"""A program's steps, as C for the CPU runtime."""

from dataclasses import replace

from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.emit.driver import SizeTable
from layoutc.codegen.emit.emitter import Symbols
from layoutc.codegen.kernel.routine import Launch, Role
from layoutc.codegen.plan.buffer_assignment import Place
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.plan.program import Step
from layoutc.codegen.plan.weights import WeightOffset
from layoutc.ir import Size, Value


def program_source(
    bundle: Bundle, machine: Machine, symbols: Symbols, weight: WeightOffset, sizes: SizeTable
) -> str:
    prototypes = "\n".join(
        f"void {symbol}({_parameters(launch)}, int64_t);" for launch, symbol in symbols.items()
    )
    functions = "\n".join(
        f"static void step{at}(const lc_memory *m, int64_t begin, int64_t end) "
        f"{{ while (begin < end) "
        f"{symbols[step.launch]}({_arguments(step, weight, sizes)}, begin++); }}"
        for at, (_, step) in enumerate(bundle.steps)
    )
    steps = "".join(_step(at, step, sizes) for at, (_, step) in enumerate(bundle.steps))
    loads = "".join(
        f"\n  for (int64_t task = 0; task < {step.launch.tasks}; task++) "
        f"{symbols[step.launch]}({_arguments(step, weight, sizes)}, task);"
        for step in bundle.loads
    )
    loaded = (weight(x) for step in bundle.loads for x in step.arguments if isinstance(x, Value))
    used = tuple(sorted({extension for launch in symbols for extension in launch.extensions}))
    return f"""\
{"#include <sys/auxv.h>" * ("dotprod" in used)}
{prototypes}

{functions}

static const lc_step steps[] = {{{steps}{{0}}}};

static void load(const lc_memory *m) {{{loads}
}}
static int cpu_is_supported(void) {{ return {supports(replace(machine, extensions=used))}; }}

const lc_program lc_model = {{
    .thread_bytes = {max(entry.program.thread_bytes for entry in bundle.entries)},
    .weights = lc_weights,
    .weights_end = lc_weights_end,
    .loaded_bytes = {-min(loaded, default=0)},
    .load = load,
    .steps = steps,
    .cpu_is_supported = cpu_is_supported,
}};
"""


def supports(machine: Machine) -> str:
    """A C condition: whether the CPU that runs it has the machine's instructions."""
    if machine.architecture == "aarch64":
        return "!!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)" if machine.extensions else "1"
    needed = *machine.features, *machine.extensions
    return " && ".join(f'__builtin_cpu_supports("{x}")' for x in needed) or "1"


def _step(number: int, step: Step, sizes: SizeTable) -> str:
    last_needed = max(step.depends_on, default=-1)
    tasks, rounds = sizes.value(step.launch.tasks), sizes.value(step.launch.rounds)
    return f"{{step{number}, {tasks}, {rounds}, {last_needed}}}, "


def _parameters(launch: Launch) -> str:
    return ", ".join("int64_t" if x.role is Role.SCALAR else "void *" for x in launch.arguments)


def _arguments(step: Step, weight: WeightOffset, sizes: SizeTable) -> str:
    def spelled(argument: Place) -> str:
        if isinstance(argument, int | Size):
            return sizes.spelled(argument, "m->values")
        if isinstance(argument, Value):
            return f"(char *)m->weights + {weight(argument)}"
        if argument.space in ("input", "output"):
            skipped = sizes.spelled(argument.skipped, "m->values")
            return f"(char *)m->{argument.space}s[{argument.offset}] + {skipped}"
        return f"m->{argument.space} + {sizes.spelled(argument.offset, 'm->values')}"

    return ", ".join(map(spelled, step.arguments))
