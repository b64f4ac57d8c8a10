from dataclasses import dataclass, replace

from layoutc.ir import Arg, Call, DType, Graph, Literal, Node, Value
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Dimshuffle, Elementwise, MatMul, Reshape, Softmax
from layoutc.passes.rewriter import Replacement, Rewriter, Rule

# A factor further from 1 may be what keeps a tensor within the range of its dtype.
_LARGEST_FACTOR = 64


@dataclass(frozen=True)
class FoldScoreScales(Rule):
    """Scale attention's scores, where exporters scale its queries and keys in passes of their own.

    Those are then mere views of their projection.
    """

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not isinstance(node.op, MatMul) or node.algorithm:
            return None
        if not _feeds_softmax(rewriter.visiting.output, rewriter.graph):
            return None
        inputs, product = list(node.inputs), 1.0
        for at in range(2):
            if unscaled := _unscaled(inputs[at], rewriter):
                inputs[at], factor = unscaled
                product *= factor
        if inputs == list(node.inputs):
            return None
        extras = map(Arg, range(1, len(inputs) - 1))
        epilogue = node.op.epilogue.substitute([Arg(0) * product, *extras])
        return rewriter.add(replace(node.op, epilogue=epilogue), *inputs)


def _feeds_softmax(value: Value, graph: Graph) -> bool:
    while len(readers := graph.readers[value]) == 1:
        if not isinstance(readers[0].op, Elementwise | Reshape):
            return isinstance(readers[0].op, Softmax)
        value = readers[0].output
    return False


def _unscaled(value: Value, rewriter: Rewriter) -> tuple[Value, float] | None:
    """The value without the constant factor that it was given before its last moves."""
    node = value.node
    if not rewriter.has_one_reader(value) or value.type.dtype is not DType.f32:
        return None
    if isinstance(node.op, Dimshuffle | Reshape) and (inner := _unscaled(node.inputs[0], rewriter)):
        return rewriter.append(replace(node, inputs=(inner[0],))).output, inner[1]
    if len(node.inputs) == 1 and (factor := _factor(node)):
        rewriter.credit(node)
        return node.inputs[0], factor
    return None


def _factor(node: Node) -> float | None:
    match node.op:
        case Elementwise(Call("mul" | "div" as function, (Arg(), Literal(number)))):
            pass
        case Elementwise(Call("mul" as function, (Literal(number), Arg()))):
            pass
        case _:
            return None
    if not (is_fixed(number) and 1 / _LARGEST_FACTOR <= number <= _LARGEST_FACTOR):  # type: ignore[arg-type]
        return None
    return number if function == "mul" else 1 / number
