"""A thread for each line along one axis, for kernels that walk a line in order."""

from collections.abc import Iterator

from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.strides import major_to_minor, minor_axis
from layoutc.ir import Node, TensorType
from layoutc.passes.selection import Candidate

LINE_THREADS = 2 * WARP  # small blocks, since there may be few lines


def lines(code: Block, data: TensorType, axis: int) -> Iterator[list[Expr]]:
    """Give each thread the first index of one line."""
    others = [other for other in major_to_minor(data) if other != axis]
    with code.items([data.shape[other] for other in others]) as place:
        own = dict(zip(others, place, strict=True))
        yield [own.get(other, 0) for other in range(data.rank)]


def line_offers(
    kernel: CudaKernel, axis: int, node: Node, options: CudaLayoutOptions
) -> Iterator[Candidate]:
    """Accesses coalesce unless the lines lie innermost."""
    for data in options.arriving(node.inputs[0].type):
        scatter = costs.SCATTER if axis == minor_axis(data) else 1
        nbytes, loads = scatter * costs.bytes_of(node), data.shape[axis] / 8
        cost = costs.streaming(options.machine, nbytes, serial_loads=loads)
        yield kernel.offer([data.layout], [data.layout] * len(node.types), cost)
