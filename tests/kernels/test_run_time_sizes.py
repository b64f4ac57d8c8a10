"""Each kernel, built once for a range, at sizes that meet every kind of edge."""

import numpy as np
import pytest

import layoutc
from bench.candidates import sampled
from bench.tolerance import TOLERANCE
from bench.writer import OnnxWriter
from layoutc.ir import Arg, Builder, DType, Symbol, call, interpret
from layoutc.ir.binding import bound
from layoutc.ir.sizes import maximum
from layoutc.ops import (
    LRN,
    Accumulate,
    Attention,
    Concat,
    Conv,
    Elementwise,
    Iota,
    MatMul,
    Moments,
    Pad,
    Pool,
    Recurrence,
    Reduce,
    Sizes,
    Slice,
    Softmax,
    TopK,
    Window,
)
from layoutc.passes import FoldConstants, Select
from layoutc.passes.selection import Choices
from tests.kernels.harness import ZEN, assert_close
from tests.support import normal

N, H, W = Symbol("n", 0, 3, 2), Symbol("h", 1, 40, 9), Symbol("w", 1, 90, 21)
n, h, w = N.size, H.size, W.size
SIZES = [(1, 1, 1), (2, 9, 21), (0, 3, 4), (3, 2, 15), (1, 19, 2), (1, 16, 32), (2, 5, 87)]


