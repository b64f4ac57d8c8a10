"""A program's modules and steps, as C for the CUDA runtime."""

import itertools
from collections.abc import Mapping, Sequence

from layoutc.codegen.arena import aligned
from layoutc.codegen.c_source import embedded
from layoutc.codegen.cuda.block import GridLaunch
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.homes import Address
from layoutc.codegen.program import Program, Step
from layoutc.codegen.routine import Launch
from layoutc.codegen.target import WeightOffset
from layoutc.ir import Value

_FAULT = Address("fault", 0)


def program_source(
    program: Program,
    gpu: Gpu,
    toolkit_major: int,
    modules: Sequence[Mapping[Launch, str]],
    weight: WeightOffset,
) -> str:
    staged, arena_bytes = _staging(program)
    kernels = {
        launch: _kernel(at, symbol, launch)
        for at, module in enumerate(modules)
        for launch, symbol in module.items()
    }
    numbers = {launch: at for at, launch in enumerate(kernels)}

    def argument(place: Address | Value) -> str:
        if isinstance(place, Value):
            return f"{{LC_WEIGHTS, {weight(place)}}}"
        return f"{{LC_ARENA, {staged.get(place, place.offset)}}}"

    def step(step: Step) -> str:
        arguments = f"(const lc_argument[]){{{', '.join(map(argument, step.arguments))}}}"
        return f"{{{numbers[step.launch]}, {len(step.arguments)}, {arguments}}}"

    def offsets(space: str) -> str:
        own = (f"{offset}, " for place, offset in staged.items() if place.space == space)
        return f"(const int64_t[]){{{''.join(own)}0}}"

    names = [f"module{at}" for at in range(len(modules))]
    images = "\n".join(embedded(name, f"{name}.fatbin", gpu.architecture) for name in names)
    can_fault = any(_FAULT in step.arguments for step in program.steps)
    return f"""\
{images}

const lc_program lc_model = {{
    .toolkit_major = {toolkit_major},
    .oldest_capability = {gpu.capabilities[0]},
    .weights = lc_weights,
    .weights_end = lc_weights_end,
    .modules = (const char *const[]){{{", ".join([*names, "0"])}}},
    .kernels = (const lc_kernel[]){{{", ".join([*kernels.values(), "{0}"])}}},
    .steps = (const lc_step[]){{{", ".join([*map(step, program.steps), "{0}"])}}},
    .module_count = {len(modules)},
    .kernel_count = {len(kernels)},
    .step_count = {len(program.steps)},
    .input_offsets = {offsets("input")},
    .output_offsets = {offsets("output")},
    .fault_offset = {staged[_FAULT] if can_fault else -1},
    .arena_bytes = {arena_bytes},
}};
"""


def _staging(program: Program) -> tuple[dict[Address, int], int]:
    """Where the callers' tensors and the fault flag lie, after all else; and the size of it all."""
    sizes = {
        Address(space, at): aligned(type.nbytes)
        for space, tensors in (("input", program.inputs), ("output", program.outputs))
        for at, type in enumerate(tensors.values())
    } | {_FAULT: aligned(4)}
    *starts, total = itertools.accumulate(sizes.values(), initial=program.arena_bytes)
    return dict(zip(sizes, starts, strict=True)), total


def _kernel(module: int, symbol: str, launch: Launch) -> str:
    assert isinstance(launch, GridLaunch)
    return f'{{{module}, "{symbol}", {launch.tasks}, {launch.threads}, {launch.shared_bytes}}}'
