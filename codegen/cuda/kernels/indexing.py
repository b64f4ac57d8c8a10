"""Kernels that read at positions which other tensors give."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.checked_index import checked_index
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import CudaKernel, CudaMenu
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import Index, Pack, load, packs, reduce_pack, store
from layoutc.codegen.kernel.layout_options import following
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.formulas import weighted
from layoutc.codegen.tir.view import View
from layoutc.ir import Node
from layoutc.ops import CheckIndex, Gather, Resample
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Checking(CudaKernel):
    name = "checking"
    ops = (CheckIndex,)

    @classmethod
    def candidates(cls, op: CheckIndex, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        layout, cost = node.output.type.layout, costs.streaming(menu.machine, costs.bytes_of(node))
        yield cls(menu.machine).offer([layout], [layout], cost)

    def lower(self, op: CheckIndex, routine: Routine) -> None:
        (given,), (result,), fault = routine.inputs, routine.outputs, routine.fault()
        with launch(routine) as code:
            for pack in packs(code, result.type):
                values = [checked_index(code, x, op.extent, fault) for x in load(code, given, pack)]
                store(code, result, pack, values)


@dataclass(frozen=True)
class Gathering(CudaKernel):
    name = "gathering"
    ops = (Gather,)

    @classmethod
    def candidates(cls, op: Gather, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        for result in menu.types(node.output.type):
            layouts = [following(result.layout, type) for type in node.input_types]
            cost = costs.streaming(menu.machine, 2 * result.nbytes, serial_loads=2)
            yield cls(menu.machine).offer(layouts, [result.layout], cost)

    def lower(self, op: Gather, routine: Routine) -> None:
        (data, *indices), (result,) = routine.inputs, routine.outputs
        given = dict(zip(op.axes, indices, strict=True))
        with launch(routine) as code:
            for pack in packs(code, result.type):
                sources = [
                    [_narrow(given[a], index) if a in given else at for a, at in enumerate(index)]
                    for index in pack
                ]
                store(code, result, pack, load(code, data, sources))


@dataclass(frozen=True)
class Resampling(CudaKernel):
    name = "resampling"
    ops = (Resample,)

    @classmethod
    def candidates(cls, op: Resample, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        _, indices, weights = node.input_types
        cost = costs.streaming(menu.machine, costs.bytes_of(node), serial_loads=2)
        for result in menu.types(node.output.type):
            layouts = [result.layout, indices.layout, weights.layout]
            yield cls(menu.machine).offer(layouts, [result.layout], cost)

    def lower(self, op: Resample, routine: Routine) -> None:
        (result,) = routine.outputs
        with launch(routine) as code:
            for pack in packs(code, result.type):
                store(code, result, pack, _resampled(code, op.axis, pack, *routine.inputs))


def _resampled(
    code: Block, axis: int, pack: Pack, data: View, indices: View, weights: View
) -> list[Expr]:
    def terms(tap: Index) -> list[Expr]:
        sources = [replace_at(x, axis, _narrow(indices, (x[axis], *tap))) for x in pack]
        values = load(code, data, sources)
        return [weighted(y, weights[x[axis], *tap]) for y, x in zip(values, pack, strict=True)]

    return reduce_pack(code, data.type.dtype, len(pack), indices.type.shape[1:], terms)


def _narrow(indices: View, position: Index) -> Expr:
    return indices[position].astype(Block.index_type)