def conv(size, stride=1, groups=1, pad=None):
    pads = ((size // 2,) * 2 if pad is None else pad,) * 2
    return Conv((stride,) * 2, pads, (1, 1), groups, epilogue=call("max", Arg(0), 0))


SAME = Conv((2, 2), ((h % 2, 1), (w % 2, 1)), (1, 1))
STEP = Recurrence(h, (0,), (0,), (call("tanh", Arg(1) + Arg(2)),))
POOL = [Window(3, 2, pads=(1, 1))] * 2

# An op, and then its operands: the shape of an input, or a constant.
CASES = {
    "conv": (conv(3), (n, 32, h, w), normal(32, 32, 3, 3)),
    "strided conv": (conv(3, 2), (n, 3, h, w), normal(8, 3, 3, 3)),
    "same padding": (SAME, (n, 3, h, w), normal(8, 3, 3, 3)),
    "pointwise": (conv(1), (n, 24, h, w), normal(40, 24, 1, 1)),
    "depthwise": (conv(5, groups=24), (n, 24, h, w), normal(24, 1, 5, 5)),
    "dense": (MatMul(), (n, w, 24), normal(1, 24, 70)),
    "strassen": (MatMul(), (n, w, 64), normal(1, 64, 70)),
    "strassen over taps": (conv(3, 2), (n, 32, h, w), normal(72, 32, 3, 3)),
    "1×7 conv": (Conv((1, 1), ((0, 0), (3, 3)), (1, 1)), (n, 16, h, w), normal(16, 16, 1, 7)),
    "dilated conv": (Conv((1, 1), ((2, 2),) * 2, (2, 2)), (n, 16, h, w), normal(16, 16, 3, 3)),
    "scores": (MatMul(), (n, h, 8), (n, 8, w)),
    "mixing": (MatMul(), (n, h, w), (n, w, 20)),
    "attention": (Attention(Arg(0) / 3 + Arg(1)), (2, h, 8), (2, 8, w), (2, w, 20), (1, 1, w)),
    "attention to nothing": (Attention(Arg(0)), (h, 8), (8, n), (n, w)),
    "empty sum": (MatMul(), (h, n), (n, 5)),
    "formula": (Elementwise(Arg(0) * Arg(1) / w), (n, 20, h, w), (n, 20, 1, 1)),
    "max pool": (Pool.spatial("max", POOL), (n, 20, h, w)),
    "mean pool": (Pool.spatial("mean", POOL), (n, 20, h, w)),
    "lrn": (LRN((1, 3, 1, 1), 0.1, 1, 0.75), (n, 20, h, w)),
    "mean": (Reduce((2, 3), "mean"), (n, 20, h, w)),
    "long sum": (Reduce((0, 2, 3), "sum"), (n, 20, h, w)),
    "moments": (Moments((2,)), (n, h, w)),
    "softmax": (Softmax((2,)), (n, h, w)),
    "concat": (Concat(3), (1, 20, h, w), (1, 20, h, n), (1, 20, h, 3)),
    "concat of channels": (Concat(1), (1, 16, h, w), (1, 5, h, w)),
    "pad": (Pad(((0, 0), (0, 0), (1, n), (n, 2)), 1.5), (1, 20, h, w)),
    "slice": (Slice((0, 0, h // 2, w - 1), (1, 1, 1, -1), (n, 20, h - h // 2, w)), (n, 20, h, w)),
    "scan": (Accumulate(1, "sum"), (h, n, w)),
    "top k": (TopK(2, w // 2, True), (n, h, w)),
    "rnn": (STEP, normal(1, 20, 20) / 5, (1, n, 20), (h, n, 20)),
    "mostly empty": (Iota(maximum(h - w, 0)), ),
    "iota": (Iota(w), ),
    "sizes": (Sizes((h * w, -n, 3), (3,)), ),
}  # fmt: skip
QUICK = ("strided conv", "strassen", "scores", "softmax", "concat", "iota")


def built(target, op, operands, each):
    """The plain graph, and one that has the op in `each` ways of every algorithm."""
    builder = Builder()
    builder.input("sizes", (n, h, w), DType.u8)
    inputs = [
        builder.input(f"x{at}", x) if isinstance(x, tuple) else builder.constant(x)
        for at, x in enumerate(operands)
    ]
    probe = builder.node(op, inputs)
    plain = builder.finish({str(x.index): x for x in probe.outputs})
    chosen = sampled(each, repr(op))(target.kernels.candidates(probe, Choices()))
    plan = {builder.node(op, inputs): candidate for candidate in chosen}
    outputs = {f"{at} {x.index}": x for at, node in enumerate(plan) for x in node.outputs}
    selected = Select(target.kernels).apply(builder.finish(outputs).pruned(), plan)
    return plain, FoldConstants()(selected), chosen


def check(target, name, each, path):
    op, *operands = CASES[name]
    plain, selected, chosen = built(target, op, operands, each)
    target.write_trial(selected, path)
    model = layoutc.load(path, threads=2)
    for sizes in SIZES:
        types = {
            x: bound(v.type, dict(zip((N, H, W), sizes, strict=True)))
            for x, v in plain.inputs.items()
        }
        inputs = {x: normal(*t.shape, seed=len(x)).astype(t.dtype.numpy) for x, t in types.items()}
        with np.errstate(all="ignore"):
            expected = interpret(plain, inputs)
        for label, actual in model.run(inputs).items():
            number, result = label.split()
            assert_close(actual, expected[result], TOLERANCE, (sizes, chosen[int(number)]))


@pytest.mark.parametrize("name", QUICK)
def test_a_kernel_of_each_kind(target, name, tmp_path):
    check(target, name, 1, tmp_path / "model.so")


@pytest.mark.sweep
@pytest.mark.parametrize("name", CASES)
def test_every_kernel(target, name, tmp_path):
    check(target, name, 3, tmp_path / "model.so")


@pytest.mark.parametrize("name", ["dense", pytest.param("conv", marks=pytest.mark.sweep)])
def test_fast_inner_products(name, tmp_path):
    check(ZEN, name, 1, tmp_path / "model.so")


def test_a_sum_over_an_axis_that_is_usually_empty(tmp_path):
    net = OnnxWriter()
    source = net.model({"y": net.ReduceSum(net.input("x", [3, "n"]), np.int64([1]))})
    graph = layoutc.read(source, shapes={"n": (0, 9)}, usual={"n": 0})
    model = layoutc.compile(graph, output=tmp_path / "model.so")
    for n in (0, 7):
        assert model.run({"x": np.ones((3, n), np.float32)})["y"].tolist() == [[n]] * 3
