"""Gather and resample: kernels that read at positions which other tensors give.

A thread takes one vector of the result. Computed indices are checked first, by a kernel of their
own.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.checked_index import checked_index
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import Vector, load, reduce_vector, store, vectors
from layoutc.codegen.kernel.layout_options import broadcast_layout
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.codegen.tir.formulas import weighted
from layoutc.codegen.tir.view import View
from layoutc.ir import Node
from layoutc.ops import CheckIndex, Gather, Resample
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaCheckIndex(CudaKernel):
    """Brings indices into range, and raises the fault flag for a bad one."""

    name = "check_index"
    ops = (CheckIndex,)

    @classmethod
    def candidates(
        cls, op: CheckIndex, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        layout = node.output.type.layout
        cost = costs.streaming(options.machine, costs.bytes_of(node))
        yield cls(options.machine).offer([layout], [layout], cost)

    def lower(self, op: CheckIndex, routine: Routine) -> None:
        (given,), (result,), fault = routine.inputs, routine.outputs, routine.fault()
        with launch(routine) as code:
            for vector in vectors(code, result.type):
                values = [
                    checked_index(code, x, op.extent, fault) for x in load(code, given, vector)
                ]
                store(code, result, vector, values)


@dataclass(frozen=True)
class CudaGather(CudaKernel):
    """Copies the element that the indices name."""

    name = "gather"
    ops = (Gather,)

    @classmethod
    def candidates(cls, op: Gather, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        for result in options.types(node.output.type):
            layouts = [broadcast_layout(result.layout, type) for type in node.input_types]
            cost = costs.streaming(options.machine, 2 * result.nbytes, serial_loads=2)
            yield cls(options.machine).offer(layouts, [result.layout], cost)

    def lower(self, op: Gather, routine: Routine) -> None:
        (data, *indices), (result,) = routine.inputs, routine.outputs

        def source(position: Index) -> Index:
            moved = list(position)
            for axis, view in zip(op.axes, indices, strict=True):
                moved[axis] = _narrow(view, position)
            return moved

        with launch(routine) as code:
            for vector in vectors(code, result.type):
                sources = [source(index) for index in vector]
                store(code, result, vector, load(code, data, sources))


@dataclass(frozen=True)
class CudaResample(CudaKernel):
    """Sums a table's weighted taps in registers."""

    name = "resample"
    ops = (Resample,)

    @classmethod
    def candidates(
        cls, op: Resample, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        _, indices, weights = node.input_types
        cost = costs.streaming(options.machine, costs.bytes_of(node), serial_loads=2)
        for result in options.types(node.output.type):
            layouts = [result.layout, indices.layout, weights.layout]
            yield cls(options.machine).offer(layouts, [result.layout], cost)

    def lower(self, op: Resample, routine: Routine) -> None:
        (result,) = routine.outputs
        with launch(routine) as code:
            for vector in vectors(code, result.type):
                store(code, result, vector, _resampled(code, op.axis, vector, *routine.inputs))


def _resampled(
    code: Block, axis: int, vector: Vector, data: View, indices: View, weights: View
) -> list[Expr]:
    def terms(tap: Index) -> list[Expr]:
        sources = [replace_at(x, axis, _narrow(indices, (x[axis], *tap))) for x in vector]
        values = load(code, data, sources)
        return [weighted(y, weights[x[axis], *tap]) for y, x in zip(values, vector, strict=True)]

    return reduce_vector(code, data.type.dtype, len(vector), indices.type.shape[1:], terms)


def _narrow(indices: View, position: Index) -> Expr:
    return indices[position].astype(Block.index_type)
