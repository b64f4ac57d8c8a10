"""The gradient of pooling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from layoutc.codegen.common.unpooling import overlaps, share
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuMenu
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.cpu.loops.tiling import Patch, Sweep
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr
from layoutc.ir import Node, TensorType
from layoutc.ops import Unpool, Window
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Unpooling(CpuKernel):
    name = "unpooling"
    ops = (Unpool,)

    @classmethod
    def candidates(cls, op: Unpool, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        kernel = cls(menu.machine)
        for result in menu.types(node.output.type):
            sweep = kernel._sweep(op, result)
            is_whole = sweep.vector_axis is None or op.windows[sweep.vector_axis] == Window()
            per_window = 3 if is_whole else 4 * menu.machine.lanes * costs.SCATTER
            nbytes = result.nbytes + sum(type.nbytes for type in node.input_types)
            cost = sweep.cost(per_window * math.prod(overlaps(op.windows)), nbytes)
            yield kernel.offer([result.layout] * len(node.inputs), [result.layout], cost)

    def lower(self, op: Unpool, routine: Routine) -> None:
        (result,), lanes = routine.outputs, self.machine.lanes

        def term(patch: Patch, row: Expr, column: Expr, number: Sequence[Expr]) -> Expr:
            return share(op, routine.inputs, patch.index(row, column), number)

        with routine.launch() as code:
            for patch in self._sweep(op, result.type).patches(code):
                sums = reduce_tile(
                    code, patch.shape, lanes, overlaps(op.windows), partial(term, patch)
                )
                for row, column in patch.elements(code):
                    result.store(code, patch.index(row, column), sums(row, column))

    def _sweep(self, op: Unpool, result: TensorType) -> Sweep:
        """A tile's rows are whole strides, so which taps they meet is known at compile time."""
        along = Sweep.over(self.machine, result).row_axis
        stride = 1 if along is None else op.strides[along]
        rows = stride * (4 // stride) or 1
        return Sweep.over(self.machine, result, rows=rows, effort=math.prod(overlaps(op.windows)))
