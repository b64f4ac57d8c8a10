"""LSTM, GRU and RNN.

for each sample:                           a block
    for each step, and each stage of it:   with a barrier before it
        for each hidden unit:              a thread
            all gates += state × weights   in registers
            update the states
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from layoutc.codegen.common.rnn import RnnCell
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import reduce_vector
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index, ceil_div
from layoutc.ir import Node
from layoutc.ir.sizes import usual
from layoutc.ops import Recurrence
from layoutc.passes.selection import Candidate

_MAX_THREADS = 512


@dataclass(frozen=True)
class CudaRnn(CudaKernel):
    """A thread computes every gate of a hidden unit, so it can finish the unit by itself."""

    name = "rnn"
    ops = (Recurrence,)

    @classmethod
    def candidates(
        cls, op: Recurrence, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        loads = op.steps * len(op.sources) * node.types[0].shape[-1] / 8
        cost = costs.streaming(options.machine, costs.bytes_of(node), serial_loads=loads)
        inputs = [type.layout for type in node.input_types]
        yield cls(options.machine).offer(inputs, [type.layout for type in node.types], cost)

    def lower(self, op: Recurrence, routine: Routine) -> None:
        _, states, _ = op.roles(routine.inputs)
        _, batch, hidden = states[0].type.shape
        threads = min(ceil_div(usual(hidden), WARP) * WARP, _MAX_THREADS)
        with launch(routine, threads) as code, code.tasks(batch) as (sample,):
            with code.thread_loop([hidden]) as (unit,):
                for first, history in zip(states, routine.outputs, strict=True):
                    history.store(code, (0, sample, unit), first[0, sample, unit])
            with code.loop(op.steps) as step:
                for stage in range(len(op.sources)):
                    code.barrier()
                    with code.thread_loop([hidden]) as (unit,):
                        _advance(code, RnnCell(op, routine, step, stage), sample, unit)


def _advance(code: Block, cell: RnnCell, sample: Expr, unit: Expr) -> None:
    def weight(gate: int, row: Expr) -> Expr:
        return cell.weights[gate, row, unit]

    def terms(k: Index) -> list[Expr]:
        return [cell.term(sample, k[0], partial(weight, gate)) for gate in range(cell.gates)]

    gates = reduce_vector(code, cell.weights.type.dtype, cell.gates, [cell.k], terms)
    cell.update(code, sample, unit, gates)
