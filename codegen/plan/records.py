"""What a library tells profiles of each of its kernels."""

import math

from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir import Node
from layoutc.ir.binding import Binding
from layoutc.ir.sizes import is_fixed, substituted
from layoutc.ops import Attention, Contraction, Conv, FilterGradient
from layoutc.runtime.manifest import KernelRecord


def kernel_record(node: Node, steps: int, sizes: Binding) -> KernelRecord:
    flops, nbytes = _flops(node), sum(type.nbytes for type in (*node.input_types, *node.types))
    operands = ", ".join(map(str, node.input_types[:2]))
    return KernelRecord(
        sources=list(node.sources),
        algorithm=str(node.algorithm),
        signature=f"{operands} -> {node.types[0]}",
        steps=steps,
        flops=substituted(flops, sizes),
        weight_bytes=sum(x.type.nbytes for x in node.inputs if x.constant is not None),
        nbytes=substituted(nbytes, sizes),
        flops_formula=None if is_fixed(flops) else str(flops),
        nbytes_formula=None if is_fixed(nbytes) else str(nbytes),
    )


def _flops(node: Node) -> int:
    """Those of a contraction's products, as they are really done; none for other ops."""
    if isinstance(node.op, Attention):
        (*rows, width), (k, n) = node.output.shape, node.inputs[1].shape[-2:]
        return 2 * math.prod(rows) * n * (k + width)
    if not isinstance(node.op, Contraction):
        return 0
    result, weights = node.types[0], node.input_types[1]
    if isinstance(node.op, FilterGradient):  # as if it were direct
        return 2 * result.size * weights.size // weights.shape[1]
    if isinstance(node.op, Conv) and node.op.winograd:
        batch, _, height, width = result.shape
        tiles = batch * ceil_div(height, node.op.winograd) * ceil_div(width, node.op.winograd)
        return 2 * tiles * weights.size
    data = node.input_types[0]
    k = weights.size // weights.shape[0] if isinstance(node.op, Conv) else data.shape[-1]
    return 2 * result.size * k
