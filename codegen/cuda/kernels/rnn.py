"""Recurrent layers: one block for each sample, with a barrier after each stage of each step."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import WARP, CudaKernel, CudaMenu
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import Index, reduce_pack
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.codegen.tir.formulas import lower_formula
from layoutc.ir import Node
from layoutc.ops import Recurrence
from layoutc.passes.selection import Candidate

_MAX_THREADS = 512


@dataclass(frozen=True)
class Stepping(CudaKernel):
    """A thread computes every gate of a hidden unit, so it can finish the unit by itself."""

    name = "stepping"
    ops = (Recurrence,)

    @classmethod
    def candidates(cls, op: Recurrence, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        loads = op.steps * len(op.sources) * node.types[0].shape[-1] / 8
        cost = costs.streaming(menu.machine, costs.bytes_of(node), serial_loads=loads)
        inputs, results = ([type.layout for type in x] for x in (node.input_types, node.types))
        yield cls(menu.machine).offer(inputs, results, cost)

    def lower(self, op: Recurrence, routine: Routine) -> None:
        _, states, _ = op.roles(routine.inputs)
        _, batch, hidden = states[0].type.shape
        threads = min(ceil_div(hidden, WARP) * WARP, _MAX_THREADS)
        with launch(routine, threads) as code, code.tasks(batch) as (sample,):
            with code.shared_out([hidden]) as (unit,):
                for first, history in zip(states, routine.outputs, strict=True):
                    history.store(code, (0, sample, unit), first[0, sample, unit])
            with code.loop(op.steps) as step:
                for stage in range(len(op.sources)):
                    code.barrier()
                    with code.shared_out([hidden]) as (unit,):
                        _advance(code, op, routine, stage, step, sample, unit)


def _advance(
    code: Block, op: Recurrence, routine: Routine, stage: int, step: Expr, sample: Expr, unit: Expr
) -> None:
    weights, _, operands = op.roles(routine.inputs)
    gates, hidden, _ = weights[stage].type.shape
    latest = [
        history.at((step + int(changed < stage), sample, 0))
        for history, changed in zip(routine.outputs, op.stages, strict=True)
    ]

    def terms(at: Index) -> list[Expr]:
        source = code.let(latest[op.sources[stage]][0, 0, *at])
        return [source * weights[stage][gate, *at, unit] for gate in range(gates)]

    arguments = [state[0, 0, unit] for state in latest]
    arguments += [operand[step, sample, unit] for operand in operands]
    arguments += reduce_pack(code, weights[stage].type.dtype, gates, [hidden], terms)
    arguments = list(map(code.let, arguments))
    for state in op.changed_in(stage):
        value = lower_formula(code, op.formulas[state], arguments)
        routine.outputs[state].store(code, (step + 1, sample, unit), value)
