"""Scan: running sums and products along one axis, and the partition that a running count gives.

Each line is walked in order with its total in a register, and neighbouring lines share a vector.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from layoutc.codegen.common.combiners import COMBINERS
from layoutc.codegen.common.partition import ChunkedPartition
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.tiling import Tiling, line_starts
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.formulas import converted
from layoutc.codegen.tir.view import View
from layoutc.ir import Node, TensorType
from layoutc.ir.sizes import highest
from layoutc.ops import Accumulate, Partition
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate

_CHUNK, _MOST_CHUNKS = 1 << 14, 64


@dataclass(frozen=True)
class CpuScan(CpuKernel):
    """An inclusive scan."""

    name = "scan"
    ops = (Accumulate,)

    @classmethod
    def candidates(
        cls, op: Accumulate, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        for type in options.arriving(node.output.type):
            tiling = Tiling.over(options.machine, type)
            is_scattered = tiling.vector_axis == op.axis
            per_vector = 2 * options.machine.lanes * costs.SCATTER if is_scattered else 4
            cost = tiling.cost(per_vector, 2 * type.nbytes)
            yield cls(options.machine).offer([type.layout], [type.layout], cost)

    def lower(self, op: Accumulate, routine: Routine) -> None:
        (data,), (result,) = routine.inputs, routine.outputs
        length, combiner = data.type.shape[op.axis], COMBINERS[op.kind]
        tiling = Tiling.over(self.machine, line_starts(data.type, op.axis), effort=length)
        if op.axis in (tiling.vector_axis, tiling.row_axis):  # the lines may be empty
            tiling = replace(tiling, vector_axis=None, row_axis=None)
        dtype, wide = data.type.dtype, combiner.accumulator_dtype(data.type.dtype, length)
        with routine.launch() as code:
            for tile in tiling.tiles(code):
                totals = View.local(code, TensorType.plain(wide, tile.shape))
                for element in tile.elements(code):
                    totals.store(code, element, *converted([data[tile.index(*element)]], wide))
                    result.store(code, tile.index(*element), data[tile.index(*element)])
                with code.loop(length, start=1) as step:
                    for element in tile.elements(code):
                        index = replace_at(tile.index(*element), op.axis, step)
                        (term,) = converted([data[index]], wide)
                        totals.store(code, element, combiner.combine(totals[element], term))
                        result.store(code, index, *converted([totals[element]], dtype))


@dataclass(frozen=True)
class CpuPartition(CpuKernel):
    """A task for each chunk, with no branch on a flag."""

    name = "partition"
    ops = (Partition,)

    @classmethod
    def candidates(
        cls, op: Partition, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        (flags,), layouts = node.input_types, [type.layout for type in node.types]
        yield cls(options.machine).offer([flags.layout], layouts, 2 * (costs.LAUNCH + flags.size))

    def lower(self, op: Partition, routine: Routine) -> None:
        chunks = min(highest(routine.inputs[0].type.size) // _CHUNK + 1, _MOST_CHUNKS)
        partition = ChunkedPartition(routine, chunks)
        for step in partition.count, partition.place:
            with routine.launch() as code, code.tasks(chunks) as (chunk,):
                step(code, chunk)
