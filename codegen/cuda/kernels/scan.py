"""Scan: a thread walks each line in order, with its running total in a register."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.combiners import COMBINERS
from layoutc.codegen.common.partition import ChunkedPartition
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.lines import LINE_THREADS, line_offers, lines
from layoutc.codegen.cuda.loops.vectors import Accumulators
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.formulas import converted
from layoutc.ir import Node
from layoutc.ir.sizes import highest
from layoutc.ops import Accumulate, Partition
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaScan(CudaKernel):
    """An inclusive scan."""

    name = "scan"
    ops = (Accumulate,)

    @classmethod
    def candidates(
        cls, op: Accumulate, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        return line_offers(cls(options.machine), op.axis, node, options)

    def lower(self, op: Accumulate, routine: Routine) -> None:
        (data,), (result,) = routine.inputs, routine.outputs
        dtype, length, combiner = data.type.dtype, data.type.shape[op.axis], COMBINERS[op.kind]
        with launch(routine, LINE_THREADS) as code:
            for line in lines(code, data.type, op.axis):
                total = Accumulators(code, combiner.accumulator_dtype(dtype, length), 1, combiner)
                with code.loop(length) as step:
                    index = replace_at(line, op.axis, step)
                    total.add([data[index]])
                    result.store(code, index, *converted(total.values, dtype))


@dataclass(frozen=True)
class CudaPartition(CudaKernel):
    """A thread for each chunk. There are as many as each is long, since each reads all counts."""

    name = "partition"
    ops = (Partition,)

    @classmethod
    def candidates(
        cls, op: Partition, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        (flags,), layouts = node.input_types, [type.layout for type in node.types]
        cost = costs.LAUNCH + costs.streaming(options.machine, costs.SCATTER * costs.bytes_of(node))
        yield cls(options.machine).offer([flags.layout], layouts, cost)

    def lower(self, op: Partition, routine: Routine) -> None:
        chunks = math.isqrt(highest(routine.inputs[0].type.size)) + 1
        partition = ChunkedPartition(routine, chunks)
        for step in partition.count, partition.place:
            with launch(routine, LINE_THREADS) as code, code.items([chunks]) as (chunk,):
                step(code, chunk)
