"""The gradient of pooling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.unpooling import overlaps, share
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import CudaKernel, CudaMenu
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import Index, Pack, packs, reduce_pack, store
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr
from layoutc.ir import Node
from layoutc.ops import Unpool
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Unpooling(CudaKernel):
    name = "unpooling"
    ops = (Unpool,)

    @classmethod
    def candidates(cls, op: Unpool, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        instructions = 10 * node.output.type.size * math.prod(overlaps(op.windows))
        cost = costs.streaming(menu.machine, costs.bytes_of(node), instructions)
        for layout in menu.layouts(node.output.type):
            yield cls(menu.machine).offer([layout] * len(node.inputs), [layout], cost)

    def lower(self, op: Unpool, routine: Routine) -> None:
        (result,) = routine.outputs
        with launch(routine) as code:
            for pack in packs(code, result.type):

                def terms(number: Index, pack: Pack = pack) -> list[Expr]:
                    return [share(op, routine.inputs, index, number) for index in pack]

                sums = reduce_pack(code, result.type.dtype, len(pack), overlaps(op.windows), terms)
                store(code, result, pack, sums)
