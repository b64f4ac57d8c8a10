from dataclasses import dataclass, replace

from layoutc.ir import Node
from layoutc.ops import Conv, Moments
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class FuseStatistics(Rule):
    """Have a convolution accumulate the mean and variance that a batchnorm takes of its result."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if isinstance(conv := node.op, Conv) and not conv.statistics:
            readers = rewriter.graph.readers[rewriter.visiting.output]
            if any(reader.op == conv.moments for reader in readers):
                return rewriter.node(replace(conv, statistics=True), node.inputs).outputs[0]
        elif isinstance(node.op, Moments):
            producer = node.inputs[0].node
            if isinstance(producer.op, Conv) and producer.op.moments == node.op:
                result, *moments = producer.outputs
                return moments if moments and node.inputs == (result,) else None
        return None
