"""Elementwise formulas."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import CudaKernel, CudaMenu
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import load, packs, store
from layoutc.codegen.kernel.layout_options import following
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.formulas import lower_formula, operation_count
from layoutc.codegen.tir.strides import mergeable_axes
from layoutc.ir import Node
from layoutc.ops import Elementwise
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Map(CudaKernel):
    name = "map"
    ops = (Elementwise,)

    @classmethod
    def candidates(cls, op: Elementwise, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        instructions = node.output.type.size * operation_count(op.formula)
        cost = costs.streaming(menu.machine, costs.bytes_of(node), instructions)
        for result in menu.arriving(node.output.type):
            inputs = [following(result.layout, type) for type in node.input_types]
            yield cls(menu.machine).offer(inputs, [result.layout], cost)

    def lower(self, op: Elementwise, routine: Routine) -> None:
        type = routine.outputs[0].type
        views = [view.stretched(type.shape) for view in (*routine.inputs, *routine.outputs)]
        if not type.layout.blocks:
            groups = mergeable_axes([view.type for view in routine.inputs], type)
            views = [view.merged(groups) for view in views]
            type = type.with_shape(tuple(math.prod(type.shape[a] for a in g) for g in groups))
        *inputs, result = views
        with launch(routine) as code:
            for pack in packs(code, type):
                lanes = zip(*(load(code, view, pack) for view in inputs), strict=True)
                store(code, result, pack, [lower_formula(code, op.formula, x) for x in lanes])
