import numpy as np
import pytest

from bench.writer import OnnxWriter
from layoutc.ops import Concat
from tests.networks.small import filters
from tests.support import assert_matches_onnxruntime


def concats(result):
    return sum(isinstance(step.node.op, Concat) for step in result.program.steps)


def dense_block(batch):
    net = OnnxWriter()
    x = net.Conv(net.input("x", [batch, 3, 9, 9]), filters(32, 3, 1, 1))
    for channels in (32, 48, 64):
        x = net.Concat(x, net.Conv(net.Relu(x), filters(16, channels, 1, 1)), axis=1)
    return net.model({"y": net.Conv(x, filters(5, 80, 1, 1))})


@pytest.mark.parametrize(("batch", "copies"), [(1, 0), (2, 3)])
def test_parts_that_lie_end_to_end_are_computed_in_place(batch, copies):
    assert concats(assert_matches_onnxruntime(dense_block(batch), layout="blocked")) == copies


def test_parts_that_have_a_home_already_are_copied():
    net = OnnxWriter()
    x = net.input("x", [3, 5])
    twice, shared, returned = net.Relu(x), net.Tanh(x), net.Exp(x)
    first = net.Concat(x, twice, twice, shared, np.ones((1, 5), np.float32), returned, axis=0)
    second = net.Concat(shared, net.Neg(first), axis=0)
    outputs = {"a": net.Abs(first), "b": net.Abs(second), "c": net.Neg(twice), "d": returned}
    # All but `twice` the first time, `shared` the first time, and the negation.
    assert concats(assert_matches_onnxruntime(net.model(outputs))) == 5
