"""Gradients of matrix products."""

from layoutc.building.network import Network
from layoutc.gradients.elementwise import summed_to
from layoutc.gradients.rule import Flow, differentiates
from layoutc.ir import Arg, Value, require
from layoutc.ops import MatMul


@differentiates(MatMul)
def matmul(op: MatMul, flow: Flow) -> list[Value | None]:
    require(op.epilogue == Arg(0), "it is fused already")
    net, gradient, (left, right) = flow.net, flow.gradient, flow.node.inputs

    def of_left() -> Value:
        if right.type.size <= gradient.type.size:
            return net.add(MatMul(), gradient, _turned(net, right))
        # A kernel reads its left factor where it lies, so the small one is turned instead.
        return _turned(net, net.add(MatMul(), right, _turned(net, gradient)))

    return [
        summed_to(net, of_left(), left) if 0 in flow.wanted else None,
        summed_to(net, net.add(MatMul(), _turned(net, left), gradient), right)
        if 1 in flow.wanted
        else None,
    ]


def _turned(net: Network, matrices: Value) -> Value:
    *batch, rows, columns = range(matrices.type.rank)
    return net.transpose(matrices, (*batch, columns, rows))
