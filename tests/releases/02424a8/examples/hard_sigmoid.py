"""Replace every sigmoid by a hard sigmoid, which is cheaper and changes the results.

layoutc compile model.onnx --pass hard_sigmoid.py:hard_sigmoid
"""

from layoutc.extend import Arg, Elementwise, Node, Replacement, Rewriter, call, rule

SIGMOID = Elementwise(1.0 / (1.0 + call("exp", -Arg(0))))  # as --dump shows it
HARD_SIGMOID = Elementwise(call("min", call("max", Arg(0) / 6 + 0.5, 0), 1))


@rule
def hard_sigmoid(node: Node, rewriter: Rewriter) -> Replacement:
    return rewriter.add(HARD_SIGMOID, *node.inputs) if node.op == SIGMOID else None
