"""The standard passes on graphs with run-time sizes."""

import operator

import numpy as np

from layoutc.building.network import Network
from layoutc.ir import DType, Guard, call, interpret, verify
from layoutc.ops import Conv, MatMul, Pool, Reduce, Window
from layoutc.passes import StoreHalves
from tests.passes.checks import after_standard_passes
from tests.support import assert_matches, normal

CONV = Conv((1, 1), ((1, 1), (1, 1)), (1, 1))


def started():
    net = Network()
    height, width = (net.symbol(name, 1, 40).size for name in "hw")
    x = net.input("x", (1, 2, height, width))
    return net, x, net.add(CONV, x, net.constant(normal(2, 2, 3, 3)))


def optimised(net, outputs, **inputs):
    """The mnemonics of the nodes that compute, after checking that the results stay."""
    graph = net.finish(outputs)
    result = after_standard_passes(graph)
    verify(StoreHalves()(result))
    inputs = {"x": normal(1, 2, 5, 7)} | inputs
    assert_matches(interpret(result, inputs), interpret(graph, inputs), 1e-5)
    before, after = ({x.op for x in g.nodes if isinstance(x.op, Guard)} for g in (graph, result))
    assert before == after
    return [node.op.mnemonic for node in result.nodes if node.needs_kernel]


def test_shapes_that_a_guard_makes_equal_still_fuse():
    net, _, y = started()
    other = net.input("other", (1, 2, *(net.symbol(name, 1, 40).size for name in "ab")))
    total = net.map(operator.add, y, net.map(operator.neg, other))
    assert optimised(net, {"y": total}, other=normal(1, 2, 5, 7)) == ["conv"]


def test_a_size_that_a_guard_fixes_stays_fixed_for_the_next_conv():
    net = Network()
    x = net.input("x", (1, net.symbol("c", 1, 4).size, 5, 7))
    product = net.add(MatMul(), x, net.constant(normal(1, 1, 7, 7)))
    shifted = net.map(operator.add, product, net.constant(normal(1, 2, 1, 1)))
    y = net.add(CONV, shifted, net.constant(normal(2, 2, 3, 3)))
    assert optimised(net, {"y": y}) == ["mat_mul", "elementwise", "conv"]


def test_a_size_in_a_formula_is_fused_and_not_folded():
    net, x, y = started()
    share = net.map(lambda one: one / x.shape[3], net.constant(1, DType.f32))
    outputs = {"y": net.map(lambda v: v / x.shape[2] + 1.0, y), "share": share}
    assert sorted(optimised(net, outputs)) == ["conv", "elementwise"]


def test_what_only_a_count_and_one_other_node_read_is_computed_once():
    net, x, y = started()
    ones = net.map(lambda v: call("i64", call("less", 0.0, v)), y)
    count = net.read_size(net.add(Reduce((0, 1, 2, 3), "sum"), ones), "count", 0, x.type.size)
    rectified = net.reshape(net.map(lambda v: call("max", v, 0.0), y), (x.type.size,))
    assert optimised(net, {"y": net.narrow(rectified, 0, 0, count)}).count("conv") == 1


def test_large_windows_are_separated_at_the_usual_size():
    net, x, _ = started()
    y = net.add(Pool.spatial("max", [Window(13, pads=(6, 6))] * 2), x)
    assert optimised(net, {"y": y}) == ["pool", "pool"]


def test_a_dimshuffle_of_run_time_sizes_is_not_absorbed_into_weights():
    net, x, _ = started()
    flat = net.reshape(net.transpose(x, (0, 2, 3, 1)), (1, x.type.size))
    y = net.add(MatMul(), flat, net.constant(np.arange(140.0).reshape(70, 2), DType.f32))
    assert optimised(net, {"y": y}) == ["dimshuffle", "reshape", "mat_mul"]
