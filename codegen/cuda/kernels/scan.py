"""Kernels that walk along one axis in order, with a thread for each line."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.combiners import COMBINERS
from layoutc.codegen.common.top_k import write_top_k
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import WARP, CudaKernel, CudaMenu
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import Totals
from layoutc.codegen.kernel.layout_options import axes_inward
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.formulas import converted
from layoutc.ir import Node, TensorType
from layoutc.ops import Accumulate, TopK
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Walking(CudaKernel):
    @classmethod
    def candidates(cls, op: Accumulate | TopK, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        for data in menu.arriving(node.inputs[0].type):
            scatter = costs.SCATTER if op.axis in axes_inward(data)[-1:] else 1
            nbytes, loads = scatter * costs.bytes_of(node), data.shape[op.axis] / 8
            cost = costs.streaming(menu.machine, nbytes, serial_loads=loads)
            yield cls(menu.machine).offer([data.layout], [data.layout] * len(node.types), cost)


@dataclass(frozen=True)
class Running(Walking):
    name = "running"
    ops = (Accumulate,)

    def lower(self, op: Accumulate, routine: Routine) -> None:
        (data,), (result,) = routine.inputs, routine.outputs
        dtype, length, combiner = data.type.dtype, data.type.shape[op.axis], COMBINERS[op.kind]
        with launch(routine, 2 * WARP) as code:
            for line in _lines(code, data.type, op.axis):
                total = Totals(code, combiner.accumulator_dtype(dtype, length), 1, combiner)
                with code.loop(length) as step:
                    index = replace_at(line, op.axis, step)
                    total.add([data[index]])
                    result.store(code, index, *converted(total.values, dtype))


@dataclass(frozen=True)
class Heap(Walking):
    name = "heap"
    ops = (TopK,)

    def lower(self, op: TopK, routine: Routine) -> None:
        with launch(routine, 2 * WARP) as code:
            for line in _lines(code, routine.inputs[0].type, op.axis):
                write_top_k(code, op, line, *routine.inputs, *routine.outputs)


def _lines(code: Block, data: TensorType, axis: int) -> Iterator[list[Expr]]:
    others = [other for other in axes_inward(data) if other != axis]
    with code.items([data.shape[other] for other in others]) as digits:
        own = dict(zip(others, digits, strict=True))
        yield [own.get(other, 0) for other in range(data.rank)]
