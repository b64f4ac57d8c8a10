from dataclasses import dataclass, replace

from layoutc.ir import Node, Value
from layoutc.ops import Dimshuffle, Elementwise, MatMul, Reshape
from layoutc.passes.fuse_epilogues import joined
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class FuseMovedEpilogues(Rule):
    """Fuse a formula to a dense layer whose rows are reshaped or permuted on their way to it.

    The rows are moved before the layer, which reads them in any order. PyTorch's
    `MultiheadAttention` ends so, and then comes a residual add.
    """

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not isinstance(node.op, Elementwise) or node.algorithm:
            return None
        for value in node.inputs:
            dense, *moves = _path_to(value, rewriter)
            if not (moves and value.type == node.output.type and _is_dense(dense, rewriter)):
                continue
            assert isinstance(dense.op, MatMul)
            data, *constants = dense.inputs
            for move in moves:
                data = _moved(data, move, rewriter)
            constants = [_of_rank(value.type.rank, x, rewriter) for x in constants]
            if fused := joined(dense.op, [data, *constants], value, node):
                op, inputs = fused
                rewriter.credit(dense)
                return rewriter.add(op, *inputs)
        return None


def _path_to(value: Value, rewriter: Rewriter) -> list[Node]:
    """A node, and the moves of whole rows that make the value of its result."""
    node = value.node
    match node.op:
        case Reshape(shape):
            keeps_rows = len(shape) >= 2 and shape[-1:] == node.inputs[0].shape[-1:]
        case Dimshuffle(perm):
            keeps_rows = len(perm) >= 2 and perm[-1] == len(perm) - 1
        case _:
            keeps_rows = False
    if keeps_rows and rewriter.has_one_reader(value):
        return [*_path_to(node.inputs[0], rewriter), node]
    return [node]


def _is_dense(node: Node, rewriter: Rewriter) -> bool:
    """Whether it is a product that treats all its rows alike, and serves nothing else."""
    if type(node.op) is not MatMul or not rewriter.has_one_reader(node.output):
        return False
    _, weights, *biases = node.inputs
    shared = (*weights.shape[:-2], *(size for bias in biases for size in bias.shape[:-1]))
    return all(x.constant is not None for x in node.inputs[1:]) and set(shared) <= {1}


def _of_rank(rank: int, operand: Value, rewriter: Rewriter) -> Value:
    assert operand.constant is not None
    arrays = vars(operand.node.op).items()  # quantised weights have several
    shaped = {name: x.reshape((1,) * (rank - 2) + x.shape[-2:]) for name, x in arrays}
    return rewriter.add(replace(operand.node.op, **shaped))


def _moved(data: Value, move: Node, rewriter: Rewriter) -> Value:
    if isinstance(move.op, Reshape):
        source = data.node.inputs[0] if isinstance(data.node.op, Reshape) else data
        return rewriter.add(Reshape((*move.op.shape[:-1], data.shape[-1])), source)
    return rewriter.add(move.op, data)
